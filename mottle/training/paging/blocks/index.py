"""Where every row of a run in blocks is. All of it lives in the state, so a checkpoint has it.

The host store holds the whole scene as the turn began, block after block. The device holds a frozen proxy, and after it
the one block that trains. Parking that block replaces its rows in the host store.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows


class BlockIndex(NamedTuple):
    steps: int  # of the run, when the round was scheduled
    block: int  # whose turn it is
    bounds: list[int]  # the steps at which this round's turns begin, and its end
    sizes: list[int]  # of the blocks in the host store

    @staticmethod
    def of(state: TrainingState) -> "BlockIndex | None":
        return BlockIndex(**state.records["blocks"]) if "blocks" in state.records else None

    def write(self, state: TrainingState) -> None:
        state.records["blocks"] = self._asdict()

    @property
    def turn(self) -> range:
        return range(self.bounds[self.block], self.bounds[self.block + 1])


def stored_blocks(state: TrainingState, block_index: BlockIndex) -> list[Rows]:
    """Block by block. A host store that was copied or read back has kept only the order of the rows."""
    parts = state.host_store.parts() or [state.rows.only(slice(0)).to("cpu")]
    if [len(part.gaussians) for part in parts] == block_index.sizes:
        return parts
    rows = parts[0] if len(parts) == 1 else Rows.joined(parts)
    return [rows.only(slice(*ends)) for ends in pairwise(accumulate(block_index.sizes, initial=0))]


def in_training(state: TrainingState) -> Rows:
    return state.rows.only(slice(state.frozen, None))


def current_blocks(state: TrainingState, block_index: BlockIndex) -> list[Rows]:
    """The whole scene as it stands, on the CPU. This turn's block may share memory with the state."""
    blocks = stored_blocks(state, block_index)
    blocks[block_index.block] = in_training(state).to("cpu")
    return blocks


def whole_scene(state: TrainingState) -> Gaussians:
    block_index = BlockIndex.of(state)
    assert block_index
    return concatenate([block.gaussians for block in current_blocks(state, block_index)])


def resumed_count(state: TrainingState, blocks: int) -> int:
    """The Gaussians that count against the budget of a run that goes on from `state`, in as many `blocks`."""
    block_index = BlockIndex.of(state)
    if (begun := len(block_index.sizes) if block_index else 1) != blocks:
        raise InputError(
            f"This run was begun with --blocks {begun}, which cannot change to {blocks}. "
            "Keep it, or begin a new run from its scene with --start-from."
        )
    return state.count + (
        sum(block_index.sizes) - block_index.sizes[block_index.block] - state.frozen if block_index else 0
    )
