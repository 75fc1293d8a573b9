"""What a CPU does in torch for gradients that do not go straight to Adam. update.py has the fused way."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.scene.motion import FOREVER, HIGHER_POWER_PACE
from mottle.training.optim.adam import adam
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.state import TrainingState

_LEARNING_RATES = {
    "means": "means_lr",
    "log_scales": "scales_lr",
    "rotations": "rotations_lr",
    "opacity_logits": "opacities_lr",
}


def apply_sums(
    state: TrainingState, scheduled: np.void, sums: Mapping[str, Tensor], views: Tensor, batch: int
) -> None:
    """As `Stages.apply`, but `views` stays as it is. Each view that drew a row adds the penalties once."""
    gaussians, count = state.gaussians, state.count
    shares, columns = views[:count] / max(count, 1), gaussians.columns()
    for name, gradient in sums.items():
        if name == "log_scales":
            gradient[:count] += (
                float(scheduled["scale_penalty"]) / 3 * shares[:, None] * gaussians.scales
            ).nan_to_num_(0, 0)
        if name == "opacity_logits":
            opacities = gaussians.opacities
            gradient[:count] += (
                float(scheduled["opacity_penalty"]) * shares * opacities * (1 - opacities)
            ).nan_to_num_(0)
        tables = columns[name], state.moments[name], gradient[:count]
        adam(
            None, *tables, _learning_rates(name, gaussians, scheduled), PER_GAUSSIAN, batch=batch, drawn=views
        )


def torque_and_force(view: Tensor, view_grad: Tensor) -> Tensor:
    """[6] the gradient by a turn of the scene about the camera and by its shift, with colours held fixed."""
    rotation, by_translation = view[:9].view(3, 3), view_grad[9:12]
    by_rotation = view_grad[:9].view(3, 3) - by_translation[:, None] * view[12:15]
    torque = torch.linalg.cross(by_rotation, rotation).sum(dim=0)
    return torch.cat([torque, (by_translation[:, None] * rotation).sum(dim=0)])


def _learning_rates(name: str, gaussians: Gaussians, scheduled: np.void) -> Tensor:
    if name == "motion":
        return _motion_learning_rates(gaussians, scheduled)
    if name != "sh":
        return torch.tensor([scheduled[_LEARNING_RATES[name]]])
    learning_rates = torch.zeros(1, 3 * gaussians.sh.shape[1])
    learning_rates[:, : 3 * coefficient_count(int(scheduled["sh_degree"]))] = float(scheduled["harmonics_lr"])
    learning_rates[:, :3] = float(scheduled["base_color_lr"])
    return learning_rates


def _motion_learning_rates(gaussians: Gaussians, scheduled: np.void) -> Tensor:
    """[N, M] in the units that SCHEDULE_ROW describes."""
    assert gaussians.motion is not None
    basis, log_lifetimes = gaussians.basis, gaussians.moves.log_lifetimes
    inverse_lifetimes = (-log_lifetimes).exp().clamp_min(2)
    units = inverse_lifetimes[:, None].repeat(1, basis.terms)
    if basis.kind == "fourier":
        units[:, 1:] = 1
    else:
        units = (HIGHER_POWER_PACE * units).cumprod(dim=1) / HIGHER_POWER_PACE
    learning_rates = torch.empty_like(gaussians.motion)
    times, lifetimes, translation, rotation = basis.split(learning_rates)
    times.copy_(float(scheduled["times_lr"]) / inverse_lifetimes)
    lifetimes.fill_(float(scheduled["lifetimes_lr"]))
    translation.copy_(float(scheduled["translation_lr"]) * units[..., None])
    rotation.copy_(float(scheduled["rotation_terms_lr"]) * units[:, : basis.turns, None])
    return learning_rates.where((log_lifetimes < FOREVER)[:, None], 0)
