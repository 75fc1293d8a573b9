"""Which pictures show the same things, and at which features: the view graph."""

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.gps import local_places
from mottle.poses.backend import SolverKernels
from mottle.poses.checking import STRONG, spanning_tree
from mottle.poses.features import Features, working_size
from mottle.poses.job import Job, Report, SourceImage
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.matching import Matches, joined, match_along_lines, match_pairs
from mottle.poses.pairing import Pair, bridging_pairs, choose_pairs, is_exhaustive, strengthening_pairs
from mottle.poses.signatures import likeness
from mottle.poses.vectors import summed
from mottle.poses.verifying import MAX_ERROR, MIN_INLIERS, recognise_lenses, verify

STILL = 1.0  # working pixels that a match may move and yet be fixed in the picture
RIM = 0.85  # of half the shorter side
WEAK_PAIR, WEAK_PICTURE = 200, 400  # matches
# So few pictures stand far apart, and each pair must fix the lens and its own baseline: it is weak up to more matches.
FEW, WEAK_AMONG_FEW = 4, 800
REMATCHING = 10**9  # comparisons of descriptors that weak pairs may cost; some seconds on a CPU
_KINDS = {
    "auto": None,
    "perspective": LensKind.PERSPECTIVE,
    "fisheye": LensKind.FISHEYE,
    "360": LensKind.PANORAMA,
}


class ViewGraph:
    """`candidates` are the matches of every pair that was tried, and `verified` those that fit `fundamentals`."""

    def __init__(self, backend: SolverKernels, job: Job, features: Features, report: Report) -> None:
        self._backend, self._seed, self._report = backend, job.seed, report
        self.features, self.lenses = features, _stated_lenses(job.pictures, backend.device)
        self.alike = np.zeros((len(job.pictures),) * 2, np.float32)
        if not is_exhaustive(job.pictures):  # or there is no pair to choose
            self.alike = likeness(features.descriptors, features.starts, job.seed)
        matches = self._match(
            choose_pairs(job.pictures, self.alike, local_places([each.gps for each in job.pictures])[0]),
            "matching",
        )

        self._has_fixed_parts = self._still_share(matches) > 0
        self.candidates = self._moving(matches)
        self.lenses = recognise_lenses(
            backend, features, self.lenses, self.candidates, _KINDS[job.lens], job.seed
        )
        self.still_share = self._still_share(self._off_rims(matches)) if self._has_fixed_parts else 0.0
        # Photos that name no lens, and share one only for being of one size.
        nameless = torch.tensor([not picture.lens for picture in job.pictures], device=backend.device)
        shared = (self.lenses.of_picture.bincount() > 1) & (self.lenses.kinds == LensKind.PERSPECTIVE)
        self.maybe_own_lens = nameless & shared[self.lenses.of_picture]
        self.verified, self.fundamentals = self._verified(self.candidates)
        self.extend(strengthening_pairs(self.alike, self.linked), "strengthening weak links")
        self.extend(bridging_pairs(self.alike, list(self.linked), self.tried), "joining groups")
        self._rematch_weak_pairs()

    @property
    def tried(self) -> set[Pair]:
        return set(map(tuple, self.candidates.pairs.tolist()))

    @property
    def linked(self) -> dict[Pair, int]:
        """The pairs that have an epipolar geometry, with the number of matches that fit it."""
        pairs, counts = self.verified.pairs.tolist(), self.verified.counts.tolist()
        return {(first, second): count for (first, second), count in zip(pairs, counts, strict=True) if count}

    def extend(self, pairs: list[Pair], stage: str) -> bool:
        """Match those of `pairs` that are new. Returns whether that found any matches."""
        if not (pairs := sorted(set(pairs) - self.tried)):
            return False
        matches = self._moving(self._match(pairs, stage))
        verified, fundamentals = self._verified(matches)
        self.candidates, self.verified = joined([self.candidates, matches]), joined([self.verified, verified])
        self.fundamentals = torch.cat([self.fundamentals, fundamentals])
        return len(matches.pair_of) > 0

    def _rematch_weak_pairs(self) -> None:
        """Those with few matches on which the graph depends: in its spanning tree, or of a weak picture."""
        matches, count = self.verified, len(self.features.counts)
        ends = matches.pairs.flatten()
        totals = summed(matches.counts.repeat_interleave(2), ends, count)
        # The geometry of a pair that is not even strong may be wrong, and would gather wrong matches.
        of_weak_picture = (matches.counts >= STRONG) & (totals[matches.pairs].amin(1) < WEAK_PICTURE)
        vital = spanning_tree(matches, count) | of_weak_picture
        enough = WEAK_AMONG_FEW if count <= FEW else WEAK_PAIR
        weak = (vital & (matches.counts > 0) & (matches.counts < enough)).nonzero()[:, 0]
        weak = weak[totals[matches.pairs[weak]].amin(1).argsort(stable=True)]
        costs = self.features.counts[matches.pairs[weak].cpu().numpy()].prod(axis=1).cumsum()
        if len(weak := weak[: costs.searchsorted(REMATCHING)]):
            arguments = self.features, self.lenses, matches.pairs[weak], self.fundamentals[weak], MAX_ERROR
            more = self._moving(match_along_lines(self._backend, *arguments))
            self.candidates, self.verified = (
                self.candidates.including(more, weak),
                matches.including(more, weak),
            )

    def _match(self, pairs: list[Pair], stage: str) -> Matches:
        return match_pairs(self._backend, self.features, self.lenses, pairs, stage, self._report)

    def _verified(self, matches: Matches) -> tuple[Matches, Tensor]:
        inliers, fundamentals = verify(self._backend, self.features, self.lenses, matches, self._seed)
        return matches.where(inliers), fundamentals

    def _still_share(self, matches: Matches) -> float:
        """What stays put in most pairs is fixed to the camera: a watermark, a tripod, or a turntable's backdrop."""
        still = matches.count(self._is_still(matches))
        is_usual = 2 * (still >= MIN_INLIERS).sum() > (matches.counts >= MIN_INLIERS).sum()
        return float(still.sum() / len(matches.pair_of)) if is_usual else 0.0

    def _off_rims(self, matches: Matches) -> Matches:
        """The edge of a fisheye's round picture stays put too, but says nothing of the capture."""
        rows = matches.features[:, 0]
        lens = self.lenses.of_picture[self.features.pictures[rows]]
        halves = self.lenses.sizes[lens] / 2
        inside = (self.features.pixels[rows] - halves).norm(dim=1) < RIM * halves.amin(1)
        return matches.where(inside | (self.lenses.kinds[lens] != LensKind.FISHEYE))

    def _is_still(self, matches: Matches) -> Tensor:
        first, second = self.features.pixels[matches.features].unbind(1)
        return (first - second).square().sum(1) < STILL**2

    def _moving(self, matches: Matches) -> Matches:
        return matches.where(~self._is_still(matches)) if self._has_fixed_parts else matches


def _stated_lenses(pictures: list[SourceImage], device: torch.device) -> Lenses:
    """One for the pictures of each size and lens setting."""
    examples = {(picture.lens, picture.width, picture.height): picture for picture in pictures}
    numbers = {key: number for number, key in enumerate(examples)}
    sizes = np.array([working_size(picture) for picture in examples.values()], float)
    stated = sizes[:, 0] * [(picture.focal or np.nan) / picture.width for picture in examples.values()]
    of_picture = np.array(
        [numbers[picture.lens, picture.width, picture.height] for picture in pictures], np.int64
    )
    return Lenses.guessed(*(torch.from_numpy(each).to(device) for each in (of_picture, sizes, stated)))
