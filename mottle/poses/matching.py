"""Matches the features of pairs of pictures by their descriptors, and by how their neighbours moved."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.poses.backend import SolverKernels
from mottle.poses.features import Features
from mottle.poses.job import Report
from mottle.poses.lenses import Lenses

RATIO = 0.9  # of the distances to the nearest descriptor and the next; lax, since support is asked too
MAX_DISTANCE = 0.5  # between unit descriptors, where there may be no rival to compare with
SUPPORT = 2  # matches nearby that must have moved alike
# Comparisons of descriptors between two reports of progress. On a GPU they take some tens of milliseconds.
_BATCH = {"cpu": 10**9, "cuda": 4 * 10**9}
_MOST_PAIRS, _ROWS = 1024, 512


@dataclass(frozen=True, eq=False)
class Matches:
    pairs: Tensor  # [P, 2] pictures, the smaller index first
    pair_of: Tensor  # [M] ascending
    features: Tensor  # [M, 2] rows of `Features`

    @cached_property
    def starts(self) -> Tensor:
        """[P + 1] pair p has the matches from starts[p] to starts[p + 1]."""
        return torch.searchsorted(self.pair_of, torch.arange(len(self.pairs) + 1, device=self.pairs.device))

    @property
    def counts(self) -> Tensor:
        return self.starts.diff()

    def count(self, flags: Tensor) -> Tensor:
        """[P] how many of each pair's matches have their flag [M] set."""
        return torch.nn.functional.pad(flags.cumsum(0), (1, 0))[self.starts].diff()

    def where(self, keep: Tensor) -> "Matches":
        """With only the matches to `keep` [M]. The pairs stay."""
        rows = keep.nonzero()[:, 0]
        return replace(self, pair_of=self.pair_of[rows], features=self.features[rows])

    def of_pairs(self, keep: Tensor) -> "Matches":
        """With only the pairs to `keep` [P]."""
        rest = self.where(keep[self.pair_of])
        return Matches(self.pairs[keep], (keep.cumsum(0) - 1)[rest.pair_of], rest.features)

    def of_best_pairs(self, worth: Tensor, count: int) -> "Matches":
        """With only the `count` pairs of most `worth` [P], and none without any."""
        keep = torch.zeros_like(worth, dtype=torch.bool)
        keep[worth.argsort(descending=True, stable=True)[:count]] = True
        return self.of_pairs(keep & (worth > 0))

    def including(self, more: "Matches", places: Tensor) -> "Matches":
        """With those of `more` whose features are not matched yet. Its pairs are ours at `places`."""
        pair_of, taken = places[more.pair_of], torch.isin(self.pair_of, places)
        ours, theirs = (
            (rows * len(self.pairs) + pairs[:, None])
            for rows, pairs in ((self.features[taken], self.pair_of[taken]), (more.features, pair_of))
        )
        new = ~torch.isin(theirs, ours).any(1)
        pair_of, order = torch.cat([self.pair_of, pair_of[new]]).sort(stable=True)
        return Matches(self.pairs, pair_of, torch.cat([self.features, more.features[new]])[order])

    def ranks(self, worth: Tensor) -> Tensor:
        """[M] each match's place among those of its pair, by falling `worth` [M]."""
        order = worth.argsort(descending=True, stable=True)
        order = order[self.pair_of[order].argsort(stable=True)]
        places = torch.arange(len(order), device=order.device) - self.starts[self.pair_of]
        return torch.empty_like(order).scatter_(0, order, places)


def joined(parts: list[Matches]) -> Matches:
    offsets = np.cumsum([0, *(len(part.pairs) for part in parts)]).tolist()
    return Matches(
        torch.cat([part.pairs for part in parts]),
        torch.cat([part.pair_of + offset for part, offset in zip(parts, offsets, strict=False)]),
        torch.cat([part.features for part in parts]),
    )


def match_pairs(
    backend: SolverKernels,
    features: Features,
    lenses: Lenses,
    pairs: list[tuple[int, int]],
    stage: str,
    report: Report,
) -> Matches:
    table = np.array(pairs, np.int64).reshape(-1, 2)
    batch = min(_BATCH[backend.device.type] // max(features.counts.max(), 1) ** 2 + 1, _MOST_PAIRS)
    nothing = features.pictures[:0]
    parts = [Matches(nothing.view(0, 2), nothing, nothing.view(0, 2))]
    for start in range(0, len(table), batch):
        report(stage, start, len(table))
        mutual = _mutual(backend, features, table[start : start + batch])
        parts.append(mutual.where(_supported(backend, features, lenses, mutual)))
    if pairs:
        report(stage, len(table), len(table))
    return joined(parts)


def match_along_lines(
    backend: SolverKernels,
    features: Features,
    lenses: Lenses,
    pairs: Tensor,
    fundamentals: Tensor,
    max_error: float,
) -> Matches:
    """Match `pairs` again. A feature's only rivals are now near its epipolar line, so far more are distinct."""
    found = []
    for (first, second), fundamental in zip(pairs.tolist(), fundamentals.float(), strict=True):
        ours, theirs = (slice(features.starts[each], features.starts[each + 1]) for each in (first, second))
        a, b = (
            lenses.rays(features.pixels[rows], features.pictures[rows]).float() for rows in (ours, theirs)
        )
        lines = normalize(a @ fundamental.T) * lenses.focals[second].float()
        looks, others = (normalize(features.descriptors[rows].float()) for rows in (ours, theirs))
        nearest = [
            (part @ others.T).masked_fill_((part_lines @ b.T).abs_() > max_error, 0).topk(2)
            for part, part_lines in zip(looks.split(_ROWS), lines.split(_ROWS), strict=True)
        ]
        cosines, columns = (
            torch.cat([each[0] for each in nearest]),
            torch.cat([each[1][:, 0] for each in nearest]),
        )
        best, rival = (2 - 2 * cosines).T
        least = best.new_full((len(b),), 2).scatter_reduce_(0, columns, best, "amin")
        distinct = (best < RATIO**2 * rival) & (best < MAX_DISTANCE**2)
        rows = (distinct & (best == least[columns])).nonzero()[:, 0]
        found.append(torch.stack([rows + ours.start, columns[rows] + theirs.start], 1))
    counts = torch.tensor([len(each) for each in found], device=pairs.device)
    matches = Matches(pairs, torch.repeat_interleave(counts), torch.cat(found))
    return matches.where(_supported(backend, features, lenses, matches))


def _mutual(backend: SolverKernels, features: Features, pairs: np.ndarray) -> Matches:
    """The features that are each other's clear nearest."""
    counts = features.counts[pairs]
    places = (counts.cumsum() - counts.ravel()).reshape(-1, 2)
    spans = torch.from_numpy(np.stack([features.starts[pairs], counts, places], axis=2))
    nearest = backend.nearest(features.descriptors, spans, int(counts.sum()), RATIO)
    firsts, _, places = spans.to(backend.device).flatten(0, 1).T.contiguous()
    answers = (nearest >= 0).nonzero()[:, 0]
    sides = torch.searchsorted(places, answers, right=True) - 1
    ours, theirs = answers - places[sides], nearest[answers].long()
    keep = (sides % 2 == 0) & (nearest[places[sides ^ 1] + theirs] == ours)
    rows = torch.stack([firsts[sides] + ours, firsts[sides ^ 1] + theirs], 1)
    return Matches(torch.from_numpy(pairs).to(backend.device), sides // 2, rows).where(keep)


def _supported(backend: SolverKernels, features: Features, lenses: Lenses, matches: Matches) -> Tensor:
    """Right matches come in patches that turn and scale as their keypoints do. Wrong ones are mostly alone."""
    frames, sizes = features.frames[matches.features], lenses.sizes.amax(1)[lenses.of_picture].float()
    frames[..., :3] /= sizes[features.pictures[matches.features], None]
    first, second = frames.unbind(1)
    zoom, turn = second[:, 2] / first[:, 2], second[:, 3] - first[:, 3]
    moves = torch.column_stack([first[:, :2], second[:, :2], zoom * turn.cos(), zoom * turn.sin()])
    return backend.support(moves.float(), matches.starts) >= SUPPORT
