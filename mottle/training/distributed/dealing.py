"""Moves rows between ranks, with their moments. Rows go at random, so that every view sees all shards alike."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.stages import Columns
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import drawing_order
from mottle.training.density.strategy import Change
from mottle.training.ranks import Ranks
from mottle.training.shelf import Rows
from mottle.training.state import TrainingState


def level_counts(total: int, size: int) -> list[int]:
    return [total // size + (rank < total % size) for rank in range(size)]


def routes(having: list[int], wanting: list[int]) -> np.ndarray:
    """[ranks, ranks] how many rows each sends to each, if they are laid end to end and cut anew."""
    had, wanted = np.cumsum([0, *having]), np.cumsum([0, *wanting])
    return (np.minimum(had[1:, None], wanted[1:]) - np.maximum(had[:-1, None], wanted[:-1])).clip(0)


def dealt(ranks: Ranks, gaussians: Gaussians, counts: np.ndarray) -> Gaussians:
    return gaussians.map(lambda column: _dealt(ranks, column, counts))


def _dealt(ranks: Ranks, column: Tensor, counts: np.ndarray) -> Tensor:
    return ranks.exchanged(column, counts[ranks.rank].tolist(), counts[:, ranks.rank].tolist())


def apply_level(state: TrainingState, change: Change, generator: torch.Generator) -> None:
    """Make the change, and leave all shards equally large. Only the newborn and a shard's surplus travel."""
    ranks, kept = state.ranks, change.kept.nonzero()[:, 0]
    born = [Rows.fresh(gaussians) for gaussians in change.born]
    keeping = ranks.counts(len(kept))
    targets = level_counts(sum(keeping) + ranks.total(sum(map(len, change.born))), ranks.size)
    kept = kept[torch.randperm(len(kept), generator=generator, device=kept.device)]
    pool = Rows.joined([state.rows.only(kept[targets[ranks.rank] :]), *born])
    pool = pool.only(torch.randperm(len(pool.gaussians), generator=generator, device=kept.device))
    wanting = [max(target - count, 0) for target, count in zip(targets, keeping, strict=True)]
    counts = routes(ranks.counts(len(pool.gaussians)), wanting)
    moments = Columns(*(_dealt(ranks, words, counts) for words in pool.moments))
    arrived = Rows(dealt(ranks, pool.gaussians, counts), moments)
    state.keep(kept[: targets[ranks.rank]])
    state.append(arrived)
    state.keep(drawing_order(state.gaussians))


def scattered(ranks: Ranks, gaussians: Gaussians) -> Gaussians:
    """Every `size`-th of the leader's rows. The others give a table of its kind, with none."""
    having, rows = ranks.counts(len(gaussians)), torch.arange(len(gaussians))
    order = torch.cat([rows[rank :: ranks.size] for rank in range(ranks.size)])
    return dealt(ranks, gaussians.to("cpu")[order], routes(having, level_counts(sum(having), ranks.size)))


def collected(ranks: Ranks, gaussians: Gaussians) -> Gaussians:
    """All rows, in the leader's host memory. The others get none."""
    having = ranks.counts(len(gaussians))
    whole = dealt(ranks, gaussians.to("cpu"), routes(having, [sum(having), *(ranks.size - 1) * [0]]))
    return whole[drawing_order(replace(whole, means=whole.means.nan_to_num(0, 0, 0)))]
