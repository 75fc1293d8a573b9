"""Finds each point's nearest centre, which is nearly all of the work of k-means.

|p - c|^2 = |p|^2 - 2 (p . c - |c|^2 / 2), so the nearest centre has the largest bracket.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.gpu.launcher import Kernel, Launcher
from mottle.gpu.source import Source

_THREADS, _POINTS_PER_THREAD = 128, 2
_CPU_SCORES = 1 << 18  # held at once, which fits a core's cache


class Span(NamedTuple):
    """Consecutive points, and the consecutive centres among which they choose."""

    first: int
    end: int
    first_center: int
    end_center: int


def nearest_kernel(dimensions: int) -> Kernel:
    settings = {"kDimensions": dimensions, "kThreads": _THREADS, "kPoints": _POINTS_PER_THREAD}
    return Kernel(Source.of("formats/nearest.cu", **settings), "nearest", _THREADS)


def nearest(points: Tensor, centers: Tensor, spans: list[Span], launcher: Launcher | None = None) -> Tensor:
    """[N] the row of `centers` [K, D] for each of `points` [N, D], all of which the `spans` cover."""
    labels = torch.empty(len(points), dtype=torch.int64, device=points.device)
    biases = centers.square().sum(dim=1) / -2
    if launcher is None and points.is_cuda:
        from mottle.gpu.driver import launcher_for

        launcher = launcher_for(points.device)
    if launcher is not None:
        size, dimensions = _THREADS * _POINTS_PER_THREAD, points.shape[1]
        table = np.array(spans, np.int32)
        counts = -((table[:, 0] - table[:, 1]) // size)
        blocks = table.repeat(counts, axis=0)
        blocks[:, 0] += size * (np.arange(len(blocks)) - (counts.cumsum() - counts).repeat(counts))
        rows = pad(torch.cat([centers, biases[:, None]], dim=1), (0, -(dimensions + 1) % 4)).float()
        arguments = points.float().contiguous(), rows, torch.from_numpy(blocks).to(points.device), labels
        launcher.launch(nearest_kernel(dimensions), len(blocks), *arguments)
        return labels
    room = points.new_empty(max(_CPU_SCORES, len(centers)))
    for first, end, low, high in spans:
        right, size = centers[low:high].T.contiguous(), len(room) // (high - low)
        for start in range(first, end, size):
            rows = points[start : min(start + size, end)]
            scores = room[: len(rows) * (high - low)].view(len(rows), -1)
            torch.addmm(biases[low:high], rows, right, out=scores)
            # NumPy's argmax uses vector instructions, and torch's does not.
            labels.numpy()[start : start + len(rows)] = low + scores.numpy().argmax(axis=1)
    return labels
