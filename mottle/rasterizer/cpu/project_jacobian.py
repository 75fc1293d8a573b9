"""The per-Gaussian halves of J p and diag(J^T W J), and of J^T u for colours alone. A lane is one Gaussian.

rasterizer/jacobian.py explains the polynomial, and blend_jacobian.py lays out the tangents and the sums.
"""

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.cpu.blend_jacobian import RECOLORING_SIZE, load_three
from mottle.rasterizer.cpu.ellipses import GEOMETRY_SIZE, U_DX, U_DY, V_DY
from mottle.rasterizer.cpu.harmonics import BASIS_SIZE, weighted_sums, write_basis
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, Mask, at_least, bits, lanes, lowest_bit, where
from mottle.rasterizer.cpu.maths import LN2, Vector, apply, cross, dot, mix, plus, scaled, times
from mottle.rasterizer.cpu.memory import Local, load, load_rows, load_some, local_floats, store, store_rows
from mottle.rasterizer.cpu.project import ROWS_PER_JOB, SplatArrays, add_coefficients, add_shapes, only
from mottle.rasterizer.cpu.projection import (
    Body,
    BodyGrad,
    Footprint,
    ImageAxis,
    Lens,
    Table,
    footprint_of,
    ray_grad,
    ray_to,
    read_body,
    read_gain,
    read_lens,
)
from mottle.rasterizer.cpu.threads import Queue, claimed
from mottle.scene.harmonics import C1, C2_XY, C2_ZZ, C3_XXX, C3_XYZ, C3_XZZ, C3_ZZZ

_SHAPE_VALUES = 11  # a Gaussian's mean, scales, rotation and opacity
_SHAPES_SIZE = _SHAPE_VALUES * WIDTH


@inline
def _write_basis_change(direction: Vector, change: Vector, basis: Local) -> None:
    """The forward derivative of `write_basis`."""
    (x, y, z), (dx, dy, dz) = direction, change
    zz, xy, split = z * z, x * y, x * x - y * y
    d_xy, d_half_split = x * dy + y * dx, x * dx - y * dy
    flank, d_flank = -C3_XZZ * (5.0 * zz - 1.0), -10 * C3_XZZ * z * dz
    values = (
        lanes(0.0),
        -C1 * dy,
        C1 * dz,
        -C1 * dx,
        C2_XY * d_xy,
        -C2_XY * (y * dz + z * dy),
        6 * C2_ZZ * z * dz,
        -C2_XY * (x * dz + z * dx),
        C2_XY * d_half_split,
        -3 * C3_XXX * (2.0 * xy * dx + split * dy),
        C3_XYZ * (d_xy * z + xy * dz),
        flank * dy + d_flank * y,
        C3_ZZZ * (15.0 * zz - 3.0) * dz,
        flank * dx + d_flank * x,
        C3_XYZ * (0.5 * split * dz + z * d_half_split),
        -3 * C3_XXX * (split * dx - 2.0 * xy * dy),
    )
    store_rows(basis, 0, WIDTH, values)


@inline
def _color_by_mean(
    sh: np.ndarray, first: int, drawn: Mask, ray: tuple[Vector, Lanes], move: Vector
) -> Vector:
    """Moving a Gaussian turns the ray along which it is seen."""
    basis = local_floats(BASIS_SIZE)
    _write_basis_change(ray[0], ray_grad(ray[0], ray[1], move), basis)  # that derivative is symmetric
    return weighted_sums(sh, first, bits(drawn), sh.shape[1], basis)


@inline
def _unclamped_gain(view: np.ndarray, color: Vector) -> Vector:
    red, green, blue = read_gain(view)
    return (
        where(color[0] > 0.0, red, 0.0),
        where(color[1] > 0.0, green, 0.0),
        where(color[2] > 0.0, blue, 0.0),
    )


@inline
def _axis_change(
    axis: ImageAxis,
    across: Lanes,
    receding: Lanes,
    forward: Vector,
    turn: Vector,
    stretch: Vector,
    body: Body,
) -> tuple[Lanes, Vector]:
    """Of its centre and its spread."""
    center = axis.zoom * across - axis.offset * receding
    in_body = plus(cross(axis.in_body, turn), scaled(where(axis.is_anchor, -center, 0.0), forward))
    return center, plus(
        times(in_body, body.scale), mix(lanes(1.0), times(axis.spread, stretch), -receding, axis.spread)
    )


@inline
def _log_alpha_change(
    body: Body, lens: Lens, footprint: Footprint, splat: tuple[Lanes, ...], change: tuple[Lanes, ...]
) -> tuple[Lanes, ...]:
    """The coefficients of 1, u, v, u^2, u v and v^2, for a `change` of the eleven stored values."""
    across, below, depth = apply(lens.rotation, change[:3])
    inverse_depth, (real, imaginary) = 1.0 / footprint.depth, body.quaternion
    turn = plus(mix(real, change[7:10], -change[6], imaginary), cross(change[7:10], imaginary))
    turn = scaled(2.0 * body.inverse_length, turn)
    forward, receding = scaled(inverse_depth, apply(body.axes, lens.rotation[2])), depth * inverse_depth
    x, x_spread = _axis_change(footprint.x, across, receding, forward, turn, change[3:6], body)
    y, y_spread = _axis_change(footprint.y, below, receding, forward, turn, change[3:6], body)

    # The inverse covariance times the pixel's offset is (a u, b u + c v).
    a, b, c = 2 * LN2 * splat[U_DX], 2 * LN2 * splat[U_DY], 2 * LN2 * splat[V_DY]
    u, v = mix(a, footprint.x.spread, b, footprint.y.spread), scaled(c, footprint.y.spread)
    du, dv = mix(a, x_spread, b, y_spread), scaled(c, y_spread)
    return (
        body.transparency * change[10],
        a * x + b * y,
        c * y,
        dot(u, du),
        dot(u, dv) + dot(v, du),
        dot(v, dv),
    )


@inline
def _recoloring(sh_change: np.ndarray, first: int, drawn: Mask, direction: Vector) -> Vector:
    basis = local_floats(BASIS_SIZE)
    write_basis(direction, basis)
    return weighted_sums(sh_change, first, bits(drawn), sh_change.shape[1], basis)


@kernel
def project_tangent(
    queue: Queue, table: Table, view: np.ndarray, splats: SplatArrays, direction: Table, tangents: np.ndarray
) -> None:
    lens, zero = read_lens(view), lanes(0.0)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = load_some(splats.radii, first, count) > zero
            if not bits(drawn):
                tangents[first : first + count] = 0
                continue
            color = only(drawn, load_rows(splats.colors, first, count, 4)[:3])
            gain, ray = _unclamped_gain(view, color), ray_to(load_rows(table.means, first, count, 3), lens)
            recoloring = _recoloring(direction.sh, first, drawn, ray[0])
            if tangents.shape[1] == RECOLORING_SIZE:
                store_rows(tangents, first, count, (*times(gain, recoloring), zero))
                continue
            move = load_rows(direction.means, first, count, 3)
            change = move + load_rows(direction.scales, first, count, 3)
            turning = load_rows(direction.rotations, first, count, 4)
            body = read_body(table, None, first, count, np.bool_(True))
            terms = _log_alpha_change(
                body,
                lens,
                footprint_of(body, lens, view),
                load_rows(splats.geometry, first, count, GEOMETRY_SIZE),
                (*change, *turning, load_some(direction.opacities, first, count)),
            )
            recoloring = times(gain, plus(recoloring, _color_by_mean(table.sh, first, drawn, ray, move)))
            values = recoloring + color + only(drawn, terms[:3]) + only(drawn, terms[3:])
            store_rows(tangents, first, count, (*values, zero, zero, zero, zero))


@kernel
def add_harmonics(
    queue: Queue,
    table: Table,
    view: np.ndarray,
    splats: SplatArrays,
    sums: np.ndarray,
    squared: bool,
    sh: np.ndarray,
) -> None:
    """Add to `sh` the first three of `sums` times colour's derivative by each coefficient, or its square."""
    lens, basis = read_lens(view), local_floats(BASIS_SIZE)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = bits(load_some(splats.radii, first, count) > 0.0)
            if drawn:
                write_basis(ray_to(load_rows(table.means, first, count, 3), lens)[0], basis)
            while drawn:
                lane = lowest_bit(drawn)
                drawn &= drawn - 1
                row, values = first + lane, load(basis, lane * WIDTH)
                color = splats.colors[row]
                slopes = scaled(
                    values, _unclamped_gain(view, (lanes(color[0]), lanes(color[1]), lanes(color[2])))
                )
                given = lanes(sums[row, 0]), lanes(sums[row, 1]), lanes(sums[row, 2])
                add_coefficients(
                    sh, row, sh.shape[1], times(times(slopes, slopes) if squared else slopes, given)
                )


@inline
def _dot_terms(k: tuple[Lanes, ...], low: Vector, high: Vector) -> Lanes:
    return dot(k[:3], low) + dot(k[3:], high)


@inline
def _squared_terms(k: tuple[Lanes, ...], m: tuple[Lanes, ...]) -> Lanes:
    """The polynomial's square, given the sums `m` of 1, u, v, u^2, u v, v^2, u^3 and so on."""
    low = (
        _dot_terms(k, m[:3], m[3:6]),
        _dot_terms(k, (m[1], m[3], m[4]), m[6:9]),
        _dot_terms(k, (m[2], m[4], m[5]), m[7:10]),
    )
    high = (
        _dot_terms(k, (m[3], m[6], m[7]), m[10:13]),
        _dot_terms(k, (m[4], m[7], m[8]), m[11:14]),
        _dot_terms(k, (m[5], m[8], m[9]), m[12:15]),
    )
    return _dot_terms(k, low, high)


@kernel
def add_shapes_diagonal(
    queue: Queue, table: Table, view: np.ndarray, splats: SplatArrays, sums: np.ndarray, diagonal: Table
) -> None:
    """From the three groups of `sums`, one value of every row at a time."""
    lens, results = read_lens(view), local_floats(_SHAPES_SIZE)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(table.means))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            drawn = load_some(splats.radii, first, count) > 0.0
            if not bits(drawn):
                continue
            body = read_body(table, None, first, count, np.bool_(True))
            footprint, ray = footprint_of(body, lens, view), ray_to(body.mean, lens)
            splat = load_rows(splats.geometry, first, count, GEOMETRY_SIZE)
            gain = _unclamped_gain(view, load_rows(splats.colors, first, count, 4)[:3])
            mixed, blue = load_rows(sums[0], first, count, WIDTH), load_rows(sums[1], first, count, WIDTH)
            shape = load_rows(sums[2], first, count, WIDTH)
            for value in range(_SHAPE_VALUES):
                unit = _unit(value, 0) + _unit(value, 3) + _unit(value, 6) + _unit(value, 9)[:2]
                k = _log_alpha_change(body, lens, footprint, splat, unit)
                total = _squared_terms(k, shape)
                if value < 3:
                    color = times(gain, _color_by_mean(table.sh, first, drawn, ray, unit[:3]))
                    both = (
                        _dot_terms(k, mixed[3:6], mixed[6:9]),
                        _dot_terms(k, mixed[9:12], mixed[12:15]),
                        _dot_terms(k, blue[:3], blue[3:6]),
                    )
                    total += 2.0 * dot(color, both) + dot(times(color, color), mixed[:3])
                store(results, value * WIDTH, at_least(total, 0.0))
            rotation = (load(results, 6 * WIDTH), *load_three(results, 7 * WIDTH))
            mean, scale = load_three(results, 0 * WIDTH), load_three(results, 3 * WIDTH)
            add_shapes(
                diagonal, first, count, drawn, BodyGrad(mean, scale, rotation, load(results, 10 * WIDTH))
            )


@inline
def _unit(index: int, first: int) -> Vector:
    """Three entries of a unit vector."""
    place = lanes(index - first)
    return where(place == 0.0, 1.0, 0.0), where(place == 1.0, 1.0, 0.0), where(place == 2.0, 1.0, 0.0)
