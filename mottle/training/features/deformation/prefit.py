"""Teaches the networks the motion of a scene that a run starts from."""

import numpy as np
import torch
from torch.nn.functional import pad

from mottle.rasterizer import backends
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import multiply_quaternions
from mottle.training.features.deformation.control_points import ControlPoints, lengths
from mottle.training.features.deformation.keyframes import MIDDLE
from mottle.training.features.deformation.skinning import Binding
from mottle.training.optim.adam import adam
from mottle.training.optim.moments import GLOBAL

_ROWS = 2_000
_STEPS = 400
_RATE = 3e-3


def prefit(control_points: ControlPoints, scene: Gaussians, generator: torch.Generator) -> None:
    """Fit the paths and turns of some of the `scene`'s moving rows, for as long as each of them shows."""
    rows = (~scene.still_rows()).nonzero()[:, 0]
    sample = scene[rows[torch.randperm(len(rows), generator=generator, device=rows.device)[:_ROWS]]]
    frames, middle = (
        [sample.sliced(time) for time in control_points.keyframes.times.tolist()],
        sample.sliced(MIDDLE),
    )
    paths = torch.stack([frame.means - middle.means for frame in frames], dim=2)
    undone = (
        middle.rotations
        * middle.rotations.new_tensor([1, -1, -1, -1])
        / middle.rotations.square().sum(dim=1, keepdim=True)
    )
    turns = torch.stack([multiply_quaternions(frame.rotations, undone)[:, 1:].T for frame in frames], dim=2)
    arms = 2 * middle.scales.amax(dim=1, keepdim=True)  # how far a turn of 1 moves a Gaussian's tip
    importance = torch.stack([frame.opacities for frame in frames], dim=1)
    importance /= importance.sum().clamp_min(1e-12)
    binding, points = Binding(middle.means, control_points.anchors), pad(middle.means, (0, 1), value=1.0)
    taken, launcher = np.arange(1, _STEPS + 1), backends.launcher_on(scene.device)
    schedule = _RATE * np.minimum(taken / 20, 1 - (taken - 1) / _STEPS) * GLOBAL.bias_correction(taken)
    assert control_points.field_weights is not None
    networks, learning_rates = (
        (control_points.weights, control_points.field_weights),
        scene.means.new_tensor(schedule),
    )
    moments = [torch.zeros_like(each[None], dtype=torch.int32) for each in networks]
    inputs = control_points.field_inputs(middle.means)
    for step in range(_STEPS):
        with torch.enable_grad():
            weights, field_weights = leaves = [each.detach().requires_grad_() for each in networks]
            poses, corrections = (
                control_points.key_poses(weights),
                control_points.key_corrections(field_weights, inputs).mT,
            )
            matrices = poses[:12].unflatten(0, (3, 4)).permute(3, 1, 0, 2)
            gaps = (binding.transform(matrices.flatten(2), points).view_as(paths) - paths).transpose(
                0, 1
            ) + corrections[:3]
            turned = binding.blend(poses[13:].flatten(0, 1)).unflatten(0, (3, -1)).mT + corrections[3:]
            errors = lengths(gaps / control_points.span) + lengths(
                (turned - turns) * arms / control_points.span
            )
            grads = torch.autograd.grad((importance * errors).sum(), leaves)
        for values, words, grad in zip(networks, moments, grads, strict=True):
            adam(launcher, values[None], words, grad[None], learning_rates[step : step + 1], GLOBAL)
