"""Runs the twins of the solver's kernels, on all cores."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from mottle.poses.backend import DIRECTIONS
from mottle.poses.cpu import matching, products, sift
from mottle.poses.threads import Item, Result, in_threads

_ROWS = 256  # descriptors whose products are held at a time, so that they stay in the cache
_POINTS = 256  # likewise, keypoints whose gradients are
_TERMS_PER_THREAD = 50_000


class CpuKernels:
    """See `SolverKernels` for what each method computes."""

    device = torch.device("cpu")

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return in_threads(function, items, torch.get_num_threads())

    def _for_each_span(self, function: Callable[[int, int, int], None], starts: Tensor) -> None:
        spans = enumerate(pairwise(starts.tolist()))
        deque(self.each(lambda span: function(span[0], *span[1]), spans), 0)

    def batch_size(self, pixels: int) -> int:
        return 1

    def blur(self, source: Tensor, taps: Tensor, out: Tensor) -> None:
        line = np.empty(source.shape[2] + len(taps), np.float32)
        for picture, blurred in zip(source.numpy(), out.numpy(), strict=True):
            sift.blur(picture, taps.numpy(), line, blurred)

    def extrema(self, levels: Tensor, least: Tensor) -> Tensor:
        parts, flags = [], np.empty(levels.shape[3], np.uint8)
        for picture, own in enumerate(levels.unbind(1)):
            differences, found = np.diff(own.numpy(), axis=0), torch.empty(own[0].numel() // 64 + 1, 4)
            while (count := sift.extrema(differences, float(least), flags, found.numpy())) > len(found):
                found = torch.empty(count, 4)
            parts.append(torch.nn.functional.pad(found[:count], (0, 1), value=picture))
        return torch.cat(parts)

    def directions(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        out = torch.zeros(len(points), DIRECTIONS)
        for rows, lengths, turns in _gradients(pyramid, planes, points, side=12, window=2):
            sift.directions(lengths.flatten(1).numpy(), turns.flatten(1).numpy(), out[rows].numpy())
        return out

    def describe(self, pyramid: Tensor, planes: Tensor, points: Tensor) -> Tensor:
        out = torch.zeros(len(points), 6, 6, 8)
        for rows, lengths, turns in _gradients(pyramid, planes, points, side=20, window=8):
            sift.describe(lengths.numpy(), turns.numpy(), out[rows].numpy())
        return out[:, 1:5, 1:5].flatten(1)

    def nearest(self, descriptors: Tensor, spans: Tensor, total: int, ratio: float) -> Tensor:
        out = torch.empty(total, dtype=torch.int32)

        def match(sides: list[list[int]]) -> None:
            # Sums of products of bytes stay below 2^24, so float32 holds them exactly.
            ours, theirs = (descriptors[first : first + count].float() for first, count, _ in sides)
            squares = [side.square().sum(1).int().numpy() for side in (ours, theirs)]
            found = [np.full((3, count), matching.FAR, np.int32) for _, count, _ in sides]
            line, dots = np.empty(len(theirs), np.int32), torch.empty(_ROWS, len(theirs))
            for start in range(0, len(ours), _ROWS):
                rows = ours[start : start + _ROWS]
                products = torch.mm(rows, theirs.T, out=dots[: len(rows)]).numpy()
                matching.two_nearest(products, start, *squares, line, *found)
            for (_, count, place), (best, rival, winner) in zip(sides, found, strict=True):
                distinct = 1024.0 * best < float(round(1024 * ratio**2)) * rival
                out.numpy()[place : place + count] = np.where(distinct, winner, -1)

        deque(self.each(match, spans.tolist()), 0)
        return out

    def support(self, moves: Tensor, starts: Tensor) -> Tensor:
        out = torch.empty(len(moves), dtype=torch.int32)

        def count(_: int, start: int, end: int) -> None:
            matching.support(moves.numpy()[start:end].T.copy(), out.numpy()[start:end])

        self._for_each_span(count, starts)
        return out

    def fundamentals(self, rays: Tensor, starts: Tensor, limits: Tensor, samples: int, seed: int) -> Tensor:
        out = torch.zeros(len(limits), 10)

        def fit(pair: int, start: int, end: int) -> None:
            room = np.empty((11, 9)), np.empty(9, np.float32)
            own = rays.numpy()[start:end].T.copy()
            matching.fundamental(own, float(limits[pair]), samples, seed, *room, out.numpy()[pair])

        self._for_each_span(fit, starts)
        return out

    def sum_products(self, blocks: Tensor, first: Tensor, second: Tensor, starts: Tensor) -> Tensor:
        out = blocks.new_zeros(len(starts) - 1, blocks.shape[1], blocks.shape[1])

        def add(_: int, start: int, end: int) -> None:
            spans = starts.numpy()[start : end + 1]
            products.sum_products(
                blocks.numpy(), first.numpy(), second.numpy(), spans, out.numpy()[start:end]
            )

        parts = min(torch.get_num_threads(), len(first) // _TERMS_PER_THREAD)
        if parts < 2:
            add(0, 0, len(out))
        else:
            cuts = torch.searchsorted(starts, torch.arange(parts) * len(first) // parts)
            self._for_each_span(add, torch.cat([cuts, torch.tensor([len(out)])]))
        return out


def _gradients(
    pyramid: Tensor, planes: Tensor, points: Tensor, *, side: int, window: float
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For some points at a time, their gradients' lengths under a Gaussian window, and their angles in turns."""
    bell = torch.exp(-((torch.arange(side) - (side - 1) / 2) ** 2) / (2 * window**2))
    patch = np.empty((side + 1, side + 1), np.float32)
    for start in range(0, len(points), _POINTS):
        rows = slice(start, start + _POINTS)
        across, down = both = torch.empty(2, len(points[rows]), side, side)
        sift.gradients(pyramid.numpy(), planes[rows].numpy(), points[rows].numpy(), patch, both.numpy())
        yield rows, torch.hypot(across, down) * (bell * bell[:, None]), torch.atan2(down, across) / math.tau
