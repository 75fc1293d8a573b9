"""Chooses how finely each row of a table is stored, and rounds to that.

Rounding to a step q adds q^2 / 12 times the row's sensitivity, the summed square of the picture's derivative.
For a given error, the file is smallest when every row adds the same.
"""

import math

import torch
from torch import Tensor

from mottle.imaging.picture import ANGLE, COLOR, LOG_SCALES, POSITION, breadths, grid_of

_FINEST = 2**-8
_LEAST_ERROR = 1 / 255**2 / 12  # of a value: the photo's own rounding


def choose_steps(table: Tensor, residual: Tensor, share: float, spacing: float) -> tuple[float, ...]:
    """Steps that together add about `share` to the squared error. `spacing` is that of the Gaussians."""
    energy, areas = math.pi * table[COLOR].square().sum(dim=0), breadths(table).square()
    ratio = (table[LOG_SCALES][0] - table[LOG_SCALES][1]).exp()
    error = max(float(residual.square().sum()), _LEAST_ERROR * residual.numel())

    def step(sensitivities: Tensor, coarsest: float, finest: float = _FINEST) -> float:
        best = math.sqrt(12 * share * error / len(table) / max(float(sensitivities.sum()), 1e-30))
        return float(torch.tensor(min(max(best, finest), coarsest)))  # as float32 holds it

    position = step(energy * (ratio + 1 / ratio) / 4, spacing / 4)
    log_scale = step(energy * areas * 3 / 4, 0.5)
    angle = step(energy * areas * (ratio - 1 / ratio).square() / 4, math.pi / 8)
    color = step(torch.full_like(areas, math.pi), 1.0, _FINEST**2)
    return position, position, log_scale, log_scale, angle, *[color] * len(residual)


def codes_of(table: Tensor, steps: tuple[float, ...], width: int, height: int) -> Tensor:
    """[R, N] int32, the inverse of `table_from`."""
    scaled = table.clone()
    scaled[ANGLE] %= math.pi
    scaled[COLOR] *= breadths(table)
    codes = (scaled / table.new_tensor(steps)[:, None]).round().int()
    for row, count in zip(codes[POSITION], grid_of(width, height, steps[0]), strict=True):
        row.clamp_(0, count - 1)
    return codes
