"""The two steps of `plas` on a CPU, where PyTorch spends its time on temporaries."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from mottle.jit import inline, kernel

Four = tuple[Any, Any, Any, Any]
_AHEAD = (
    6  # groups. Under a wide blur their cells lie far apart, and most of the time goes to waiting for memory
)


@kernel
def blur(grid: np.ndarray, radius: int, first: int, end: int, sums: np.ndarray, target: np.ndarray) -> None:
    """Rows `first` to `end` of the box blur of `grid` [H, W * C], into `target` [H, W, C].

    `sums` is room for [2, W * C + C] float64, in which sums of float32 are as good as exact.
    """
    height, width, channels = target.shape
    columns, running = sums[0], sums[1]
    for at in range(len(columns)):
        columns[at] = running[at] = 0.0
    for y in range(first - 2 * radius - 1, end):
        if 0 <= y + radius < height and y + radius >= first - radius:
            entering = grid[y + radius]
            for at in range(len(entering)):
                columns[at] += entering[at]
        if y < first:
            continue
        ahead = running[channels:]
        for at in range(width * channels):
            ahead[at] = running[at] + columns[at]
        rows = min(y + radius + 1, height) - max(y - radius, 0)
        for x in range(width):
            left, right = max(x - radius, 0), min(x + radius + 1, width)
            share, low, high = (
                1 / (rows * (right - left)),
                np.uint64(left * channels),
                np.uint64(right * channels),
            )
            cell = target[y, x]
            for channel in range(np.uint64(channels)):
                cell[channel] = (running[high + channel] - running[low + channel]) * share
        if y >= radius:
            leaving = grid[y - radius]
            for at in range(len(leaving)):
                columns[at] -= leaving[at]


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element of a contiguous array into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        start = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), ir.IntType(8).as_pointer())
        arguments = [address, *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, types.int64), emit


@inline
def _added(sums: Four, factor: float, values: Four) -> Four:
    a, b, c, d = values
    return sums[0] + factor * a, sums[1] + factor * b, sums[2] + factor * c, sums[3] + factor * d


@inline
def _better(one: tuple[float, int], other: tuple[float, int]) -> tuple[float, int]:
    is_better = other[0] > one[0]
    return other[0] if is_better else one[0], other[1] if is_better else one[1]


@inline
def _halves(second: Four, third: Four, fourth: Four, i: int, j: int, k: int, m: int) -> tuple[float, int]:
    """The best match with the members i and j in the first two places, and each place's member in two bits."""
    front = _better((second[j], i + 4 * j), (second[i], j + 4 * i))
    back = _better((third[k] + fourth[m], 16 * k + 64 * m), (third[m] + fourth[k], 16 * m + 64 * k))
    return front[0] + back[0], front[1] + back[1]


@kernel
def trade(cells: np.ndarray, order: np.ndarray, target: np.ndarray, groups: np.ndarray) -> None:
    """Give each of `groups` [G, 4] uint64 the arrangement of `cells` [N, C] and `order` that is nearest to `target`.

    The least squared distance is the largest sum of dot products, from any origin. The first place's target as the
    origin keeps float32 exact enough, and leaves that place without any.
    """
    zero, channels = np.float32(0), cells.shape[1]
    for index, group in enumerate(groups):
        for later in groups[min(index + _AHEAD, len(groups) - 1)]:
            _prefetch(order, later)
            for end in (0, channels - 1):
                _prefetch(cells, np.int64(later) * channels + end)
                _prefetch(target, np.int64(later) * channels + end)
        a, b, c, d = group[0], group[1], group[2], group[3]
        second = third = fourth = zero, zero, zero, zero
        for at in range(np.uint64(channels)):
            origin = target[a, at]
            members = (
                cells[a, at] - origin,
                cells[b, at] - origin,
                cells[c, at] - origin,
                cells[d, at] - origin,
            )
            second = _added(second, target[b, at] - origin, members)
            third = _added(third, target[c, at] - origin, members)
            fourth = _added(fourth, target[d, at] - origin, members)
        best = _better(_halves(second, third, fourth, 0, 1, 2, 3), _halves(second, third, fourth, 2, 3, 0, 1))
        best = _better(best, _halves(second, third, fourth, 0, 2, 1, 3))
        best = _better(best, _halves(second, third, fourth, 1, 3, 0, 2))
        best = _better(best, _halves(second, third, fourth, 0, 3, 1, 2))
        code = _better(best, _halves(second, third, fourth, 1, 2, 0, 3))[1]
        i, j, k, m = group[code & 3], group[code >> 2 & 3], group[code >> 4 & 3], group[code >> 6 & 3]
        order[a], order[b], order[c], order[d] = order[i], order[j], order[k], order[m]
        for at in range(np.uint64(channels)):
            moved = cells[i, at], cells[j, at], cells[k, at], cells[m, at]
            cells[a, at], cells[b, at], cells[c, at], cells[d, at] = moved
