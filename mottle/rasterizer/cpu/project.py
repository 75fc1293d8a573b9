"""The `project` stage and its gradient. A job is a run of rows, taken 16 at a time."""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE, touches
from mottle.rasterizer.cpu.harmonics import (
    BASIS_SIZE,
    COLORS_SIZE,
    coefficients_grad,
    colors_of,
    direction_grad,
    write_basis,
    write_unclamped_grad,
)
from mottle.rasterizer.cpu.lanes import (
    WIDTH,
    Lanes,
    Mask,
    at_least,
    at_most,
    bit_count,
    bits,
    floor,
    lanes,
    lowest_bit,
    sqrt,
    where,
)
from mottle.rasterizer.cpu.maths import LN2, Vector, dot, log2, mix, plus, scaled, times
from mottle.rasterizer.cpu.memory import (
    Local,
    load,
    load_rows,
    load_some,
    local_floats,
    local_integers,
    prefetch,
    store,
    store_rows,
    store_some,
)
from mottle.rasterizer.cpu.motion import BLOCK_SIZE, Moving, all_faded, moving_at, write_motion_grad
from mottle.rasterizer.cpu.projection import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    NEAR,
    BodyGrad,
    Table,
    footprint_grad,
    footprint_of,
    ray_grad,
    ray_to,
    read_body,
    read_gain,
    read_lens,
    read_mean,
)
from mottle.rasterizer.cpu.shuffles import interleave, totals
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import GEOMETRY_GRAD, POSE_SIZE, VIEW_SIZE, Options
from mottle.scene.harmonics import coefficient_count

LOG_OPACITY_GRAD = GEOMETRY_GRAD.index("log_opacity")
ROWS_PER_JOB = 2048
MAX_RADIUS = 2.0**30
DRAWN_AHEAD = 24  # how many drawn rows ahead harmonics are prefetched; a processor cannot foresee which
COMING_SIZE = ROWS_PER_JOB + DRAWN_AHEAD


class SplatArrays(NamedTuple):
    """`Splats` as arrays."""

    geometry: np.ndarray
    colors: np.ndarray
    radii: np.ndarray


def project(table: Table, view: np.ndarray, options: Options, space: Workspace) -> SplatArrays:
    count = len(table.means)
    splats = SplatArrays(
        space.empty("geometry", (count, GEOMETRY_SIZE)),
        space.empty("colors", (count, 4)),
        space.empty("radii", (count,), np.int32),
    )
    jobs = job_count(count, ROWS_PER_JOB)
    active, encoded, antialiased, orthographic, dilation = _settings(table, options)
    moving = moving_at(view, options.basis)
    run(_place, jobs, table, moving, view, encoded, antialiased, orthographic, dilation, splats)
    if active:
        run(color_rows, jobs, table, moving, view, active, orthographic, splats)
    return splats


def project_grad(
    table: Table,
    view: np.ndarray,
    options: Options,
    splats: SplatArrays,
    splats_grad: tuple[np.ndarray, ...],
    into: Table | None = None,
) -> tuple[Table, np.ndarray]:
    """The gradient of the table and of the view, from that of the geometry and the colours.

    The table's is added to `into`, if that is given.
    """
    jobs = job_count(len(table.means), ROWS_PER_JOB)
    table_grad = into or Table(*(np.zeros(column.shape, np.float32) for column in table))
    pose_grads = np.zeros((jobs, WIDTH), np.float32)
    run(
        _project_grad,
        jobs,
        table,
        moving_at(view, options.basis),
        view,
        *_settings(table, options),
        splats,
        *splats_grad,
        table_grad,
        pose_grads,
    )
    view_grad = np.zeros(VIEW_SIZE, np.float32)
    view_grad[:POSE_SIZE] = pose_grads[:, :POSE_SIZE].sum(axis=0, dtype=np.float64)
    return table_grad, view_grad


def active_coefficients(table: Table, sh_degree: int) -> int:
    return min(coefficient_count(int(sh_degree)), table.sh.shape[1])


def _settings(table: Table, options: Options) -> tuple[int, bool, bool, bool, float]:
    active = active_coefficients(table, options.sh_degree)
    return (
        active,
        bool(options.encoded),
        bool(options.antialiased),
        bool(options.orthographic),
        options.dilation,
    )


@inline
def list_coming(radii: np.ndarray, start: int, end: int, rows: Local) -> None:
    """Write the drawn rows from `start` to `end`, and then DRAWN_AHEAD rows of padding."""
    listed = 0
    for row in range(start, end):
        rows[listed] = row
        listed += radii[row] > 0
    for index in range(listed, listed + DRAWN_AHEAD):
        rows[index] = start


@kernel
def _place(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    encoded: bool,
    antialiased: bool,
    orthographic: bool,
    dilation: float,
    splats: SplatArrays,
) -> None:
    lens, zero = read_lens(view, orthographic), lanes(0.0)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)  # lanes past the end read a zero quaternion, and are not drawn
            if all_faded(table.motion, moving, first, count):
                store_rows(splats.geometry, first, count, (zero, zero, zero, zero, zero, zero, zero, zero))
                store_some(splats.radii, first, count, zero)
                continue
            body = read_body(table, moving, first, count, encoded)
            footprint = footprint_of(body, lens, view, dilation)
            x, y, depth = footprint.x.center, footprint.y.center, footprint.depth
            xx = dot(footprint.x.spread, footprint.x.spread) + footprint.dilation
            xy = dot(footprint.x.spread, footprint.y.spread)
            yy = dot(footprint.y.spread, footprint.y.spread) + footprint.dilation
            determinant = footprint.area2 + footprint.added
            opacity = body.opacity * sqrt(footprint.area2 / determinant) if antialiased else body.opacity
            opacity *= body.fade

            # Complete the square: d' inverse(covariance) d = yy / det (dx - xy / yy dy)^2 + dy^2 / yy.
            u_dx = sqrt(0.5 / LN2 * yy / determinant)
            u_dy = -u_dx * (xy / yy)
            v_dy = sqrt(0.5 / LN2 / yy)
            reach = at_least(zero, log2(opacity * (1 / MIN_ALPHA)))
            half_gap = 0.5 * (xx - yy)
            longest2 = 0.5 * (xx + yy) + sqrt(half_gap * half_gap + xy * xy)
            radius = at_most(at_least(-floor(-sqrt(2 * LN2 * reach * longest2)), 1.0), MAX_RADIUS)

            nought = (
                x * zero + y * zero + depth * zero + determinant * zero + reach * zero
            )  # NaN unless finite
            drawn = body.valid & (nought == zero) & (depth > view[NEAR]) & (opacity >= MIN_ALPHA)
            drawn &= touches(u_dx, u_dy, v_dy, reach, -x, -y, view[IMAGE_WIDTH] - x, view[IMAGE_HEIGHT] - y)

            geometry = (
                where(drawn, x, zero),
                where(drawn, y, zero),
                where(drawn, u_dx, zero),
                where(drawn, u_dy, zero),
                where(drawn, v_dy, zero),
                where(drawn, opacity, zero),
                where(drawn, depth, zero),
                where(drawn, reach, zero),
            )
            store_rows(splats.geometry, first, count, geometry)
            store_some(splats.radii, first, count, where(drawn, radius, zero))


@kernel
def color_rows(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    active: int,
    orthographic: bool,
    splats: SplatArrays,
) -> None:
    """Colour the rows that `_place` left drawn, and withdraw any whose colour is not finite."""
    lens, zero, sh_size = read_lens(view, orthographic), lanes(0.0), 3 * table.sh.shape[1]
    coming_rows = local_integers(COMING_SIZE)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        list_coming(splats.radii, job * ROWS_PER_JOB, end, coming_rows)
        coming = DRAWN_AHEAD
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = bits(load_some(splats.radii, first, count) > zero)
            if not drawn:
                continue
            for _ in range(bit_count(drawn)):
                for part in range(3):
                    prefetch(table.sh, coming_rows[coming] * sh_size + min(part * WIDTH, sh_size - 1))
                coming += 1
            direction, _ = ray_to(read_mean(table, moving, first, count), lens)
            red, green, blue = colors_of(table.sh, first, drawn, active, direction)
            clamped = at_least(red, zero), at_least(green, zero), at_least(blue, zero)
            store_rows(splats.colors, first, count, (*times(clamped, read_gain(view)), zero))

            spoilt = drawn & ~bits(red * zero + green * zero + blue * zero == zero)
            while spoilt:
                row = first + lowest_bit(spoilt)
                spoilt &= spoilt - 1
                splats.radii[row] = 0
                store_some(splats.geometry, row * GEOMETRY_SIZE, GEOMETRY_SIZE, zero)


@kernel
def _project_grad(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    active: int,
    encoded: bool,
    antialiased: bool,
    orthographic: bool,
    dilation: float,
    splats: SplatArrays,
    geometry_grad: np.ndarray,
    colors_grad: np.ndarray,
    table_grad: Table,  # added to
    pose_grads: np.ndarray,  # [jobs, 16] zero on entry
) -> None:
    lens, zero = read_lens(view, orthographic), lanes(0.0)
    basis, unclamped_grad = local_floats(BASIS_SIZE), local_floats(COLORS_SIZE)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = load_some(splats.radii, first, count) > zero
            if not bits(drawn):
                continue
            body = read_body(table, moving, first, count, encoded)
            footprint = footprint_of(body, lens, view, dilation)
            splat_grad = load_rows(geometry_grad, first, count, GEOMETRY_SIZE)
            grad, point_grad, x_grad, y_grad = footprint_grad(
                body, lens, footprint, splat_grad, encoded, antialiased
            )

            by_ray = by_axis = zero, zero, zero
            if active:
                direction, inverse_distance = ray_to(body.mean, lens)
                write_unclamped_grad(
                    splats.colors,
                    first,
                    count,
                    times(load_rows(colors_grad, first, count, 4)[:3], read_gain(view)),
                    unclamped_grad,
                )
                if active > 1:
                    by_direction = direction_grad(
                        table.sh, first, bits(drawn), active, direction, unclamped_grad
                    )
                    by_ray = ray_grad(direction, inverse_distance, by_direction)
                    if orthographic:
                        by_ray, by_axis = by_axis, by_ray
                write_basis(direction, basis)
                remaining = bits(drawn)
                while remaining:
                    lane = lowest_bit(remaining)
                    remaining &= remaining - 1
                    sh_grad = coefficients_grad(basis, unclamped_grad, lane)
                    add_coefficients(table_grad.sh, first + lane, active, sh_grad)

            mean_grad = only(drawn, plus(grad.mean, by_ray))
            add_shapes(
                table_grad, first, count, drawn, BodyGrad(mean_grad, grad.scale, grad.rotation, grad.opacity)
            )
            if moving is not None:
                motion_grad, units = local_floats(BLOCK_SIZE), local_floats(BLOCK_SIZE)
                sliced_grad = mean_grad, grad.rotation, splat_grad[LOG_OPACITY_GRAD]
                write_motion_grad(table.motion, moving, first, count, drawn, sliced_grad, motion_grad, units)
                width = table.motion.shape[1]
                for at in range(0, count * width, WIDTH):
                    add_some(table_grad.motion, first * width + at, count * width - at, load(motion_grad, at))

            # Each of the camera's axes is dotted with the mean, and is a term of `in_world`.
            x, y = footprint.x, footprint.y
            right = only(drawn, mix(point_grad[0], body.mean, x.zoom, x_grad))
            down = only(drawn, mix(point_grad[1], body.mean, y.zoom, y_grad))
            forward = plus(scaled(point_grad[2], body.mean), mix(x.lean, x_grad, y.lean, y_grad))
            forward = only(drawn, plus(forward, by_axis))
            position = only(drawn, scaled(lanes(-1.0), by_ray))
            pose_grad = totals(right + down + forward + only(drawn, point_grad) + position)
            store(pose_grads, job * WIDTH, load(pose_grads, job * WIDTH) + pose_grad)


@inline
def add_some(array: np.ndarray, at: int, count: int, value: Lanes) -> None:
    store_some(array, at, count, load_some(array, at, count) + value)


@inline
def _add_rows(table: np.ndarray, first: int, count: int, columns: tuple[Lanes, ...]) -> None:
    """Like `store_rows`, but adds."""
    at, end = first * len(columns), (first + count) * len(columns)
    for value in interleave(columns):
        add_some(table, at, end - at, value)
        at += WIDTH


@inline
def add_coefficients(sh: np.ndarray, row: int, active: int, values: Vector) -> None:
    """Add to one row's red, green and blue coefficients, with a lane per coefficient."""
    _add_rows(sh, row * sh.shape[1], active, values)


@inline
def add_shapes(table: Table, first: int, count: int, drawn: Mask, values: BodyGrad) -> None:
    real, imaginary = where(drawn, values.rotation[0], 0.0), only(drawn, values.rotation[1:])
    _add_rows(table.means, first, count, only(drawn, values.mean))
    _add_rows(table.scales, first, count, only(drawn, values.scale))
    _add_rows(table.rotations, first, count, (real, *imaginary))
    add_some(table.opacities, first, count, where(drawn, values.opacity, 0.0))


@inline
def only(drawn: Mask, a: Vector) -> Vector:
    return where(drawn, a[0], 0.0), where(drawn, a[1], 0.0), where(drawn, a[2], 0.0)
