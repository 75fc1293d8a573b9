"""The point of the scene that a click is aimed at."""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64
from mottle.viewer.editing.regions import in_camera

REACH = 3.0  # standard deviations
AIM_PIXELS = 1.0  # added to every standard deviation, so that a speck can be hit
LEAST_COVER = 0.05  # of a pixel; what is fainter counts as empty


class Hit(NamedTuple):
    row: int
    point: Tensor  # [3] float64, in the world


@torch.no_grad()
def pick(gaussians: Gaussians, camera: Camera, ray: Tensor) -> Hit | None:
    """Where `ray` [3], from the camera, has passed half of what it meets. So thin haze is seen through.

    Each Gaussian counts where it is densest along the ray, which for a flat one is in its plane.
    """
    turn = as_float64(camera.camera_from_world)[:3, :3]
    centres, direction = in_camera(gaussians, camera), (turn @ (ray / ray.norm())).to(gaussians.means)
    blur = centres[:, 2] * (AIM_PIXELS / camera.fy)
    misses = (centres - (centres @ direction)[:, None] * direction).norm(dim=1)
    near = misses < REACH * (gaussians.log_scales.amax(dim=1).exp() + blur)
    rows = (near & (centres[:, 2] > camera.near)).nonzero()[:, 0]
    rows = rows[centres[rows, 2].argsort()]  # in the order in which they are drawn

    # In each Gaussian's own axes, scaled to make it a unit ball.
    axes = turn @ matrix_from_quaternion(as_float64(gaussians.rotations[rows]))
    scales = as_float64(gaussians.log_scales[rows]).exp().hypot(as_float64(blur[rows])[:, None])
    along = as_float64(direction) @ axes / scales
    offsets = (as_float64(centres[rows])[:, None] @ axes)[:, 0] / scales
    distances = (offsets * along).sum(dim=1) / along.square().sum(dim=1)
    densities = (-0.5 * (offsets - distances[:, None] * along).square().sum(dim=1)).exp()
    alphas = as_float64(gaussians.opacity_logits[rows]).sigmoid() * densities
    cover = 1 - (1 - alphas.where(distances > 0, 0).nan_to_num()).cumprod(dim=0)
    if len(rows) == 0 or cover[-1] < LEAST_COVER:
        return None
    middle = int(torch.searchsorted(cover, cover[-1] / 2))
    return Hit(int(rows[middle]), as_float64(camera.position) + distances[middle] * ray / ray.norm())
