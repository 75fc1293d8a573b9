"""The twins of cuda/sift.cu."""

import math

import numpy as np

from mottle.jit import inline, kernel
from mottle.poses.backend import BORDER, DIRECTIONS, LEVELS, MAX_CURVATURE_RATIO

Array = np.ndarray


@kernel
def blur(source: Array, taps: Array, line: Array, out: Array) -> None:
    """`line` is room for one row and the taps. Inner loops run along rows from zero, so that they vectorise."""
    height, width = source.shape
    radius = len(taps) // 2
    middle = line[radius:]
    for y in range(height):
        line[:] = 0
        for tap in range(len(taps)):
            row, weight = source[min(max(y + tap - radius, 0), height - 1)], taps[tap]
            for x in range(width):
                middle[x] += weight * row[x]
        line[:radius], middle[width:] = middle[0], middle[width - 1]
        result = out[y]
        result[:] = 0
        for tap in range(len(taps)):
            shifted, weight = line[tap:], taps[tap]
            for x in range(width):
                result[x] += weight * shifted[x]


@kernel
def extrema(d: Array, least: float, flags: Array, found: Array) -> int:
    """Of the differences `d`. Returns the count, also beyond what `found` holds. `flags` is room for a row."""
    _, height, width = d.shape
    count, floor = 0, np.float32(0.8 * least)
    for s in range(1, LEVELS - 2):
        for y in range(BORDER, height - BORDER):
            row, left, right = d[s, y, 1:], d[s, y], d[s, y, 2:]
            up, down, finer, coarser = d[s, y - 1, 1:], d[s, y + 1, 1:], d[s - 1, y, 1:], d[s + 1, y, 1:]
            for x in range(width - 2):  # a first sieve without branches
                v = row[x]
                high = (v > left[x]) & (v > right[x]) & (v > up[x]) & (v > down[x]) & (v > finer[x])
                low = (v < left[x]) & (v < right[x]) & (v < up[x]) & (v < down[x]) & (v < finer[x])
                flags[x] = (high & (v > coarser[x]) & (v >= floor)) | (low & (v < coarser[x]) & (v <= -floor))
            for x in range(BORDER, width - BORDER):
                if flags[x - 1] and _is_extremum(d, x, y, s):
                    count += _refine(d, x, y, s, least, found[min(count, len(found) - 1)])
    return count


@inline
def _is_extremum(d: Array, x: int, y: int, s: int) -> bool:
    sign = 1 if d[s, y, x] > 0 else -1
    for i in range(27):
        if i != 13 and sign * d[s + i // 9 - 1, y + i // 3 % 3 - 1, x + i % 3 - 1] >= sign * d[s, y, x]:
            return False
    return True


@inline
def _refine(d: Array, x: int, y: int, s: int, least: float, out: Array) -> int:
    for attempt in range(3):
        value = d[s, y, x]
        gx, xx = (d[s, y, x + 1] - d[s, y, x - 1]) / 2, d[s, y, x + 1] + d[s, y, x - 1] - 2 * value
        gy, yy = (d[s, y + 1, x] - d[s, y - 1, x]) / 2, d[s, y + 1, x] + d[s, y - 1, x] - 2 * value
        gs, ss = (d[s + 1, y, x] - d[s - 1, y, x]) / 2, d[s + 1, y, x] + d[s - 1, y, x] - 2 * value
        xy = (d[s, y + 1, x + 1] - d[s, y - 1, x + 1] - d[s, y + 1, x - 1] + d[s, y - 1, x - 1]) / 4
        xs = (d[s + 1, y, x + 1] - d[s - 1, y, x + 1] - d[s + 1, y, x - 1] + d[s - 1, y, x - 1]) / 4
        ys = (d[s + 1, y + 1, x] - d[s - 1, y + 1, x] - d[s + 1, y - 1, x] + d[s - 1, y - 1, x]) / 4
        a, b, c = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy
        e, f, flat = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
        scale = -1 / (xx * a + xy * b + xs * c)
        dx, dy = scale * (a * gx + b * gy + c * gs), scale * (b * gx + e * gy + f * gs)
        ds = scale * (c * gx + f * gy + flat * gs)
        right, below = int(dx > 0.6) - int(dx < -0.6), int(dy > 0.6) - int(dy < -0.6)
        if (right or below) and attempt < 2:
            x, y = x + right, y + below
            continue
        contrast = abs(value + (gx * dx + gy * dy + gs * ds) / 2)
        is_round = (xx + yy) ** 2 * MAX_CURVATURE_RATIO < flat * (MAX_CURVATURE_RATIO + 1) ** 2
        if is_round and contrast >= least and abs(dx) < 1 and abs(dy) < 1 and abs(ds) < 1:
            out[0], out[1], out[2], out[3] = x + dx, y + dy, s + ds, contrast
            return 1
        break
    return 0


@kernel
def gradients(pyramid: Array, planes: Array, points: Array, patch: Array, out: Array) -> None:
    """`out` [2, K, side, side] gets the gradients across and down. `patch` is room for their corners."""
    side = out.shape[2]
    for k in range(len(points)):
        plane, width, height = pyramid[planes[k, 0] :], planes[k, 1], planes[k, 2]
        step, angle = 0.75 * points[k, 2], points[k, 3]
        along, aside = step * math.cos(angle), step * math.sin(angle)
        for row in range(side + 1):
            for column in range(side + 1):
                u, v = column - side // 2, row - side // 2
                x = min(max(points[k, 0] + along * u - aside * v, 0), width - 1)
                y = min(max(points[k, 1] + aside * u + along * v, 0), height - 1)
                left, top = min(int(x), width - 2), min(int(y), height - 2)
                at = top * width + left
                upper = plane[at] + (x - left) * (plane[at + 1] - plane[at])
                lower = plane[at + width] + (x - left) * (plane[at + width + 1] - plane[at + width])
                patch[row, column] = upper + (y - top) * (lower - upper)
        for row in range(side):
            for column in range(side):
                falling = patch[row + 1, column + 1] - patch[row, column]
                rising = patch[row, column + 1] - patch[row + 1, column]
                out[0, k, row, column], out[1, k, row, column] = falling + rising, falling - rising


@kernel
def directions(lengths: Array, turns: Array, out: Array) -> None:
    """Adds to `out` [K, DIRECTIONS] from `lengths` and `turns` [K, samples]."""
    for k in range(len(out)):
        for i in range(lengths.shape[1]):
            place = (turns[k, i] + 1) * DIRECTIONS
            for near in range(int(place) - 3, int(place) + 5):
                out[k, near % DIRECTIONS] += lengths[k, i] * (1 - (near - place) ** 2 / 16) ** 2


@kernel
def describe(lengths: Array, turns: Array, out: Array) -> None:
    """Adds to `out` [K, 6, 6, 8] from `lengths` and `turns` [K, 20, 20]. The outer cells are to be cut off."""
    for k in range(len(out)):
        for row in range(20):
            for column in range(20):
                place = (turns[k, row, column] + 1) * 8
                low, beyond = int(place), place - int(place)
                down, right = (row % 4 + 0.5) / 4, (column % 4 + 0.5) / 4
                for v in range(2):
                    for u in range(2):
                        share = (
                            lengths[k, row, column] * (down if v else 1 - down) * (right if u else 1 - right)
                        )
                        out[k, row // 4 + v, column // 4 + u, low & 7] += share * (1 - beyond)
                        out[k, row // 4 + v, column // 4 + u, (low + 1) & 7] += share * beyond
