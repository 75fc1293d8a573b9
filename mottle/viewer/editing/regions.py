"""Selection on the screen: the Gaussians whose centres lie under a rectangle, a lasso or a brush."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians

DEPTH_SIZE = 640  # the longest side of the depth map that tells what is hidden
DEPTH_TOLERANCE = 0.02  # of the depth, and beyond two standard deviations


def stencil(shape: str, points: np.ndarray, camera: Camera, radius: float) -> Tensor:
    """[H, W] the pixels that a "rectangle", a "lasso" or a "brush" of that radius covers along `points` [P, 2]."""
    image = Image.new("1", (camera.width, camera.height))
    pen, path = ImageDraw.Draw(image), [(x, y) for x, y in points.tolist()]
    if shape == "rectangle":
        corners = points[[0, -1]]
        pen.rectangle([*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()], fill=1)
    elif shape == "lasso":
        pen.polygon([*path, path[0]], fill=1)
    else:
        pen.line(path, fill=1, width=max(1, round(2 * radius)))
        for x, y in path:
            pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1)
    return torch.from_numpy(np.array(image))


def in_camera(gaussians: Gaussians, camera: Camera) -> Tensor:
    """[N, 3] the centres in the camera's axes."""
    pose = camera.relative_to(gaussians.origin).camera_from_world.to(gaussians.means)
    return torch.addmm(pose[:3, 3], gaussians.means, pose[:3, :3].T)


def under(pixels: Tensor, gaussians: Gaussians, camera: Camera) -> Tensor:
    """[N] whether each centre is drawn at one of `pixels` [H, W], at any depth."""
    on_screen, places, _ = _project(gaussians, camera)
    return on_screen & pixels.to(gaussians.device).flatten()[places]


@torch.no_grad()
def unhidden(gaussians: Gaussians, camera: Camera) -> Tensor:
    """[N] whether each lies in or before the surface that the camera sees."""
    camera = camera.limited_to(DEPTH_SIZE)
    surface = render(replace(gaussians, decoder=None), camera, sh_degree=0, surface=True).median_depth
    assert surface is not None
    _, places, depths = _project(gaussians, camera)
    limits = surface.where(surface > 0, torch.inf).flatten()[places] * (1 + DEPTH_TOLERANCE)
    return depths - 2 * gaussians.log_scales.amax(dim=1).exp() <= limits


def _project(gaussians: Gaussians, camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """[N] each: whether the centre is in the picture, the number of its pixel if so, and its depth."""
    x, y, z = in_camera(gaussians, camera).unbind(dim=1)
    u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    on_screen = (z > camera.near) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    return on_screen, (v.long() * camera.width + u.long()).where(on_screen, 0), z
