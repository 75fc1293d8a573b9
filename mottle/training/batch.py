"""Gradients that add up over several views, and the Adam step on their mean.

With B views, rates are multiplied by sqrt(B), epsilon is divided by it, and the betas are raised to the
power B (Zhao et al. 2024). One such step then does about what B single ones would, so schedules count photos.
"""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mottle.gpu.devices import sent
from mottle.rasterizer.stages import Columns
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.scene.motion import FOREVER, HIGHER_POWER_PACE
from mottle.training.optim.state import TrainingState
from mottle.training.parts import COLORS, PULL, WEIGHT, Sight, Sink
from mottle.training.step import BETA1, BETA2, EPSILON


class Batch:
    def __init__(self, state: TrainingState, sink: Sink) -> None:
        self._state, self._sink, self._views = state, sink, 0
        self._sums = Columns(*map(torch.zeros_like, Columns.of(state.parameters)))
        self._drawn = torch.zeros_like(state.statistics[:, 0], dtype=torch.bool)

    def add(self, sight: Sight, sums: Tensor) -> Tensor:
        """Like `Parts.update`, but the rows stay as they are until `apply`."""
        state, planned, (_, colors, radii) = self._state, sight.planned, sight.splats
        into, drawn = Columns(*(column[: state.count] for column in self._sums)), radii > 0
        geometry_grad, colors_grad = sums[:, :COLORS].clone(), sums[:, COLORS:].contiguous()
        geometry_grad[:, PULL:] = 0
        view_grad = self._sink.accumulate(sight, geometry_grad, colors_grad, into)

        gaussians, per_row = state.gaussians, 1 / max(state.count, 1)
        by_scale = per_row / 3 * float(planned["scale_penalty"]) * gaussians.scales
        by_opacity = (
            per_row * float(planned["opacity_penalty"]) * gaussians.opacities * (1 - gaussians.opacities)
        )
        into.scales.add_(by_scale.where(drawn[:, None], 0))
        into.opacities.add_(by_opacity.where(drawn, 0))
        state.statistics[: state.count, :2] += sums[:, PULL:COLORS]
        state.statistic("views").add_(sums[:, WEIGHT] > 0)
        self._drawn[: state.count] |= drawn
        self._views += 1
        by_log_gain = (colors * colors_grad).where(drawn[:, None], 0).sum(dim=0)[:3]
        return torch.cat([_torque_and_force(_sent(sight.view, view_grad), view_grad), by_log_gain])

    def apply(self, planned: np.void) -> None:
        """At the rates of the batch's last step."""
        state, views = self._state, self._views
        numbers = _sent([BETA1**views, BETA2**views, EPSILON / math.sqrt(views), 1 / views], state.statistics)
        columns = Columns.of(state.parameters), state.moments, self._sums
        for *tables, rates in zip(*columns, rates_of(state.gaussians, planned), strict=True):
            if rates.numel():
                values, words, grad = (table[: state.count].unsqueeze(1).flatten(1) for table in tables)
                self._sink.adam(values, words, grad, math.sqrt(views) * rates, self._drawn, numbers)
        self._drawn.zero_()
        self._views = 0

    def discard(self) -> None:
        for column in (*self._sums, self._drawn):
            column.zero_()
        self._views = 0


def rates_of(gaussians: Gaussians, planned: np.void) -> Columns:
    """For each column flattened to [N, K], its rates as [1, K] or [N, K]."""
    harmonics = np.zeros(3 * gaussians.sh.shape[1])
    harmonics[: 3 * coefficient_count(int(planned["sh_degree"]))] = planned["harmonics_rate"]
    harmonics[:3] = planned["base_color_rate"]
    widths = {"means": 3, "scales": 3, "rotations": 4, "opacities": 1}
    rows = [*(np.full(width, planned[f"{name}_rate"]) for name, width in widths.items()), harmonics]
    shared = _sent(np.concatenate(rows)[None], gaussians.means).split([*map(len, rows)], dim=1)
    return Columns._make([*shared, _motion_rates(gaussians, planned)])


def _motion_rates(gaussians: Gaussians, planned: np.void) -> Tensor:
    if gaussians.motion is None:
        return gaussians.means.new_empty(1, 0)
    basis, log_lifetimes, rates = (
        gaussians.basis,
        gaussians.moves.log_lifetimes,
        torch.empty_like(gaussians.motion),
    )
    briefness = (-log_lifetimes).exp().clamp_min(2)
    units = briefness[:, None].repeat(1, basis.terms)
    if basis.kind == "fourier":
        units[:, 1:] = 1
    else:
        units = (HIGHER_POWER_PACE * units).cumprod(dim=1) / HIGHER_POWER_PACE
    parts = basis.split(rates)
    parts.times.copy_(float(planned["times_rate"]) / briefness)
    parts.log_lifetimes.fill_(float(planned["lifetimes_rate"]))
    parts.travel.copy_(float(planned["travel_rate"]) * units[..., None])
    parts.turning.copy_(float(planned["turning_rate"]) * units[:, : basis.turns, None])
    return rates.where((log_lifetimes < FOREVER)[:, None], 0)


def _torque_and_force(view: Tensor, view_grad: Tensor) -> Tensor:
    """[6] the gradient by a turn of the scene about the camera and by its shift, with colours held fixed."""
    rotation, by_translation = view[:9].view(3, 3), view_grad[9:12]
    by_rotation = view_grad[:9].view(3, 3) - by_translation[:, None] * view[12:15]
    torque = torch.linalg.cross(by_rotation, rotation).sum(dim=0)
    return torch.cat([torque, (by_translation[:, None] * rotation).sum(dim=0)])


def _sent(values: ArrayLike, like: Tensor) -> Tensor:
    return sent(torch.tensor(np.asarray(values), dtype=like.dtype), like)
