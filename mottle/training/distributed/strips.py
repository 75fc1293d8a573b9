"""Each rank draws a strip of the picture, from the splats of all ranks that reach it.

all-gather    per tile row, how many splats begin and end there, and their work
all-to-all    splats to the strips that they reach
all-to-all    the rows beside each cut, which SSIM's window spans
all-to-all    gradients back to the splats' owners
all-gather    the loss

This is the definition, and what CPUs run. cuda_step.py trains on GPUs.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.metrics.images import WINDOW_RADIUS
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.stages import GEOMETRY, Splats
from mottle.training.distributed.ranks import Ranks
from mottle.training.parts import SUMS, Parts
from mottle.training.staged import backdrop_for
from mottle.training.step import Problem, RowSource

HALO = 2 * WINDOW_RADIUS  # a pixel's gradient depends on SSIM in its window, and each of those on its own
TILE_WORK = 40  # a tile's loss costs about as much as this many splats in it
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
        self.bytes += 4 * (2 * len(SUMS) * splats + 3 * width * int(rows.sum() - rows.trace()))
        self.imbalance += float(division.work.max() / division.work.mean())


def spans_of(splats: Splats, height: int) -> Tensor:
    """[2, N] the first and last tile row that each splat may reach. Both lie past the end if it is not drawn."""
    y, half_height = (
        splats.geometry[:, _Y],
        splats.geometry[:, _REACH].sqrt() / splats.geometry[:, _V_DY] + 0.5,
    )
    spans = torch.stack([y - half_height, y + half_height]).clamp_(0, height - 1) // TILE
    return spans.where(splats.radii > 0, -(-height // TILE)).long()


def tally_of(splats: Splats, spans: Tensor, width: int, height: int) -> Tensor:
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


class StripCanvas:
    """A `Canvas` of staged.py."""

    def __init__(self, problem: Problem, parts: Parts, ranks: Ranks) -> None:
        assert isinstance(problem.photos, RowSource)
        self._problem, self._photos, self._parts, self._ranks = problem, problem.photos, parts, ranks
        self.traffic = Traffic()

    def score(self, splats: Splats, step: int) -> tuple[float, Tensor]:
        parts, ranks, view = self._parts, self._ranks, int(self._problem.plan["view"][step])
        width, height = self._problem.cameras[view].width, self._problem.cameras[view].height
        division, sent, arrived = self._deal(splats, width, height)
        top, bottom = division.cuts[ranks.rank : ranks.rank + 2].tolist()
        loss, sums = arrived.geometry.new_zeros(()), arrived.geometry.new_empty(0, len(SUMS))
        if top == bottom:
            self._with_halo(loss.new_empty(0, width, 3), division.cuts)
        else:
            first, end = max(top - HALO, 0), min(bottom + HALO, height)
            photo = self._photos.rows(view, first, end)
            behind, change = backdrop_for(self._problem, step, photo)
            drawing = parts.draw(arrived, width, bottom - top, behind)
            image = self._with_halo(drawing.image, division.cuts)
            loss, image_grad = parts.compare(image, photo, change)
            loss = loss * (len(image) / height)
            if top > 0:  # what the strip above counts too, with the same errors at its edges
                seam = min(top + HALO, height) - first
                loss -= parts.compare(image[:seam], photo.rows(0, seam), change)[0] * (seam / height)
            sums = parts.draw_grad(drawing, image_grad[top - first : bottom - first] * (len(image) / height))
        returned = ranks.exchanged(
            sums, division.counts[:, ranks.rank].tolist(), division.counts[ranks.rank].tolist()
        )
        own_sums = sums.new_zeros(len(splats.radii), len(SUMS)).index_add_(0, sent, returned)
        self.traffic.add(division, width)
        return float(ranks.gathered(loss).sum()), own_sums

    def picture(self, splats: Splats, width: int, height: int, behind: np.ndarray) -> Tensor:
        """[H, W, 3] of every rank's splats, on every rank."""
        ranks, (division, _, arrived) = self._ranks, self._deal(splats, width, height)
        heights = np.diff(division.cuts).tolist()
        strip = arrived.geometry.new_empty(0, width, 3)
        if heights[ranks.rank]:
            strip = self._parts.draw(arrived, width, heights[ranks.rank], behind).image
        return ranks.pooled(strip)

    def _deal(self, splats: Splats, width: int, height: int) -> tuple[Division, Tensor, Splats]:
        """The division, the rows that this rank sent, and the splats of its strip, measured from the strip's top."""
        ranks, spans = self._ranks, spans_of(splats, height)
        division = divide(ranks.gathered(tally_of(splats, spans, width, height)).cpu().numpy(), width, height)
        cuts = torch.from_numpy(-(-division.cuts // TILE)).to(spans.device, non_blocking=True)[:, None]
        reached = (spans[0] < cuts[1:]) & (spans[1] >= cuts[:-1]) & (cuts[1:] > cuts[:-1])
        sending, coming = division.counts[ranks.rank].tolist(), division.counts[:, ranks.rank].tolist()
        sent = reached.nonzero_static(size=sum(sending))[:, 1]
        packed = ranks.exchanged(
            torch.cat([splats.geometry[sent], splats.colors[sent]], dim=1), sending, coming
        )
        geometry, colors = (part.contiguous() for part in packed.split(len(GEOMETRY), dim=1))
        geometry[:, _Y] -= int(division.cuts[ranks.rank])
        return division, sent, Splats(geometry, colors, splats.radii.new_ones(len(packed)))

    def _with_halo(self, strip: Tensor, cuts: np.ndarray) -> Tensor:
        rank, counts = self._ranks.rank, halo_counts(cuts)
        starts, ends = (each[rank] - cuts[rank] for each in halo_spans(cuts))
        rows = torch.cat([strip[start:end] for start, end in zip(starts, ends, strict=True)])
        return self._ranks.exchanged(rows, counts[rank].tolist(), counts[:, rank].tolist())
