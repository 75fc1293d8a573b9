"""The sky of a scene: a far shell of plain Gaussians, which is drawn but is no part of what the scene holds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

SKY = "sky"  # the attribute that is 1 for the shell's Gaussians and 0 for the others

_SAMPLE_SIZE = 50_000
_FEWEST, _LEAST_SHARE = 32, 0.004  # of the Gaussians, in a shell that is found without marks
_THICKNESS = 0.12  # of its radius, to each side; it need not be centred on the scene
_NARROWEST = 0.98  # the length of its mean direction; a cone of 16 degrees to each side has this


def sky_rows(gaussians: Gaussians) -> Tensor:
    """[N] True where a Gaussian is marked as sky."""
    marks = gaussians.attributes.get(SKY)
    if marks is None or marks.numel() != len(gaussians):
        return torch.zeros(len(gaussians), dtype=torch.bool, device=gaussians.device)
    return marks.flatten() > 0.5


def without_sky(gaussians: Gaussians, cameras: Sequence[Camera] = ()) -> Gaussians:
    """What bounds, framing, levelling and meshes go by. It is the scene itself if that has no sky.

    Most formats lose the marks, so in a scene without any, a far shell counts as the sky. If most of the
    `cameras` stand well out towards it, it is the wall of a round room instead.
    """
    if SKY in gaussians.attributes:
        sky = sky_rows(gaussians)
    else:
        sky = _far_shell(gaussians.means.detach(), [each.relative_to(gaussians.origin) for each in cameras])
    return gaussians[~sky] if sky.any() else gaussians


def _far_shell(points: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """[N] the outermost points, if they lie at one distance all around the others, beyond a nearly empty space."""
    none = torch.zeros_like(points[:, 0], dtype=torch.bool)
    sample = points[:: len(points) // _SAMPLE_SIZE + 1].float()
    if len(sample := sample[sample.isfinite().all(dim=1)]) < 2 * _FEWEST:
        return none
    center = sample.median(dim=0).values
    distances = (sample - center).norm(dim=1)
    radius = distances.quantile(1 - _LEAST_SHARE / 2)
    shares = distances / radius
    shell = (shares - 1).abs() < _THICKNESS
    count, inner, between = (
        shell.sum(),
        (shares < 1 / 3).sum(),
        ((shares > 0.5) & (shares < 1) & ~shell).sum(),
    )
    is_wide = normalize(sample[shell] - center, dim=1).mean(dim=0).norm() < _NARROWEST
    if min(count, inner) < _FEWEST or between > count / 4 or not is_wide:
        return none
    if 2 * sum(bool((each.position.to(center) - center).norm() > radius / 3) for each in cameras) > len(
        cameras
    ):
        return none
    return ((points - center).norm(dim=1) / radius - 1).abs() < _THICKNESS
