"""Where every row of a run in blocks is. All of it lives in the state, so a checkpoint has it.

The shelf holds the whole scene as the turn began, block after block. The device holds a frozen context, and after it
the one block that trains. Parking that block replaces its rows on the shelf.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.training.optim.state import TrainingState
from mottle.training.paging.blocks.context import frozen_count
from mottle.training.paging.host_store import Rows

_DIGIT = 2**20  # extras are float32, so a number is stored as two digits


class Ledger(NamedTuple):
    steps: int  # of the run, when the round was planned
    block: int  # whose turn it is
    bounds: list[int]  # the steps at which this round's turns begin, and its end
    sizes: list[int]  # of the blocks on the shelf

    @staticmethod
    def of(state: TrainingState) -> "Ledger | None":
        if "blocks" not in state.extras:
            return None
        steps, block, *rest = (_DIGIT * int(high) + int(low) for high, low in state.extras["blocks"].tolist())
        return Ledger(steps, block, rest[: len(rest) // 2 + 1], rest[len(rest) // 2 + 1 :])

    def write(self, state: TrainingState) -> None:
        numbers = self.steps, self.block, *self.bounds, *self.sizes
        state.extras["blocks"] = torch.tensor([divmod(number, _DIGIT) for number in numbers]).float()

    @property
    def turn(self) -> range:
        return range(self.bounds[self.block], self.bounds[self.block + 1])


def shelved(state: TrainingState, ledger: Ledger) -> list[Rows]:
    """Block by block. A shelf that was copied or read back has kept only the order of the rows."""
    parts = state.shelf.parts() or [state.rows.only(slice(0)).to("cpu")]
    if [len(part.gaussians) for part in parts] == ledger.sizes:
        return parts
    rows = parts[0] if len(parts) == 1 else Rows.joined(parts)
    return [rows.only(slice(*ends)) for ends in pairwise(accumulate(ledger.sizes, initial=0))]


def in_training(state: TrainingState) -> Rows:
    return state.rows.only(slice(frozen_count(state), None))


def current_blocks(state: TrainingState, ledger: Ledger) -> list[Rows]:
    """The whole scene as it stands, on the CPU. This turn's block may share memory with the state."""
    blocks = shelved(state, ledger)
    blocks[ledger.block] = in_training(state).to("cpu")
    return blocks


def whole_scene(state: TrainingState) -> Gaussians:
    ledger = Ledger.of(state)
    assert ledger
    return concatenate([block.gaussians for block in current_blocks(state, ledger)])


def resumed_count(state: TrainingState, blocks: int) -> int:
    """The Gaussians that count against the budget of a run that goes on from `state`, in as many `blocks`."""
    ledger = Ledger.of(state)
    if (begun := len(ledger.sizes) if ledger else 1) != blocks:
        raise InputError(
            f"This run was begun with --blocks {begun}, which cannot change to {blocks}. "
            "Keep it, or begin a new run from its scene with --start-from."
        )
    return state.count + (
        sum(ledger.sizes) - ledger.sizes[ledger.block] - frozen_count(state) if ledger else 0
    )
