"""Runs callbacks on a paged scene, of which the rows pass through the device a share at a time.

The shares are to a callback what the shards of several ranks are: it changes each one's rows, and all else only once.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import torch

from mottle.training.densify.control import Densifier
from mottle.training.feature import Callback
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import RESIDENT


def each_share(state: TrainingState, fewest: int = 0) -> Iterator[int]:
    """Bring the rows that are now in the host store to the device. Every share is an even sample of them."""
    runs = len(state.host_store) // state.together
    shares = max(fewest, math.ceil(max(state.ranks.counts(runs)) / (state.budget // state.together)))
    for share in range(shares):
        state.records.pop(RESIDENT, None)
        coming = torch.arange(0, runs, shares - share, device=state.parameters.device)
        state.swap(torch.ones(state.count, dtype=torch.bool, device=coming.device), state.rows_in(coming))
        runs -= len(coming)
        yield share


def swept_densification(
    state: TrainingState,
    densifier: Callable[..., Densifier],
    changes: Sequence[int],
    budget: int,
    initial_count: int,
) -> Callback:
    """The shares are alike, so the best rows of each, within its part of the budget, are about the best of all.

    `densifier` makes one for a budget, an initial count and a share. Between `changes` it stirs the resident rows.
    """
    usual = densifier(budget, initial_count, 0)

    def densify() -> None:
        if state.step not in changes:
            return usual.densify()
        state.records.pop(RESIDENT, None)
        state.park(0)
        total, room = max(state.scene_count(), 1), state.ranks.size * state.budget
        for share in each_share(state, fewest=math.ceil(min(budget, 2 * total) / room)):
            if count := state.total():
                densifier(
                    max(min(budget * count // total, room), 1), initial_count * count // total, share
                ).densify()

    return replace(usual.callback, run=densify)


def swept(state: TrainingState, callback: Callback) -> Callback:
    """It runs on the resident rows first. Only if it looks at those does it run on the others too."""

    def run() -> None:
        shared = [state.camera_parameters, *state.buffers.values(), *chain(*state.groups.values())]
        before, records, state.looked_at = (
            [each.clone() for each in shared],
            copy.deepcopy(state.records),
            False,
        )
        callback.run()
        if state.ranks.total(state.looked_at):
            records.pop(RESIDENT, None)
            for _ in each_share(state):
                for tensor, values in zip(shared, before, strict=True):
                    tensor.copy_(values)
                state.records = copy.deepcopy(records)
                callback.run()

    return callback if callback.pages else replace(callback, run=run)
