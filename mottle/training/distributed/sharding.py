"""Moves rows between ranks, with their moments. Rows go at random, so that every view sees all shards alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import drawing_order
from mottle.training.densify.strategy import Change
from mottle.training.distributed.ranks import Ranks
from mottle.training.optim.state import TrainingState


def level_counts(total: int, size: int) -> list[int]:
    return [total // size + (rank < total % size) for rank in range(size)]


def routes(having: list[int], wanting: list[int]) -> np.ndarray:
    """[ranks, ranks] how many rows each sends to each, if they are laid end to end and cut anew."""
    had, wanted = np.cumsum([0, *having]), np.cumsum([0, *wanting])
    return (np.minimum(had[1:, None], wanted[1:]) - np.maximum(had[:-1, None], wanted[:-1])).clip(0)


def redistributed(ranks: Ranks, gaussians: Gaussians, counts: np.ndarray) -> Gaussians:
    return gaussians.map(lambda column: _dealt(ranks, column, counts))


def _dealt(ranks: Ranks, column: Tensor, counts: np.ndarray, out: Tensor | None = None) -> Tensor:
    return ranks.exchanged(column, counts[ranks.rank].tolist(), counts[:, ranks.rank].tolist(), out)


def apply_level(state: TrainingState, change: Change, generator: torch.Generator) -> None:
    """Make the change, and leave all shards equally large. Only the newborn and a shard's surplus travel."""
    ranks, kept = state.ranks, change.kept.nonzero()[:, 0]
    keeping, births = ranks.counts(len(kept)), [len(gaussians) for gaussians in change.born]
    targets = level_counts(sum(keeping) + ranks.total(sum(births)), ranks.size)
    state.keep(kept[torch.randperm(len(kept), generator=generator, device=kept.device)])
    staying, target = min(state.count, targets[ranks.rank]), targets[ranks.rank]
    sizes = [state.count - staying, *births]
    places = torch.randperm(sum(sizes), generator=generator, device=kept.device).split_with_sizes(sizes)
    wanting = [max(target - count, 0) for target, count in zip(targets, keeping, strict=True)]
    counts = routes(ranks.counts(sum(sizes)), wanting)

    def redistribute(column: Tensor, born: Sequence[Tensor] = ()) -> None:
        """One at a time, which bounds the memory that it borrows."""
        pool = column.new_zeros(sum(sizes), *column.shape[1:])
        for rows, values in zip(places, (column[staying : state.count], *born), strict=False):
            pool[rows] = values
        _dealt(ranks, pool, counts, column[staying:target])

    state.reserve(target)
    newborn = [state.completed(gaussians).columns() for gaussians in change.born]
    for name, column in state.parameters.columns().items():
        redistribute(column, [columns[name] for columns in newborn])
    for words in state.moments.values():
        redistribute(words)
    state.count = target
    state.clear_statistics()
    state.keep(drawing_order(state.gaussians))


def scattered(ranks: Ranks, gaussians: Gaussians) -> Gaussians:
    """Every `size`-th of the leader's rows. The others give a table of its kind, with none."""
    having, rows = ranks.counts(len(gaussians)), torch.arange(len(gaussians))
    order = torch.cat([rows[rank :: ranks.size] for rank in range(ranks.size)])
    return redistributed(
        ranks, gaussians.to("cpu")[order], routes(having, level_counts(sum(having), ranks.size))
    )


def collected(ranks: Ranks, gaussians: Gaussians) -> Gaussians:
    """All rows, in the leader's host memory. The others get none."""
    having = ranks.counts(len(gaussians))
    whole = redistributed(ranks, gaussians.to("cpu"), routes(having, [sum(having), *(ranks.size - 1) * [0]]))
    return whole[drawing_order(replace(whole, means=whole.means.nan_to_num(0, 0, 0)))]
