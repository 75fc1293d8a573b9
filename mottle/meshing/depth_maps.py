"""Renders the depth and colour that are fused, and keeps them in flat arrays for the kernel."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.rasterizer.rendering import Rendering, render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.features.surface.losses import plane_normals

SOLID = 0.5  # a pixel with this much alpha shows a surface
CLEAR = 0.2  # one with less shows that its whole ray is empty
GRAZING = 0.1  # the cosine below which depth is more likely a step between two surfaces than one of them
BYTES_PER_PIXEL = 8


class RenderedDepths(NamedTuple):
    """The pixels of all views, row by row and view after view."""

    depths: np.ndarray  # [pixels] float32 camera z; infinite where the ray is empty, 0 where it tells nothing
    looks: np.ndarray  # [pixels, 4] uint8: colour, and the cosine between the ray and the surface's normal
    starts: np.ndarray  # [views + 1] int64


def render_depth_maps(
    scene: Gaussians, cameras: Sequence[Camera], shown: Iterable[Camera], antialiased: bool | None
) -> RenderedDepths:
    """`shown` yields the same `cameras`, and may report progress as it does."""
    starts = np.cumsum([0, *(camera.width * camera.height for camera in cameras)], dtype=np.int64)
    maps = RenderedDepths(np.empty(starts[-1], np.float32), np.empty((starts[-1], 4), np.uint8), starts)
    for index, camera in enumerate(shown):
        depth, look = depth_map(render(scene, camera, antialiased=antialiased, surface=True), camera)
        pixels = slice(starts[index], starts[index + 1])
        maps.depths[pixels], maps.looks[pixels] = depth.flatten().cpu(), look.flatten(0, 1).cpu()
    return maps


def depth_map(rendering: Rendering, camera: Camera) -> tuple[Tensor, Tensor]:
    """[H, W] and [H, W, 4], as in `RenderedDepths`."""
    alpha = rendering.alpha
    depth = rendering.median_depth
    assert depth is not None
    cosine = _cosines(depth, camera)
    color = rendering.color / alpha.clamp_min(SOLID)[..., None]
    look = torch.cat([color, cosine[..., None]], dim=-1).nan_to_num_().clamp_(0, 1).mul_(255).round_().byte()
    return depth.where(cosine >= GRAZING, 0).where(alpha >= CLEAR, torch.inf), look


def _cosines(depth: Tensor, camera: Camera) -> Tensor:
    """[H, W] how squarely each ray meets the surface that the depths of its neighbours describe."""
    x = (torch.arange(camera.width, device=depth.device) + 0.5 - camera.cx) / camera.fx
    y = ((torch.arange(camera.height, device=depth.device) + 0.5 - camera.cy) / camera.fy)[:, None]
    near = (1 / depth).where(depth > 0, 0)
    a, b, c = plane_normals(pad(near[None], (1, 1, 1, 1), mode="replicate")[0], x, y, camera)
    squared = (a.square() + b.square() + c.square()) * (x * x + y * y + 1)
    return (near * squared.rsqrt()).nan_to_num_(0, 0)


def surface_points(depth: np.ndarray, camera: Camera, stride: int) -> np.ndarray:
    """[P, 3] float64, in the camera's world: what every `stride`-th row and column of `depth` [H W] shows."""
    some = depth.reshape(camera.height, camera.width)[::stride, ::stride]
    rows, columns = np.nonzero((some > 0) & (some < np.inf))
    z = some[rows, columns]
    x, y = (stride * columns + 0.5 - camera.cx) / camera.fx, (stride * rows + 0.5 - camera.cy) / camera.fy
    pose = camera.camera_from_world.numpy()
    return (np.stack([x * z, y * z, z], axis=1) - pose[:3, 3]) @ pose[:3, :3]
