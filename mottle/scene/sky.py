"""The sky of a scene: a far shell of plain Gaussians, which is drawn but is no part of what the scene holds."""

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians

SKY = "sky"  # the attribute that is 1 for the shell's Gaussians and 0 for the others


def sky_rows(gaussians: Gaussians) -> Tensor:
    """[N] True where a Gaussian is marked as sky."""
    marks = gaussians.attributes.get(SKY)
    if marks is None or marks.numel() != len(gaussians):
        return torch.zeros(len(gaussians), dtype=torch.bool, device=gaussians.device)
    return marks.flatten() > 0.5


def without_sky(gaussians: Gaussians) -> Gaussians:
    """What bounds, framing, levelling and meshes go by. It is the scene itself if that has no sky."""
    sky = sky_rows(gaussians)
    return gaussians[~sky] if sky.any() else gaussians
