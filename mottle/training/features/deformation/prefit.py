"""Teaches the network the motion of a scene that a run starts from."""

import numpy as np
import torch
from torch.nn.functional import pad

from mottle.rasterizer import backends
from mottle.scene.gaussians import Gaussians
from mottle.training.features.deformation.control_points import ControlPoints, lengths
from mottle.training.features.deformation.keyframes import MIDDLE
from mottle.training.features.deformation.skinning import Binding
from mottle.training.optim.adam import adam
from mottle.training.optim.moments import GLOBAL

_ROWS = 2_000
_STEPS = 400
_RATE = 3e-3


def prefit(control_points: ControlPoints, scene: Gaussians, generator: torch.Generator) -> None:
    """Fit the paths of some of the `scene`'s moving rows, for as long as each of them shows."""
    rows = (~scene.still_rows()).nonzero()[:, 0]
    sample = scene[rows[torch.randperm(len(rows), generator=generator, device=rows.device)[:_ROWS]]]
    frames, middle = (
        [sample.sliced(time) for time in control_points.keyframes.times.tolist()],
        sample.sliced(MIDDLE),
    )
    paths = torch.stack([frame.means - middle.means for frame in frames], dim=2)
    importance = torch.stack([frame.opacities for frame in frames], dim=1)
    importance /= importance.sum().clamp_min(1e-12)
    binding, points = Binding(middle.means, control_points.anchors), pad(middle.means, (0, 1), value=1.0)
    taken, launcher = np.arange(1, _STEPS + 1), backends.launcher_on(scene.device)
    schedule = _RATE * np.minimum(taken / 20, 1 - (taken - 1) / _STEPS) * GLOBAL.bias_correction(taken)
    learning_rates, moments = (
        scene.means.new_tensor(schedule),
        torch.zeros_like(control_points.weights[None], dtype=torch.int32),
    )
    for step in range(_STEPS):
        with torch.enable_grad():
            weights = control_points.weights.detach().requires_grad_()
            matrices = control_points.key_poses(weights)[:12].unflatten(0, (3, 4)).permute(3, 1, 0, 2)
            gaps = binding.transform(matrices.flatten(2), points).view_as(paths) - paths
            loss = (importance * lengths(gaps.transpose(0, 1) / control_points.span)).sum()
            (grad,) = torch.autograd.grad(loss, weights)
        adam(
            launcher,
            control_points.weights[None],
            moments,
            grad[None],
            learning_rates[step : step + 1],
            GLOBAL,
        )
