"""What the formats with levels of detail share: the shape of the tree, and the pieces in which a scene arrives.

The tree is binary and complete, and its leaves are numbered from left to right. Every leaf has every level.
Level 0 is the scene itself, and each further one has half as many Gaussians in all.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.scene_file import SceneFile
from mottle.scene.ellipsoids import reaches
from mottle.scene.gaussians import Gaussians, concatenate

LEAF_SIZE = 1 << 15  # Gaussians at level 0, at most
COARSEST_SIZE = 160_000  # Gaussians in the last level, at most: about 3 MB, which a viewer loads first
FEWEST_LEVELS = 4
REACH = 2.0  # standard deviations of each Gaussian that a bound holds

_LEAST_PER_LEAF = 32  # on average, in the last level of a small scene
_MOST_WAITING = 48  # jobs


class Layout(NamedTuple):
    gaussians: int  # at level 0
    levels: int
    depth: int  # of the leaves. 3D Tiles need at least `levels` - 1

    @staticmethod
    def of(gaussians: int) -> "Layout":
        coarser = max(halvings(gaussians, COARSEST_SIZE), FEWEST_LEVELS - 1)
        coarser = min(coarser, halvings(gaussians, 2 * _LEAST_PER_LEAF) // 2)
        return Layout(gaussians, coarser + 1, max(halvings(gaussians, LEAF_SIZE), coarser))

    @property
    def leaves(self) -> int:
        return 1 << self.depth

    def leaves_within(self, gaussians: int, level: int = 0) -> int:
        """The leaves of the largest subtrees that hold no more than about so many Gaussians at a level."""
        return 1 << max(self.depth - halvings(self.gaussians >> level, gaussians), 0)


class Piece(NamedTuple):
    """The leaves of one subtree, at one level."""

    level: int
    first: int  # leaf
    counts: list[int]  # of each leaf
    gaussians: Gaussians  # leaf after leaf

    @property
    def runs(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.counts, initial=0))]

    def bounds(self) -> Tensor:
        """[L, 2, 3] on the CPU: the lowest and the highest corner of a box around each leaf's Gaussians."""
        means, reach = (
            self.gaussians.means,
            REACH * reaches(self.gaussians.log_scales, self.gaussians.rotations),
        )
        low, high = (means - reach).clamp_min(-1e30), (means + reach).clamp_max(1e30)
        corners = [corner for run in self.runs for corner in (low[run].amin(dim=0), high[run].amax(dim=0))]
        return torch.stack(corners).view(-1, 2, 3).cpu().double()

    def cores(self) -> Tensor:
        """[L, 2, 3] on the CPU: boxes around most of the centres, which no stray or huge Gaussian inflates."""
        picks = torch.stack(
            [torch.linspace(run.start, run.stop - 1, 256).double() for run in self.runs]
        ).long()
        samples = self.gaussians.means[picks.to(self.gaussians.device)].cpu().double()
        return samples.quantile(samples.new_tensor([0.02, 0.98]), dim=1).transpose(0, 1)


@dataclass(frozen=True, eq=False)
class LevelledScene:
    """A scene on its way into a folder. It is never whole in memory: each piece is made as it is asked for."""

    sample: SceneFile  # what the files are to record, and a few of the Gaussians
    layout: Layout
    pieces: Iterable[Piece]  # within each level, from left to right
    sky: Gaussians | None = None

    def regrouped(self, leaves_at: Callable[[int], int]) -> Iterator[Piece]:
        """The pieces, cut and joined to have as many leaves as `leaves_at` gives for their level."""
        waiting: dict[int, list[Piece]] = {}
        for piece in self.pieces:
            size, runs = leaves_at(piece.level), piece.runs
            if size <= len(runs):
                for at in range(0, len(runs), size):
                    some = piece.gaussians[runs[at].start : runs[at + size - 1].stop]
                    yield Piece(piece.level, piece.first + at, piece.counts[at : at + size], some)
                continue
            parts = waiting.setdefault(piece.level, [])
            parts.append(piece._replace(gaussians=piece.gaussians.to("cpu")))
            if len(parts) * len(runs) == size:
                counts = [count for part in parts for count in part.counts]
                joined = concatenate([part.gaussians for part in parts]).to(piece.gaussians.device)
                yield Piece(piece.level, waiting.pop(piece.level)[0].first, counts, joined)


@contextmanager
def in_background() -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yield a function that hands a job to other threads, and that waits if those have fallen far behind."""
    waiting: list[Future[None]] = []

    def submit(job: Callable[[], None]) -> None:
        while len(waiting) >= _MOST_WAITING or (waiting and waiting[0].done()):
            waiting.pop(0).result()
        waiting.append(pool.submit(job))

    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        yield submit
        for future in waiting:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def halvings(count: int, most: int) -> int:
    return math.ceil(math.log2(max(count / most, 1)))
