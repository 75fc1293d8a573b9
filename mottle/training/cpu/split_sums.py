"""Adds one view to the SPLIT_SUMS of training/optim/state.py, from what the backward blend has summed already.

With A the inverse of a splat's covariance, z = A (pixel - centre) and q = alpha dL/dalpha, the splitting matrix
in the image is the sum of q (z z^T - A). That is 2 dL/dcovariance - A dL/dlog(opacity), so no pixel is visited
again. The footprint's `spread` carries it to the Gaussian's own axes.
"""

import numpy as np

from mottle.jit import kernel
from mottle.rasterizer.cpu.blend import WEIGHT
from mottle.rasterizer.cpu.lanes import WIDTH, bits, sqrt, where
from mottle.rasterizer.cpu.maths import dot, mix
from mottle.rasterizer.cpu.memory import load_rows, store_rows
from mottle.rasterizer.cpu.motion import Moving
from mottle.rasterizer.cpu.project import ROWS_PER_JOB, only
from mottle.rasterizer.cpu.projection import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    Table,
    footprint_of,
    read_body,
    read_lens,
)
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run


def add_split_sums(
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    sums: np.ndarray,
    split_sums: np.ndarray,
    dilation: float,
) -> None:
    """`sums` are `blend_grad`'s. Call it before the update moves the Gaussians."""
    run(_add, job_count(len(sums), ROWS_PER_JOB), table, moving, view, sums, split_sums, dilation)


@kernel
def _add(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    sums: np.ndarray,
    split_sums: np.ndarray,
    dilation: float,
) -> None:
    lens, encoded = read_lens(view), np.bool_(True)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(sums))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            summed = load_rows(sums, first, count, WIDTH)
            shown = summed[WEIGHT] > 0.0
            if not bits(shown):
                continue
            footprint = footprint_of(read_body(table, moving, first, count, encoded), lens, view, dilation)
            x, y = footprint.x.spread, footprint.y.spread
            x_grad, y_grad, xx_grad, xy_grad, yy_grad, log_opacity_grad = summed[:6]

            by_conic = log_opacity_grad / (footprint.area2 + footprint.added)
            xx = 2.0 * xx_grad - by_conic * (dot(y, y) + footprint.dilation)
            yy = 2.0 * yy_grad - by_conic * (dot(x, x) + footprint.dilation)
            xy = xy_grad + by_conic * dot(x, y)
            a, b = mix(xx, x, xy, y), mix(xy, x, yy, y)
            top, middle = only(shown, mix(x[0], a, y[0], b)), only(shown, mix(x[1], a, y[1], b))
            corner = where(shown, x[2] * a[2] + y[2] * b[2], 0.0)
            across, down = x_grad * view[IMAGE_WIDTH], y_grad * view[IMAGE_HEIGHT]

            old = load_rows(split_sums, first, count, 8)
            slope = old[0] + 0.5 * sqrt(across * across + down * down)
            upper = old[1] + top[0], old[2] + top[1], old[3] + top[2]
            lower = old[4] + middle[1], old[5] + middle[2], old[6] + corner
            store_rows(split_sums, first, count, (slope,) + upper + lower + (old[7],))  # noqa: RUF005
