"""The projection's gradient, consumed on the spot by Adam. A job is a run of rows, taken 16 at a time."""

from typing import NamedTuple

import numpy as np

from mottle.rasterizer.cpu.blend import FEATURES_GRAD, PULL, WEIGHT
from mottle.rasterizer.cpu.compiling import inline, kernel
from mottle.rasterizer.cpu.harmonics import (
    BASIS_SIZE,
    COLORS_SIZE,
    coefficients_grad,
    direction_grad,
    write_basis,
    write_unclamped_grad,
)
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, bits, lane_numbers, lanes, lowest_bit, sqrt, where
from mottle.rasterizer.cpu.maths import plus, scaled
from mottle.rasterizer.cpu.memory import (
    load_rows,
    load_some,
    local_floats,
    store_rows,
    store_some,
)
from mottle.rasterizer.cpu.project import ROWS_PER_JOB, SplatArrays, active_coefficients
from mottle.rasterizer.cpu.projection import (
    Table,
    footprint_grad,
    footprint_of,
    ray_grad,
    ray_to,
    read_body,
    read_lens,
)
from mottle.rasterizer.cpu.shuffles import interleave
from mottle.rasterizer.cpu.threads import Queue, claimed, job_count, run
from mottle.training.step import BETA1, BETA2, EPSILON

# Smaller values become zero before they can become denormal, which is slow. Beside EPSILON they move nothing.
_TINY_FIRST = 1e-28
_TINY_SECOND = 1e-37
_TINY_GRADIENT = 1e-17  # for squaring
_COLORS_END = FEATURES_GRAD + 3


class Rates(NamedTuple):
    """From a row of the plan. The penalties are per value."""

    means: float
    scales: float
    rotations: float
    opacities: float
    base_color: float
    harmonics: float
    opacity_penalty: float
    scale_penalty: float


def update(
    tables: tuple[Table, Table, Table],
    statistics: np.ndarray,
    view: np.ndarray,
    planned: np.void,
    splats: SplatArrays,
    sums: np.ndarray,
) -> None:
    """Change the drawn rows of `tables` (values, first and second moments), given `blend_grad`'s sums."""
    count = len(sums)
    rates = Rates(
        *(float(planned[f"{name}_rate"]) for name in Rates._fields[:-2]),
        opacity_penalty=float(planned["opacity_penalty"]) / max(count, 1),
        scale_penalty=float(planned["scale_penalty"]) / max(3 * count, 1),
    )
    active = active_coefficients(tables[0], planned["sh_degree"])
    run(_update, job_count(count, ROWS_PER_JOB), *tables, statistics, view, active, rates, splats, sums)


@inline
def _adam(
    column: tuple[np.ndarray, ...], at: int, count: int, grad: Lanes, rate: Lanes, chosen: Lanes
) -> None:
    """Step up to 16 of `count` consecutive values, in the lanes where `chosen` is positive."""
    values, firsts, seconds = column
    value, first, second = (
        load_some(values, at, count),
        load_some(firsts, at, count),
        load_some(seconds, at, count),
    )
    squarable = where(abs(grad) > _TINY_GRADIENT, grad, 0.0)
    new_first = BETA1 * first + (1 - BETA1) * grad
    new_second = BETA2 * second + (1 - BETA2) * (squarable * squarable)
    new_first = where(abs(new_first) > _TINY_FIRST, new_first, 0.0)
    new_second = where(new_second > _TINY_SECOND, new_second, 0.0)
    moves = chosen > 0.0
    store_some(
        values, at, count, where(moves, value - rate * new_first / (sqrt(new_second) + EPSILON), value)
    )
    store_some(firsts, at, count, where(moves, new_first, first))
    store_some(seconds, at, count, where(moves, new_second, second))


@kernel
def _update(
    queue: Queue,
    table: Table,
    firsts: Table,
    seconds: Table,
    statistics: np.ndarray,
    view: np.ndarray,
    active: int,
    rates: Rates,
    splats: SplatArrays,
    sums: np.ndarray,
) -> None:
    lens, one = read_lens(view), lanes(1.0)
    basis, unclamped_grad = local_floats(BASIS_SIZE), local_floats(COLORS_SIZE)
    means, scales = (table.means, firsts.means, seconds.means), (table.scales, firsts.scales, seconds.scales)
    rotations = table.rotations, firsts.rotations, seconds.rotations
    opacities = table.opacities, firsts.opacities, seconds.opacities
    sh, sh_size = (table.sh, firsts.sh, seconds.sh), 3 * table.sh.shape[1]
    leading_sh_rates = where(lane_numbers() < 3.0, rates.base_color, rates.harmonics)
    for job in claimed(queue):
        end = min((job + 1) * ROWS_PER_JOB, len(sums))
        for first in range(job * ROWS_PER_JOB, end, WIDTH):
            count = min(end - first, WIDTH)
            radii = load_some(splats.radii, first, count)
            drawn = bits(radii > 0.0)
            if not drawn:
                continue
            summed = load_rows(sums, first, count, WIDTH)
            pull, weight, views, unused = load_rows(statistics, first, count, 4)
            views += where(summed[WEIGHT] > 0.0, 1.0, 0.0)
            store_rows(
                statistics, first, count, (pull + summed[PULL], weight + summed[WEIGHT], views, unused)
            )

            encoded, antialiased = np.bool_(True), np.bool_(False)
            body = read_body(table, first, count, encoded)
            footprint = footprint_of(body, lens, view)
            grad = footprint_grad(body, lens, footprint, summed[:FEATURES_GRAD], encoded, antialiased)[0]
            direction, inverse_distance = ray_to(body, lens)
            write_unclamped_grad(
                splats.colors, first, count, summed[FEATURES_GRAD:_COLORS_END], unclamped_grad
            )
            mean_grad = grad.mean
            if active > 1:
                by_direction = direction_grad(table.sh, first, drawn, active, direction, unclamped_grad)
                mean_grad = plus(mean_grad, ray_grad(direction, inverse_distance, by_direction))
            scale_grad = plus(grad.scale, scaled(lanes(rates.scale_penalty), body.scale))
            opacity_grad = grad.opacity + rates.opacity_penalty * body.opacity * body.transparency

            _adam(opacities, first, count, opacity_grad, lanes(rates.opacities), radii)
            chosen, mean_grad, scale_grad = (
                interleave((radii, radii, radii)),
                interleave(mean_grad),
                interleave(scale_grad),
            )
            for part in range(3):
                at, left = 3 * first + part * WIDTH, 3 * count - part * WIDTH
                _adam(means, at, left, mean_grad[part], lanes(rates.means), chosen[part])
                _adam(scales, at, left, scale_grad[part], lanes(rates.scales), chosen[part])
            chosen_of_four, rotation_grad = (
                interleave((radii, radii, radii, radii)),
                interleave(grad.rotation),
            )
            for part in range(4):
                at, left = 4 * first + part * WIDTH, 4 * count - part * WIDTH
                _adam(rotations, at, left, rotation_grad[part], lanes(rates.rotations), chosen_of_four[part])

            write_basis(direction, basis)
            while drawn:
                lane = lowest_bit(drawn)
                drawn &= drawn - 1
                at = (first + lane) * sh_size
                sh_grad = interleave(coefficients_grad(basis, unclamped_grad, lane))
                _adam(sh, at, 3 * active, sh_grad[0], leading_sh_rates, one)
                if 3 * active > WIDTH:
                    _adam(sh, at + WIDTH, 3 * active - WIDTH, sh_grad[1], lanes(rates.harmonics), one)
                if 3 * active > 2 * WIDTH:
                    _adam(sh, at + 2 * WIDTH, 3 * active - 2 * WIDTH, sh_grad[2], lanes(rates.harmonics), one)
