"""The `project_planar` and `planes_grad` stages. A job is a run of rows, taken 16 at a time."""

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.conventions import MIN_ALPHA, SURFEL_FLOOR
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, Mask, at_least, at_most, bits, floor, lanes, sqrt, where
from mottle.rasterizer.cpu.maths import (
    LN2,
    Vector,
    apply,
    apply_transposed,
    cross,
    dot,
    log2,
    mix,
    plus,
    scaled,
    times,
)
from mottle.rasterizer.cpu.memory import (
    load,
    load_rows,
    load_some,
    local_floats,
    store,
    store_rows,
    store_some,
)
from mottle.rasterizer.cpu.motion import BLOCK_SIZE, Moving, moving_at, write_motion_grad
from mottle.rasterizer.cpu.planes import Plane, factored, plane_grad, plane_of, tilt_of
from mottle.rasterizer.cpu.project import (
    MAX_RADIUS,
    ROWS_PER_JOB,
    SplatArrays,
    active_coefficients,
    add_shapes,
    add_some,
    color_rows,
    only,
    project,
)
from mottle.rasterizer.cpu.projection import (
    CX,
    CY,
    FX,
    FY,
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    NEAR,
    BodyGrad,
    Table,
    read_body,
    read_lens,
)
from mottle.rasterizer.cpu.shuffles import totals
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.rasterizer.stages import PLANAR, POSE_SIZE, VIEW_SIZE, Options

PLANAR_SIZE = len(PLANAR)
_LEAST_CLEARANCE = 0.05  # see `_bounds_of`


def project_planar(
    table: Table, view: np.ndarray, options: Options, space: Workspace
) -> tuple[SplatArrays, np.ndarray]:
    count, moving = len(table.means), moving_at(view, options.basis)
    jobs, planar = job_count(count, ROWS_PER_JOB), space.empty("planar", (count, PLANAR_SIZE))
    if options.surfels:
        splats = SplatArrays(
            space.empty("geometry", (count, GEOMETRY_SIZE)),
            space.empty("colors", (count, 4)),
            space.empty("radii", (count,), np.int32),
        )
    else:
        splats = project(table, view, options, space)
    run(_place_planar, jobs, table, moving, view, *_flags(options), splats, planar)
    if options.surfels and (active := active_coefficients(table, options.sh_degree)):
        run(color_rows, jobs, table, moving, view, active, bool(options.orthographic), splats)
        planar[splats.radii == 0] = 0
    return splats, planar


def planes_grad(
    table: Table, view: np.ndarray, options: Options, radii: np.ndarray, planar_grad: np.ndarray, into: Table
) -> np.ndarray:
    jobs, flags = job_count(len(radii), ROWS_PER_JOB), _flags(options)
    pose_grads, view_grad = np.zeros((jobs, WIDTH), np.float32), np.zeros(VIEW_SIZE, np.float32)
    run(
        _planes_grad,
        jobs,
        table,
        moving_at(view, options.basis),
        view,
        *flags,
        radii,
        planar_grad,
        into,
        pose_grads,
    )
    view_grad[:POSE_SIZE] = pose_grads[:, :POSE_SIZE].sum(axis=0, dtype=np.float64)
    return view_grad


def _flags(options: Options) -> tuple[bool, bool, bool]:
    return bool(options.encoded), bool(options.surfels), bool(options.orthographic)


@inline
def _reaches(inside: Lanes, spread: Vector, z: Vector, sigmas2: Lanes) -> Mask:
    """Whether a surfel whose centre lies so far `inside` an edge of the image has any part within that edge."""
    inside += sqrt(SURFEL_FLOOR * sigmas2)
    slope = plus(scaled(inside, z), spread)
    return inside + sqrt(sigmas2 * dot(slope, slope)) >= 0.0


@inline
def _bounds_of(
    plane: Plane, z: Vector, x: Lanes, y: Lanes, sigmas2: Lanes, view: np.ndarray
) -> tuple[Lanes, ...]:
    """The centre, xx, xy, yy and determinant of a splat that covers a surfel and its floor.

    With g = 1 - k^2 Z . Z, the rim at k standard deviations projects to the ellipse about m = -k^2 c / g with the
    matrix k^2 covariance / g + m m'. Four more m m' and 1.25 floors make room for the floor about the old
    centre. As g nears zero the rim nears the camera's plane, and the bounds become the whole image.
    """
    spread_x, spread_y, _ = plane.spreads
    clearance = 1.0 - sigmas2 * dot(z, z)
    bounded, growth, margin = clearance > _LEAST_CLEARANCE, 1.0 / clearance, 1.25 * SURFEL_FLOOR
    c_x, c_y, stretch = dot(spread_x, z), dot(spread_y, z), 5.0 * sigmas2 * growth * growth
    xx = growth * dot(spread_x, spread_x) + stretch * c_x * c_x
    xy = growth * dot(spread_x, spread_y) + stretch * c_x * c_y
    yy = growth * dot(spread_y, spread_y) + stretch * c_y * c_y
    determinant = plane.determinant * growth * (growth + stretch * dot(z, z)) + margin * (xx + yy + margin)
    width, height = view[IMAGE_WIDTH], view[IMAGE_HEIGHT]
    whole = (width * width + height * height) / sigmas2
    return (
        where(bounded, x - sigmas2 * growth * c_x, 0.5 * width),
        where(bounded, y - sigmas2 * growth * c_y, 0.5 * height),
        where(bounded, xx + margin, whole),
        where(bounded, xy, 0.0),
        where(bounded, yy + margin, whole),
        where(bounded, determinant, whole * whole),
    )


@kernel
def _place_planar(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    encoded: bool,
    surfels: bool,
    orthographic: bool,
    splats: SplatArrays,  # read for Gaussians; for surfels, the geometry and the radii are written
    planar: np.ndarray,
) -> None:
    lens, zero = read_lens(view, orthographic), lanes(0.0)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            body = read_body(table, moving, first, count, encoded)
            plane = plane_of(body, lens, view, surfels)
            if surfels:
                (spread_x, spread_y, z), depth, minus = plane.spreads, plane.depth, lanes(-1.0)
                if orthographic:  # depth does not bend the footprint
                    z = zero, zero, zero
                x, y = view[FX] * plane.place[0] + view[CX], view[FY] * plane.place[1] + view[CY]
                opacity = body.opacity * body.fade
                reach = at_least(zero, log2(opacity * (1 / MIN_ALPHA)))
                sigmas2 = 2 * LN2 * reach
                middle_x, middle_y, xx, xy, yy, determinant = _bounds_of(plane, z, x, y, sigmas2, view)
                nought = x * zero + y * zero + depth * zero + plane.determinant * zero + determinant * zero
                drawn = body.valid & (nought == zero) & (depth > view[NEAR]) & (opacity >= MIN_ALPHA)
                drawn &= _reaches(x, spread_x, z, sigmas2) & _reaches(y, spread_y, z, sigmas2)
                drawn &= _reaches(view[IMAGE_WIDTH] - x, scaled(minus, spread_x), z, sigmas2)
                drawn &= _reaches(view[IMAGE_HEIGHT] - y, scaled(minus, spread_y), z, sigmas2)

                centre, rest = only(drawn, (x, y, zero))[:2], only(drawn, (opacity, depth, reach))
                own_yy = dot(spread_y, spread_y) + plane.dilation
                own = (
                    centre + only(drawn, factored(dot(spread_x, spread_y), own_yy, plane.determinant)) + rest
                )
                bounds = only(drawn, (middle_x, middle_y, zero))[:2] + only(
                    drawn, factored(xy, yy, determinant)
                )
                store_rows(splats.geometry, first, count, bounds + rest)
                radius = sqrt(sigmas2 * (xx + yy)) + abs(middle_x - x) + abs(middle_y - y)
                store_some(
                    splats.radii, first, count, where(drawn, at_most(floor(radius) + 1.0, MAX_RADIUS), zero)
                )
            else:
                drawn = load_some(splats.radii, first, count) > zero
                own = load_rows(splats.geometry, first, count, GEOMETRY_SIZE)
            tilt_x, tilt_y = tilt_of(plane)
            normal = only(drawn, scaled(lanes(-1.0), apply(plane.sides, plane.facing)))
            store_rows(
                planar, first, count, own + only(drawn, (tilt_x, tilt_y, zero)) + (zero,) + normal + (zero,)
            )


@kernel
def _planes_grad(
    queue: Queue,
    table: Table,
    moving: Moving | None,
    view: np.ndarray,
    encoded: bool,
    surfels: bool,
    orthographic: bool,
    radii: np.ndarray,
    planar_grad: np.ndarray,
    table_grad: Table,  # added to
    pose_grads: np.ndarray,  # [jobs, 16] zero on entry
) -> None:
    lens, zero, one = read_lens(view, orthographic), lanes(0.0), lanes(1.0)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = load_some(radii, first, count) > zero
            if not bits(drawn):
                continue
            body = read_body(table, moving, first, count, encoded)
            plane = plane_of(body, lens, view, surfels)
            point_grad, sides_grad, scale_grad = plane_grad(
                plane, load_rows(planar_grad, first, count, PLANAR_SIZE), surfels, orthographic
            )
            if encoded:
                scale_grad = times(scale_grad, body.scale)

            # As in `footprint_grad`, the gradient by the unit quaternion q is 2 q (0, torque).
            torque = plus(cross(sides_grad[0], plane.sides[0]), cross(sides_grad[1], plane.sides[1]))
            torque = scaled(2.0 * body.inverse_length, plus(torque, cross(sides_grad[2], plane.sides[2])))
            real, imaginary = body.quaternion
            i_grad, j_grad, k_grad = plus(scaled(real, torque), cross(imaginary, torque))
            rotation_grad = -dot(imaginary, torque), i_grad, j_grad, k_grad
            mean_grad = apply_transposed(lens.rotation, point_grad)
            add_shapes(table_grad, first, count, drawn, BodyGrad(mean_grad, scale_grad, rotation_grad, zero))
            if moving is not None:
                motion_grad, units = local_floats(BLOCK_SIZE), local_floats(BLOCK_SIZE)
                sliced_grad = mean_grad, rotation_grad, zero
                write_motion_grad(table.motion, moving, first, count, drawn, sliced_grad, motion_grad, units)
                width = table.motion.shape[1]
                for at in range(0, count * width, WIDTH):
                    add_some(table_grad.motion, first * width + at, count * width - at, load(motion_grad, at))

            right = only(
                drawn, mix(point_grad[0], body.mean, one, apply_transposed(body.axes, sides_grad[0]))
            )
            down = only(drawn, mix(point_grad[1], body.mean, one, apply_transposed(body.axes, sides_grad[1])))
            forward = only(
                drawn, mix(point_grad[2], body.mean, one, apply_transposed(body.axes, sides_grad[2]))
            )
            pose_grad = totals(right + down + forward + only(drawn, point_grad))
            store(pose_grads, job * WIDTH, load(pose_grads, job * WIDTH) + pose_grad)
