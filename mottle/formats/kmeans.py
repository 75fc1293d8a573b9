"""Weighted k-means, for palettes of many thousand entries.

Many centres are shared among regions, and a point is compared with those of its own region only. A GPU ends with
iterations in which every point is compared with every centre.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.nearest import Span, nearest

ITERATIONS = 8
WHOLE_ITERATIONS = {"cpu": 0, "cuda": 2}
WIDTH = 2048  # the most centres that need no regions
_SAMPLES_PER_REGION = 256


class _Points(NamedTuple):
    values: Tensor  # [N, D]
    weights: Tensor  # [N]

    def only(self, rows: Tensor) -> "_Points":
        return _Points(self.values.index_select(0, rows), self.weights.index_select(0, rows))

    def errors(self, centers: Tensor, labels: Tensor) -> Tensor:
        return self.weights * centers.index_select(0, labels).sub_(self.values).square_().sum(dim=1)


def kmeans(points: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` centres [K, D], all in use, and the label [N] of each of `points` [N, D].

    They lower the sum of squared distances times `weights` [N], which must be positive.
    """
    # The first centres are drawn from the heavy points, without replacement, by an exponential race.
    generator = torch.Generator(points.device).manual_seed(0)
    order = (torch.empty_like(weights).exponential_(generator=generator) / weights).argsort()
    given, count = _Points(points, weights), min(count, len(points))
    spans = [Span(0, len(points), 0, count)]
    if count > WIDTH:
        order, spans = _in_regions(given, order, count)
    ordered = given.only(order)
    first = torch.cat([ordered.values[each.first :][: each.end_center - each.first_center] for each in spans])
    centers, labels = _lloyd(ordered, first, spans, ITERATIONS)
    if len(spans) > 1 and (iterations := WHOLE_ITERATIONS.get(points.device.type)):
        centers, labels = _lloyd(ordered, centers, [Span(0, len(points), 0, len(centers))], iterations)
    used = labels.bincount(minlength=len(centers)) > 0
    return centers[used], torch.empty_like(labels).index_copy_(0, order, (used.cumsum(dim=0) - 1)[labels])


def _in_regions(points: _Points, order: Tensor, count: int) -> tuple[Tensor, list[Span]]:
    """`order` grouped by region, and each region's share of `count` centres, which follows the error that it holds."""
    regions = math.ceil(4 * count / WIDTH)
    sample = points.values[order[: _SAMPLES_PER_REGION * regions]]  # drawn by weight, so they now weigh alike
    centers, _ = _lloyd(
        _Points(sample, torch.ones_like(sample[:, 0])),
        sample[:regions],
        [Span(0, len(sample), 0, regions)],
        ITERATIONS,
    )
    labels = nearest(points.values, centers, [Span(0, len(order), 0, regions)])
    shares = labels.bincount(points.errors(centers, labels).sqrt().double(), regions).cpu()
    sizes = labels.bincount(minlength=regions).cpu()
    counts = (1 + (count - regions) * shares / shares.sum().clamp_min(1e-30)).long().minimum(sizes)
    bounds = (pairwise(accumulate(each[sizes > 0].tolist(), initial=0)) for each in (sizes, counts))
    spans = [Span(*rows, *its_centers) for rows, its_centers in zip(*bounds, strict=True)]
    return order[labels[order].argsort(stable=True)], spans


def _lloyd(points: _Points, centers: Tensor, spans: list[Span], iterations: int) -> tuple[Tensor, Tensor]:
    weighted = points.values * points.weights[:, None]
    for iteration in range(iterations):
        labels = nearest(points.values, centers, spans)
        totals = weighted.new_zeros(len(centers)).index_add_(0, labels, points.weights)[:, None]
        sums = torch.zeros_like(centers).index_add_(0, labels, weighted)
        centers = (sums / totals).where(totals > 0, centers)
        if iteration < iterations - 1 and len(idle := (totals[:, 0] == 0).nonzero()[:, 0]):
            centers[idle] = points.values[_worst_served(points.errors(centers, labels), idle, spans)]
    return centers, labels


def _worst_served(errors: Tensor, idle: Tensor, spans: list[Span]) -> Tensor:
    """For each of the `idle` centres, another one of the points of its span that have the largest `errors`."""
    firsts, ends, first_centers, _ = torch.tensor(spans, device=idle.device).T.contiguous()
    homes = torch.bucketize(idle, first_centers, right=True) - 1
    ranks = torch.arange(len(idle), device=idle.device) - torch.bucketize(first_centers, idle)[homes]
    # The bits of a positive float rise with it.
    keys = (torch.repeat_interleave(ends - firsts, output_size=len(errors)) << 32) - errors.float().view(
        torch.int32
    )
    return keys.argsort()[firsts[homes] + ranks]
