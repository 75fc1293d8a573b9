"""The projection's gradient, consumed on the spot by Adam. A job is a run of rows, taken 16 at a time."""

from typing import NamedTuple

import numpy as np

from mottle.jit import inline, kernel
from mottle.rasterizer.cpu.blend import ABSGRAD, FEATURES_GRAD, WEIGHT
from mottle.rasterizer.cpu.harmonics import (
    BASIS_SIZE,
    COLORS_SIZE,
    coefficients_grad,
    direction_grad,
    write_basis,
    write_unclamped_grad,
)
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, Mask, bits, lane_numbers, lanes, lowest_bit, where
from mottle.rasterizer.cpu.maths import cross, mix, plus, scaled, times
from mottle.rasterizer.cpu.memory import (
    load,
    load_rows,
    load_some,
    local_floats,
    local_integers,
    prefetch,
    store,
    store_rows,
)
from mottle.rasterizer.cpu.motion import BLOCK_SIZE, Moving, SlicedGrad, write_motion_grad
from mottle.rasterizer.cpu.project import (
    COMING_SIZE,
    DRAWN_AHEAD,
    LOG_OPACITY_GRAD,
    ROWS_PER_JOB,
    SplatArrays,
    active_coefficients,
    list_coming,
    only,
)
from mottle.rasterizer.cpu.projection import (
    Table,
    footprint_grad,
    footprint_of,
    ray_grad,
    ray_to,
    read_body,
    read_gain,
    read_lens,
)
from mottle.rasterizer.cpu.shuffles import interleave, totals
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.rasterizer.stages import Options
from mottle.training.cpu.adam import Column, adam

_ROWS_AHEAD = 2 * WIDTH  # the kernel reads more streams than a processor follows by itself
_COLORS_END = FEATURES_GRAD + 3


class StepSizes(NamedTuple):
    """From a row of the schedule. The penalties are per value."""

    means: float
    scales: float
    rotations: float
    opacities: float
    base_color: float
    harmonics: float
    times: float
    lifetimes: float
    translation: float
    rotation_terms: float
    opacity_penalty: float
    scale_penalty: float


def update(
    tables: tuple[Table, Table],
    moving: Moving | None,
    statistics: np.ndarray,
    view: np.ndarray,
    scheduled: np.void,
    splats: SplatArrays,
    sums: np.ndarray,
    options: Options,
) -> np.ndarray:
    """Change the drawn rows of `tables` (values and moments), given `blend_grad`'s sums.

    Returns the sums from which `camera_optimization.learn` optimises the view.
    """
    count = len(sums)
    rates = StepSizes(
        **{
            name: float(scheduled[f"{name}_lr"])
            for name in StepSizes._fields
            if not name.endswith("_penalty")
        },
        opacity_penalty=float(scheduled["opacity_penalty"]) / max(count, 1),
        scale_penalty=float(scheduled["scale_penalty"]) / max(3 * count, 1),
    )
    active = active_coefficients(tables[0], scheduled["sh_degree"])
    view_sums = np.zeros((job_count(count, ROWS_PER_JOB), WIDTH), np.float32)
    run(
        _update,
        len(view_sums),
        *tables,
        moving,
        statistics,
        view,
        active,
        rates,
        splats,
        sums,
        view_sums,
        bool(options.antialiased),
        options.dilation,
    )
    return view_sums.sum(axis=0, dtype=np.float64)


@inline
def _prefetch_all(column: Column, at: int) -> None:
    prefetch(column[0], at)
    prefetch(column[1], at)


@inline
def _adam_rows(
    column: Column, first: int, count: int, grad: tuple[Lanes, ...], rate: float, chosen: tuple[Lanes, ...]
) -> None:
    """Step up to 16 rows of a narrow table. `grad` and `chosen` have one entry for each of its columns."""
    grad, chosen = interleave(grad), interleave(chosen)
    for part in range(len(grad)):
        at = len(grad) * first + part * WIDTH
        _prefetch_all(column, at + len(grad) * _ROWS_AHEAD)
        adam(column, at, len(grad) * count - part * WIDTH, grad[part], lanes(rate), chosen[part])


@inline
def _adam_motion(
    column: Column, moving: Moving, first: int, count: int, drawn: Mask, grad: SlicedGrad, rates: StepSizes
) -> None:
    grads, paces, width = local_floats(BLOCK_SIZE), local_floats(BLOCK_SIZE), column[0].shape[1]
    write_motion_grad(column[0], moving, first, count, drawn, grad, grads, paces)
    for at in range(0, WIDTH * width, width):
        paces[at] *= rates.times
        paces[at + 1] *= rates.lifetimes
        for index in range(2, width):
            paces[at + index] *= rates.translation if index < 2 + 3 * moving.terms else rates.rotation_terms
    for at in range(0, count * width, WIDTH):
        pace = load(paces, at)
        adam(column, first * width + at, count * width - at, load(grads, at), pace, pace)


@inline
def _add_statistics(statistics: np.ndarray, first: int, count: int, absgrad: Lanes, weight: Lanes) -> None:
    absgrads, weights, views, unused = load_rows(statistics, first, count, 4)
    views += where(weight > 0.0, 1.0, 0.0)
    store_rows(statistics, first, count, (absgrads + absgrad, weights + weight, views, unused))


@kernel
def _update(
    queue: Queue,
    table: Table,
    moments: Table,
    moving: Moving | None,
    statistics: np.ndarray,
    view: np.ndarray,
    active: int,
    rates: StepSizes,
    splats: SplatArrays,
    sums: np.ndarray,
    view_sums: np.ndarray,  # [jobs, 16] zero on entry
    antialiased: bool,
    dilation: float,
) -> None:
    lens, one = read_lens(view), lanes(1.0)
    encoded = np.bool_(True)
    basis, unclamped_grad = local_floats(BASIS_SIZE), local_floats(COLORS_SIZE)
    coming_rows = local_integers(COMING_SIZE)
    means, scales = (table.means, moments.means), (table.scales, moments.scales)
    rotations, opacities = (table.rotations, moments.rotations), (table.opacities, moments.opacities)
    sh, sh_size = (table.sh, moments.sh), 3 * table.sh.shape[1]
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(sums))
        list_coming(splats.radii, job * ROWS_PER_JOB, end, coming_rows)
        coming = DRAWN_AHEAD
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            radii = load_some(splats.radii, first, count)
            drawn = bits(radii > 0.0)
            if not drawn:
                continue
            for row in range(first + _ROWS_AHEAD, first + _ROWS_AHEAD + WIDTH):
                prefetch(sums, row * WIDTH)
            summed = load_rows(sums, first, count, WIDTH)
            _add_statistics(statistics, first, count, summed[ABSGRAD], summed[WEIGHT])

            body = read_body(table, moving, first, count, encoded)
            footprint = footprint_of(body, lens, view, dilation)
            grad, _, x_grad, y_grad = footprint_grad(
                body, lens, footprint, summed[:FEATURES_GRAD], encoded, antialiased
            )
            direction, inverse_distance = ray_to(body.mean, lens)
            colors_grad = summed[FEATURES_GRAD:_COLORS_END]
            write_unclamped_grad(
                splats.colors, first, count, times(colors_grad, read_gain(view)), unclamped_grad
            )

            spin = plus(cross(x_grad, footprint.x.in_world), cross(y_grad, footprint.y.in_world))
            torque = plus(cross(mix(one, body.mean, -one, lens.position), grad.mean), spin)
            log_gain_grad = times(colors_grad, load_rows(splats.colors, first, count, 4)[:3])
            shown = radii > 0.0
            added = totals(only(shown, torque) + only(shown, grad.mean) + only(shown, log_gain_grad))
            store(view_sums, job * WIDTH, load(view_sums, job * WIDTH) + added)

            mean_grad = grad.mean
            if active > 1:
                by_direction = direction_grad(table.sh, first, drawn, active, direction, unclamped_grad)
                mean_grad = plus(mean_grad, ray_grad(direction, inverse_distance, by_direction))
            scale_grad = plus(grad.scale, scaled(lanes(rates.scale_penalty), body.scale))
            opacity_grad = grad.opacity + rates.opacity_penalty * body.opacity * body.transparency

            _adam_rows(means, first, count, mean_grad, rates.means, (radii, radii, radii))
            _adam_rows(scales, first, count, scale_grad, rates.scales, (radii, radii, radii))
            _adam_rows(rotations, first, count, grad.rotation, rates.rotations, (radii, radii, radii, radii))
            adam(opacities, first, count, opacity_grad, lanes(rates.opacities), radii)
            if moving is not None:
                sliced_grad = mean_grad, grad.rotation, summed[LOG_OPACITY_GRAD]
                _adam_motion((table.motion, moments.motion), moving, first, count, shown, sliced_grad, rates)

            write_basis(direction, basis)
            while drawn:
                lane = lowest_bit(drawn)
                drawn &= drawn - 1
                sh_grad = interleave(coefficients_grad(basis, unclamped_grad, lane))
                rate = where(lane_numbers() < 3.0, rates.base_color, rates.harmonics)
                for part in range(3):
                    left = 3 * active - part * WIDTH
                    if left > 0:
                        _prefetch_all(sh, coming_rows[coming] * sh_size + part * WIDTH)
                        adam(sh, (first + lane) * sh_size + part * WIDTH, left, sh_grad[part], rate, one)
                    rate = lanes(rates.harmonics)
                coming += 1
