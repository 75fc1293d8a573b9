"""Weighted k-means, for palettes of many thousand entries."""

import math

import torch
from torch import Tensor

ITERATIONS = 8
# The most centres that each point is compared with. A GPU can afford a whole palette.
CPU_WIDTH = 2048
# Distances held at once: what fits a CPU's cache, and 512 MB on a GPU.
CPU_BATCH, GPU_BATCH = 1 << 20, 1 << 27


def kmeans(points: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """At most `count` centres [K, D], all in use, and the label [N] of each of `points` [N, D].

    They lower the sum of squared distances times `weights` [N], which must be positive.
    """
    generator = torch.Generator(points.device).manual_seed(0)
    if points.device.type != "cpu" or count <= CPU_WIDTH:
        return _lloyd(points, weights, count, generator)

    # Split the points into regions, and share the centres among those by how much error each holds.
    centers, regions = _lloyd(points, weights, math.ceil(4 * count / CPU_WIDTH), generator)
    errors = (weights * (points - centers[regions]).square().sum(dim=1)).sqrt()
    shares = errors.new_zeros(len(centers)).index_add_(0, regions, errors).double()
    counts = 1 + ((count - len(centers)) * shares / shares.sum().clamp_min(1e-30)).long()
    parts: list[Tensor] = []
    labels = torch.empty_like(regions)
    for region, its_count in enumerate(counts.tolist()):
        rows = (regions == region).nonzero()[:, 0]
        part, its_labels = _lloyd(points[rows], weights[rows], its_count, generator)
        labels[rows] = its_labels + sum(map(len, parts))
        parts.append(part)
    return torch.cat(parts), labels


def _lloyd(points: Tensor, weights: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    # Draw the first centres from the heavy points, without replacement, by an exponential race.
    times = torch.empty_like(weights).exponential_(generator=generator) / weights
    centers = points[times.topk(min(count, len(points)), largest=False).indices]
    weighted = points * weights[:, None]
    for iteration in range(ITERATIONS):
        labels = nearest(points, centers)
        totals = weights.new_zeros(len(centers)).index_add_(0, labels, weights)
        used = totals > 0
        centers = torch.zeros_like(centers).index_add_(0, labels, weighted) / totals.where(used, 1)[:, None]
        if iteration < ITERATIONS - 1:  # move the idle centres to the points that are served worst
            errors = weights * (points - centers[labels]).square().sum(dim=1)
            worst = errors.topk(len(centers)).indices
            centers = centers.where(used[:, None], points[worst[(~used).cumsum(dim=0) - 1]])
    return centers[used], (used.cumsum(dim=0) - 1)[labels]


def nearest(points: Tensor, centers: Tensor) -> Tensor:
    """[N] the centre nearest to each point."""
    # |p - c|^2 = |p|^2 - 2 (p . c - |c|^2 / 2), and the bracket is one product if p gains a 1.
    right = torch.cat([centers, -centers.square().sum(dim=1, keepdim=True) / 2], dim=1).T.contiguous()
    left = torch.nn.functional.pad(points, (0, 1), value=1)
    if points.device.type == "cpu":  # NumPy's argmax uses vector instructions, and torch's does not
        batches = left.split(max(1, CPU_BATCH // len(centers)))
        return torch.cat([torch.from_numpy((batch @ right).numpy().argmax(axis=1)) for batch in batches])
    return torch.cat([(batch @ right).argmax(dim=1) for batch in left.split(GPU_BATCH // len(centers))])
