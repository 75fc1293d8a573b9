"""The specification of the shadow pass: every point against every Gaussian, in float64.

The light is a camera. A point's ray to it is dimmed by each planar splat whose plane it crosses on the way, so a
surface of large, flat Gaussians does not shadow itself, as it would if their centres' depths were compared.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.rasterizer.conventions import DILATION
from mottle.rasterizer.reference import alphas_of, drawable_rows, project
from mottle.rasterizer.reference_planes import gaussian_planes
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

SOLID_ALPHA = 0.15  # a fainter splat dims a ray, and is not what the ray hits


class Shadow(NamedTuple):
    """A point that is not finite, or is outside the light's picture, is lit and has no occluder."""

    transmittance: Tensor  # [P] from 0 to 1, without gradient
    occluder: Tensor  # [P] int32 the row of the first solid splat from the point towards the light, or -1


@torch.no_grad()
def shadow(gaussians: Gaussians, light: Camera, points: Tensor) -> Shadow:
    """For `points` [P, 3], which like the `light` are relative to the scene's origin."""
    pose, gaussians = light.camera_from_world.double(), gaussians.to(torch.float64)
    rows = drawable_rows(gaussians, pose, light.near, None)
    drawn = gaussians[rows]
    centers, covariances, _ = project(drawn, pose, light)
    dilated = covariances + DILATION * torch.eye(2, dtype=torch.float64)

    x, y, depths = (points.double() @ pose[:3, :3].T + pose[:3, 3]).T
    x, y = light.fx * x / depths + light.cx, light.fy * y / depths + light.cy
    inside = (depths > light.near) & (x >= 0) & (x < light.width) & (y >= 0) & (y < light.height)
    offsets = (torch.stack([x, y], dim=1)[:, None] - centers)[None]
    alphas = alphas_of(
        torch.einsum("hpni,nij,hpnj->hpn", offsets, dilated.inverse(), offsets), drawn.opacities
    )[0]
    crossings = gaussian_planes(drawn, pose, light, offsets)[0][0]
    alphas = alphas.where(inside[:, None] & (crossings < depths[:, None]), 0)
    deepest, which = crossings.where(alphas >= SOLID_ALPHA, 0).max(dim=1)
    return Shadow((1 - alphas).prod(dim=1), rows[which].where(deepest > 0, -1).int())
