"""The twins of cuda/matching.cu."""

import math

import numpy as np

from mottle.jit import inline, kernel
from mottle.poses.backend import SUPPORT_REACH

Array = np.ndarray
FAR = 1 << 30  # the squared distance to no descriptor at all
_RUN = 64  # distances whose least is found at once


@kernel
def two_nearest(
    dots: Array, start: int, squares: Array, others: Array, line: Array, ours: Array, theirs: Array
) -> None:
    """Takes in the products `dots` of our descriptors from `start` on with all of theirs.

    `ours` and `theirs` [3, count] hold the least squared distance so far, the next one, and whose the least is.
    """
    bests, rivals, winners = theirs[0], theirs[1], theirs[2]
    for row in range(start, start + len(dots)):
        products, square, index = dots[row - start], squares[row], np.int32(row)
        for column in range(len(line)):
            line[column] = square + others[column] - 2 * np.int32(products[column])
        for column in range(len(line)):
            distance, best = line[column], bests[column]
            rivals[column] = min(rivals[column], max(distance, best))
            winners[column] += (index - winners[column]) * (distance < best)
            bests[column] = min(distance, best)
        best, rival, winner = FAR, FAR, -1
        for first in range(0, len(line), _RUN):
            run, least = line[first : first + _RUN], np.int32(FAR)
            for column in range(len(run)):
                least = min(least, run[column])
            for column in range(len(run) if least < rival else 0):
                rival = min(rival, max(run[column], best))
                if run[column] < best:
                    best, winner = run[column], first + column
        ours[0, row], ours[1, row], ours[2, row] = best, rival, winner


@kernel
def support(moves: Array, out: Array) -> None:
    """For one pair, whose `moves` are [6, M]."""
    ax, ay, bx, by, cosines, sines = moves[0], moves[1], moves[2], moves[3], moves[4], moves[5]
    far, near, four = np.float32(SUPPORT_REACH**2), np.float32(SUPPORT_REACH**2 / 2500), np.float32(4)
    for row in range(len(out)):
        c, s, count = cosines[row], sines[row], 0
        zoom = c * c + s * s
        for other in range(len(out)):
            x, y = ax[other] - ax[row], ay[other] - ay[row]
            miss_x, miss_y = bx[other] - bx[row] - (c * x - s * y), by[other] - by[row] - (s * x + c * y)
            gap, turn_x, turn_y = x * x + y * y, cosines[other] - c, sines[other] - s
            beside = (gap < far) & (gap > near) & (four * (miss_x * miss_x + miss_y * miss_y) < zoom * gap)
            count += beside & (four * (turn_x * turn_x + turn_y * turn_y) < zoom)
        out[row] = count


@kernel
def fundamental(
    rays: Array, limit: float, samples: int, seed: int, room: Array, f: Array, out: Array
) -> None:
    """For one pair, whose `rays` are [6, M]. `room` is [11, 9], `f` is [9], and `out` [10] starts as zeros."""
    rows, basis, roots, count = room[:7], room[7:9], room[10], rays.shape[1]
    for sample in range(samples if count >= 7 else 0):
        for r in range(7):
            match = 7 * (_scrambled(_scrambled(seed) + 7 * sample + r) % ((count - r + 6) // 7)) + r
            for c in range(9):
                rows[r, c] = rays[3 + c // 3, match] * rays[c % 3, match]
        _null_space(rows, room[9], basis)
        for k in range(_singular_weights(basis[0], basis[1], roots)):
            for i in range(9):
                f[i] = basis[0, i] + roots[k] * basis[1, i]
            inliers = _count_inliers(f, rays, np.float32(limit * limit))
            if inliers > out[9]:
                out[9] = inliers
                for i in range(9):
                    out[i] = f[i]


@inline
def _scrambled(x: int) -> int:
    x &= 0xFFFFFFFF
    x = (x ^ x >> 16) * 0x45D9F3B & 0xFFFFFFFF
    x = (x ^ x >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return x ^ x >> 16


@inline
def _null_space(rows: Array, row_of: Array, basis: Array) -> None:
    row_of[:] = -1  # for each column, the row whose pivot it is
    for r in range(7):
        pivot = -1
        for c in range(9):
            if row_of[c] < 0 and (pivot < 0 or abs(rows[r, c]) > abs(rows[r, pivot])):
                pivot = c
        row_of[pivot], scale = r, 1 / rows[r, pivot]
        for c in range(9):
            rows[r, c] *= scale
        for other in range(7):
            factor = 0 if other == r else rows[other, pivot]
            for c in range(9):
                rows[other, c] -= factor * rows[r, c]
    k = 0
    for unused in range(9):
        if row_of[unused] < 0:
            for c in range(9):
                basis[k, c] = 1.0 * (c == unused) if row_of[c] < 0 else -rows[int(row_of[c]), unused]
            k += 1


@inline
def _determinant(a: Array, b: Array, x: float) -> float:
    total = 0.0
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        minor = (a[3 + j] + x * b[3 + j]) * (a[6 + k] + x * b[6 + k])
        total += (a[i] + x * b[i]) * (minor - (a[3 + k] + x * b[3 + k]) * (a[6 + j] + x * b[6 + j]))
    return total


@inline
def _singular_weights(a: Array, b: Array, roots: Array) -> int:
    at0, above, below = _determinant(a, b, 0.0), _determinant(a, b, 1.0), _determinant(a, b, -1.0)
    cubic = _determinant(b, b, 0.0)
    c2, c1, c0 = ((above + below) / 2 - at0) / cubic, (above - below) / 2 / cubic - 1, at0 / cubic
    q, r = (c2 * c2 - 3 * c1) / 9, (2 * c2**3 - 9 * c2 * c1 + 27 * c0) / 54
    if r * r < q**3:
        angle = math.acos(min(max(r / math.sqrt(q**3), -1), 1))
        for k in range(3):
            roots[k] = -2 * math.sqrt(q) * math.cos((angle + math.tau * k) / 3) - c2 / 3
        return 3
    u = -math.copysign((abs(r) + math.sqrt(r * r - q**3)) ** (1 / 3), r)
    roots[0] = u + q / u - c2 / 3
    return 1


@inline
def _count_inliers(f: Array, rays: Array, limit_squared: np.float32) -> int:
    ax, ay, az, bx, by, bz = rays[0], rays[1], rays[2], rays[3], rays[4], rays[5]
    inliers = 0
    for m in range(len(ax)):
        x = f[0] * ax[m] + f[1] * ay[m] + f[2] * az[m]
        y = f[3] * ax[m] + f[4] * ay[m] + f[5] * az[m]
        z = f[6] * ax[m] + f[7] * ay[m] + f[8] * az[m]
        u = f[0] * bx[m] + f[3] * by[m] + f[6] * bz[m]
        v = f[1] * bx[m] + f[4] * by[m] + f[7] * bz[m]
        w = f[2] * bx[m] + f[5] * by[m] + f[8] * bz[m]
        error = x * bx[m] + y * by[m] + z * bz[m]
        inliers += error * error < limit_squared * (x * x + y * y + z * z + u * u + v * v + w * w)
    return inliers
