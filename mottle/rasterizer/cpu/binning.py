"""The `bin` stage: sort the drawn splats by depth, then deal them out to the tiles in that order."""

from typing import NamedTuple

import numpy as np

from mottle.jit import kernel
from mottle.rasterizer.cpu.ellipses import DEPTH, GEOMETRY_SIZE, SLACK
from mottle.rasterizer.cpu.lanes import WIDTH, at_least, at_most, floor, sqrt
from mottle.rasterizer.cpu.memory import fetch_add, load_rows, local_integers, prefetch, store_rows
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run, thread_count
from mottle.rasterizer.cpu.workspace import Workspace

TILE = 16  # pixels a side
_ROWS_PER_JOB = 4096
_MIN_RUN = 8192  # splats; shorter runs are not worth another thread
_LOOKAHEAD = 16
_ROW_BITS = 2**32 - 1


class Tiles(NamedTuple):
    """Tiles are numbered row by row. Tile t lists `rows[starts[t] : starts[t + 1]]`."""

    width: int  # of the image
    height: int
    starts: np.ndarray  # [tiles + 1] int64
    rows: np.ndarray  # [pairs] int32
    # `blend` notes here which splats reached which pixels, and `blend_grad` visits only those.
    visits: np.ndarray  # [pairs] int64, from starts[t]: row << 16 | one bit per block of the tile
    visit_counts: np.ndarray  # [tiles] int64


def bin_splats(geometry: np.ndarray, radii: np.ndarray, width: int, height: int, space: Workspace) -> Tiles:
    across, down = job_count(width, TILE), job_count(height, TILE)
    boxes = space.empty("boxes", (len(radii), 4), np.int32)
    keys, drawn = space.empty("keys", radii.shape, np.int64), np.zeros(1, np.int64)
    jobs = job_count(len(radii), _ROWS_PER_JOB)
    run(_find_boxes, jobs, geometry, geometry.view(np.int32), radii, across, down, boxes, keys, drawn)
    keys = keys[: drawn[0]]
    keys.sort()

    # Each job takes one run of the sorted splats, and writes to its own part of every tile's list.
    runs = max(1, min(2 * thread_count(), len(keys) // _MIN_RUN))
    sorted_boxes = space.empty("sorted boxes", (len(keys), 4), np.int32)
    corners = space.zeros("corners", (runs, down + 1, across + 1), np.int64)
    run(_count, runs, keys, boxes, sorted_boxes, corners)
    counts = corners.cumsum(axis=1).cumsum(axis=2)[:, :down, :across].reshape(runs, -1)
    starts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    cursors = starts[:-1] + counts.cumsum(axis=0) - counts
    rows = space.empty("rows", (int(starts[-1]),), np.int32)
    run(_deal, runs, keys, sorted_boxes, across, np.ascontiguousarray(cursors), rows)
    visits = space.empty("visits", rows.shape, np.int64)
    return Tiles(width, height, starts, rows, visits, space.zeros("visit counts", (down * across,), np.int64))


@kernel
def _find_boxes(
    queue: Queue,
    geometry: np.ndarray,
    geometry_bits: np.ndarray,
    radii: np.ndarray,
    across: int,
    down: int,
    boxes: np.ndarray,  # [N, 4] left, top, right, bottom in tiles; the last two are exclusive
    keys: np.ndarray,  # depth << 32 | row of each drawn row; positive floats sort like their bits
    drawn: np.ndarray,  # [1] the number of keys
) -> None:
    found = local_integers(_ROWS_PER_JOB)
    for job in claimed(queue):
        start = job * _ROWS_PER_JOB
        end = min(start + _ROWS_PER_JOB, len(radii))
        for first in range(start, end, WIDTH):
            count = min(end - first, WIDTH)
            x, y, u_dx, u_dy, v_dy, _, _, reach = load_rows(geometry, first, count, GEOMETRY_SIZE)
            half_height = sqrt(reach * SLACK) / v_dy
            half_width = half_height * sqrt(u_dy * u_dy + v_dy * v_dy) / u_dx
            # A tile's pixel centres lie from 0.5 to TILE - 0.5.
            left = at_most(at_least(floor((x - half_width + 0.49) * (1 / TILE)), 0.0), across)
            top = at_most(at_least(floor((y - half_height + 0.49) * (1 / TILE)), 0.0), down)
            right = at_most(at_least(floor((x + half_width - 0.49) * (1 / TILE)) + 1.0, left), across)
            bottom = at_most(at_least(floor((y + half_height - 0.49) * (1 / TILE)) + 1.0, top), down)
            store_rows(boxes, first, count, (left, top, right, bottom))

        count = 0
        for row in range(start, end):
            found[count] = np.int64(geometry_bits[row, DEPTH]) << 32 | row
            count += radii[row] > 0
        place = fetch_add(drawn, count)
        for index in range(count):
            keys[place + index] = found[index]


@kernel
def _count(
    queue: Queue, keys: np.ndarray, boxes: np.ndarray, sorted_boxes: np.ndarray, corners: np.ndarray
) -> None:
    """Mark each box's corners so that a running sum in both directions counts the boxes over every tile."""
    for job in claimed(queue):
        end = (job + 1) * len(keys) // len(corners)
        for rank in range(job * len(keys) // len(corners), end):
            prefetch(boxes, 4 * (keys[min(rank + _LOOKAHEAD, end - 1)] & _ROW_BITS))
            row = keys[rank] & _ROW_BITS
            left, top, right, bottom = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
            sorted_boxes[rank, 0], sorted_boxes[rank, 1] = left, top
            sorted_boxes[rank, 2], sorted_boxes[rank, 3] = right, bottom
            corners[job, top, left] += 1
            corners[job, top, right] -= 1
            corners[job, bottom, left] -= 1
            corners[job, bottom, right] += 1


@kernel
def _deal(
    queue: Queue, keys: np.ndarray, boxes: np.ndarray, across: int, cursors: np.ndarray, rows: np.ndarray
) -> None:
    for job in claimed(queue):
        for rank in range(job * len(keys) // len(cursors), (job + 1) * len(keys) // len(cursors)):
            row, wide = keys[rank] & _ROW_BITS, boxes[rank, 2] - boxes[rank, 0]
            tile, column = boxes[rank, 1] * across + boxes[rank, 0], 0
            for _ in range(wide * (boxes[rank, 3] - boxes[rank, 1])):  # two loops would mispredict twice
                place = cursors[job, tile + column]
                cursors[job, tile + column] = place + 1
                rows[place] = row
                wraps = column + 1 == wide
                tile += across * wraps
                column = (column + 1) * (not wraps)
