"""Launches the solver's kernels."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Grid, Kernel, Launcher, blocks_for
from mottle.gpu.memory import free_bytes
from mottle.gpu.source import Source
from mottle.poses.backend import BORDER, DIRECTIONS, LEVELS, MAX_CURVATURE_RATIO, SUPPORT_REACH
from mottle.poses.threads import Item, Result

THREADS = 128
SIFT = Source.of(
    "poses/cuda/sift.cu",
    kThreads=THREADS,
    kBorder=BORDER,
    kDirections=DIRECTIONS,
    kMaxCurvatureRatio=MAX_CURVATURE_RATIO,
)
MATCHING = Source.of("poses/cuda/matching.cu", kThreads=THREADS, kReach=SUPPORT_REACH)
PRODUCTS = Source.of("poses/cuda/products.cu")
_PIXELS_PER_EXTREMUM = 64  # room that is tried first; noise has one in about 150
# One picture at a time, the GPU would wait for its launches.
_BATCH_PIXELS, _MOST_PICTURES = 12_000_000, 64
_BYTES_PER_PIXEL = 400  # about twice what a pyramid and its temporaries take


class CudaKernels:
    """See `SolverKernels` for what each method computes."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self.device = launcher, launcher.device

    def batch_size(self, pixels: int) -> int:
        room = min(_BATCH_PIXELS, free_bytes(self.device) // _BYTES_PER_PIXEL)
        return max(1, min(room // pixels, _MOST_PICTURES))

    def _launch(self, source: Source, name: str, grid: Grid, *arguments: Any) -> None:
        assert all(each.is_contiguous() for each in arguments if isinstance(each, Tensor)), name
        self._launcher.launch(Kernel(source, name, THREADS), grid, *arguments)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)

    def blur(self, source: Tensor, taps: Tensor, out: Tensor) -> None:
        pictures, height, width = source.shape
        grid, across = (blocks_for(width, THREADS), height, pictures), torch.empty_like(source)
        self._launch(SIFT, "blur", grid, source, width, height, 0, taps, len(taps) // 2, across)
        self._launch(SIFT, "blur", grid, across, width, height, 1, taps, len(taps) // 2, out)

    def extrema(self, levels: Tensor, least: Tensor) -> Tensor:
        _, pictures, height, width = levels.shape
        grid = blocks_for(width - 2 * BORDER, THREADS), height - 2 * BORDER, pictures * (LEVELS - 3)
        capacity = pictures * width * height // _PIXELS_PER_EXTREMUM + 1
        while True:
            found, counter = levels.new_empty(capacity, 5), levels.new_zeros(1, dtype=torch.int32)
            self._launch(
                SIFT, "extrema", grid, levels, width, height, pictures, least, capacity, counter, found
            )
            if (count := int(counter)) <= capacity:
                return found[:count]
            capacity = count

    def directions(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        out = points.new_empty(len(points), DIRECTIONS)
        self._launch(SIFT, "directions", len(points), pyramid, planes, points, out)
        return out

    def describe(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        out = points.new_empty(len(points), 128)
        self._launch(SIFT, "describe", len(points), pyramid, planes, points, out)
        return out

    def nearest(self, descriptors: Tensor, spans: Tensor, total: int, ratio: float) -> Tensor:
        out = descriptors.new_empty(total, dtype=torch.int32)
        grid = 2 * len(spans), blocks_for(int(spans[..., 1].max()), THREADS), 1
        self._launch(
            MATCHING, "nearest", grid, descriptors, spans.to(self.device), round(1024 * ratio**2), out
        )
        return out

    def support(self, moves: Tensor, starts: Tensor) -> Tensor:
        out = moves.new_empty(len(moves), dtype=torch.int32)
        self._launch(MATCHING, "support", len(starts) - 1, moves, starts, out)
        return out

    def fundamentals(self, rays: Tensor, starts: Tensor, limits: Tensor, samples: int, seed: int) -> Tensor:
        out = rays.new_empty(len(limits), 10)
        self._launch(MATCHING, "fundamentals", len(limits), rays, starts, limits, samples, seed, out)
        return out

    def sum_products(self, blocks: Tensor, first: Tensor, second: Tensor, starts: Tensor) -> Tensor:
        _, rows, columns = blocks.shape
        out = blocks.new_empty(len(starts) - 1, rows, rows)
        self._launch(PRODUCTS, "sum_products", len(out), blocks, rows, columns, first, second, starts, out)
        return out
