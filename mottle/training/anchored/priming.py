"""Teaches the network the motion of a scene that a run starts from."""

import torch
from torch.nn.functional import pad

from mottle.scene.gaussians import Gaussians
from mottle.training.anchored.keyframes import MIDDLE
from mottle.training.anchored.skeleton import Skeleton, lengths
from mottle.training.anchored.skinning import Binding

_ROWS = 2_000
_STEPS = 400
_RATE = 3e-3


def prime(skeleton: Skeleton, scene: Gaussians, generator: torch.Generator) -> None:
    """Fit the paths of some of the `scene`'s moving rows, for as long as each of them shows."""
    rows = (~scene.still_rows()).nonzero()[:, 0]
    sample = scene[rows[torch.randperm(len(rows), generator=generator, device=rows.device)[:_ROWS]]]
    frames, middle = (
        [sample.sliced(time) for time in skeleton.keyframes.times.tolist()],
        sample.sliced(MIDDLE),
    )
    paths = torch.stack([frame.means - middle.means for frame in frames], dim=2)
    importance = torch.stack([frame.opacities for frame in frames], dim=1)
    importance /= importance.sum().clamp_min(1e-12)
    binding, points = Binding(middle.means, skeleton.anchors), pad(middle.means, (0, 1), value=1.0)
    for step in range(_STEPS):
        with torch.enable_grad():
            weights = skeleton.weights.detach().requires_grad_()
            matrices = skeleton.key_poses(weights)[:12].unflatten(0, (3, 4)).permute(3, 1, 0, 2)
            gaps = binding.transform(matrices.flatten(2), points).view_as(paths) - paths
            loss = (importance * lengths(gaps.transpose(0, 1) / skeleton.span)).sum()
            (grad,) = torch.autograd.grad(loss, weights)
        skeleton.learn(grad, _RATE * min((step + 1) / 20, 1 - step / _STEPS), step + 1)
    skeleton.mark_primed()
