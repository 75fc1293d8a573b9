"""Cuts a picture into strips of equal work, and distributes the splats to them.

This is the definition, and what CPUs run.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.metrics.images import WINDOW_RADIUS
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.stages import GEOMETRY, Columns, Options, Splats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.distributed.ranks import Ranks
from mottle.training.pipeline.stages import Projected, SplatGradients

HALO = 2 * WINDOW_RADIUS  # a pixel's gradient depends on SSIM in its window, and each of those on its own
TILE_WORK = 40  # a tile's loss costs about as much as this many splats in it
_PLAIN_VALUES = len(GEOMETRY) + 4  # of a splat without further channels or a plane
_Y, _V_DY, _REACH = (GEOMETRY.index(name) for name in ("y", "v_dy", "reach"))


class Division(NamedTuple):
    """The same on all ranks."""

    cuts: np.ndarray  # [ranks + 1] pixel rows; a strip may be empty
    counts: np.ndarray  # [ranks, ranks] the splats that each sends to each
    work: np.ndarray  # [ranks] in pairs of a splat and a tile, estimated from bounding boxes


@dataclass
class Traffic:
    """Sums over the steps so far, for all ranks together."""

    steps: int = 0
    bytes: int = 0  # that left their rank
    imbalance: float = 0.0  # the largest strip's work over the mean

    def add(self, division: Division, width: int) -> None:
        splats = int(division.counts.sum() - division.counts.trace())
        rows = halo_counts(division.cuts)
        self.steps += 1
        self.bytes += 4 * (2 * _PLAIN_VALUES * splats + 3 * width * int(rows.sum() - rows.trace()))
        self.imbalance += float(division.work.max() / division.work.mean())


def spans_of(splats: Splats | Projected, height: int) -> Tensor:
    """[2, N] the first and last tile row that each splat may reach. Both lie past the end if it is not drawn."""
    y, half_height = (
        splats.geometry[:, _Y],
        splats.geometry[:, _REACH].sqrt() / splats.geometry[:, _V_DY] + 0.5,
    )
    spans = torch.stack([y - half_height, y + half_height]).clamp_(0, height - 1) // TILE
    return spans.where(splats.radii > 0, -(-height // TILE)).long()


def tally_of(splats: Splats | Projected, spans: Tensor, width: int, height: int) -> Tensor:
    """[4, tile rows] the splats that begin and that end in each, and then the same weighted by their width."""
    rows, widths = -(-height // TILE), (2 / TILE * splats.radii + 1).clamp_max(width / TILE).floor().double()
    tallies = [ends.bincount(weights, rows + 1).double() for weights in (None, widths) for ends in spans]
    return torch.stack(tallies)[:, :rows]


def divide(tallies: np.ndarray, width: int, height: int) -> Division:
    """From every rank's tally."""
    begun, ended, begun_work, ended_work = np.pad(tallies.cumsum(axis=2), ((0, 0), (0, 0), (1, 0))).swapaxes(
        0, 1
    )
    work = (begun_work[:, 1:] - ended_work[:, :-1]).sum(axis=0) + TILE_WORK * width / TILE
    cuts = even_cuts(work, len(tallies))
    counts = (begun[:, cuts[1:]] - ended[:, cuts[:-1]]) * (np.diff(cuts) > 0)
    works = np.array([work[top:bottom].sum() for top, bottom in pairwise(cuts)])
    return Division(np.minimum(TILE * cuts, height), counts.astype(np.int64), works)


def even_cuts(work: np.ndarray, parts: int) -> np.ndarray:
    """[parts + 1] the boundaries of rows that come nearest to equal shares of `work`."""
    done = np.r_[0, work.cumsum()]
    return abs(done - np.linspace(0, done[-1], parts + 1)[:, None]).argmin(axis=1)


def halo_spans(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[ranks, ranks] each: the rows of one rank's strip, from and to, that another's loss reads."""
    tops, bottoms = cuts[:-1], cuts[1:]
    starts = (tops - HALO).clip(tops[:, None], bottoms[:, None])
    return starts, np.where(bottoms > tops, (bottoms + HALO).clip(tops[:, None], bottoms[:, None]), starts)


def halo_counts(cuts: np.ndarray) -> np.ndarray:
    starts, ends = halo_spans(cuts)
    return ends - starts


class Packer:
    """Sends each splat to the ranks whose strips it reaches, and brings its gradient back."""

    cuts: np.ndarray  # of the step under way, as in `Division`

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def scatter(self, splats: Projected) -> Projected:
        """The splats of this rank's strip, measured from its top. An empty strip is drawn one pixel high."""
        ranks, (_, _, width, height) = self._ranks, splats.extent
        spans = spans_of(splats, height)
        self.cuts, counts, _ = divide(
            ranks.gathered(tally_of(splats, spans, width, height)).cpu().numpy(), width, height
        )
        cuts = torch.from_numpy(-(-self.cuts // TILE)).to(spans.device)[:, None]
        reached = (spans[0] < cuts[1:]) & (spans[1] >= cuts[:-1]) & (cuts[1:] > cuts[:-1])
        self._sent, self._counts = (
            reached.nonzero()[:, 1],
            (counts[ranks.rank].tolist(), counts[:, ranks.rank].tolist()),
        )
        packed = ranks.exchanged(
            torch.cat([table[self._sent] for table in tables_of(splats)], dim=1), *self._counts
        )
        top, bottom = self.cuts[ranks.rank : ranks.rank + 2].tolist()
        strip = unpacked(splats, packed, Extent(None, len(packed), width, max(bottom - top, 1)))
        for table in tables_of(strip)[::2]:
            table[:, _Y] -= top
        return strip

    def add_back(self, packed: Tensor, into: SplatGradients) -> None:
        """`packed` has the strip's gradients side by side."""
        returned = self._ranks.exchanged(packed, *reversed(self._counts))
        for sums, part in zip(
            into, returned.split_with_sizes([each.shape[1] for each in into], dim=1), strict=True
        ):
            sums.index_add_(0, self._sent, part)


def tables_of(splats: Projected) -> list[Tensor]:
    """What travels. The first and any third begin with the splat's centre."""
    return [splats.geometry, splats.colors, *([] if splats.planes is None else [splats.planes])]


def unpacked(like: Projected, packed: Tensor, extent: Extent) -> Projected:
    widths = [table.shape[1] for table in tables_of(like)]
    geometry, colors, *planes = (part.contiguous() for part in packed.split_with_sizes(widths, dim=1))
    radii = like.radii.new_ones(len(packed))  # all that arrive are drawn
    return Projected(
        geometry, colors, radii, planes[0] if planes else None, extent, like.options, like.channels
    )


def render_together(gaussians: Gaussians, camera: Camera, background: Tensor, ranks: Ranks) -> Tensor:
    """[H, W, 3] of the Gaussians of all ranks, on every rank. `camera` is relative to their origin."""
    backend, options = backend_for(gaussians.device), Options.of(gaussians, gaussians.sh_degree)
    splats, rows = (
        backend.project(Columns.of(gaussians), pack_view(camera).to(gaussians.device), options),
        camera.height,
    )
    if ranks.size > 1:
        packer = Packer(ranks)
        strip = packer.scatter(
            Projected(*splats, None, Extent(None, len(gaussians), camera.width, rows), options)
        )
        splats, rows = Splats(*strip[:3]), int(np.diff(packer.cuts)[ranks.rank])
    color, alpha, _ = backend.blend(
        splats.geometry, splats.colors, 3, backend.bin(splats, camera.width, max(rows, 1))
    )
    return ranks.pooled(color.addcmul(1 - alpha[..., None], background)[:rows])
