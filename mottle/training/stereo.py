"""Points for a capture that has none, by sweeping planes through pairs of its photos."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from mottle.scene.camera import Camera
from mottle.training.step import Pixels

SIDE = {"cuda": 400, "cpu": 168}  # pixels at which photos are compared
NEIGHBOURS = 4
_PLANES = 96
_PLANES_AT_ONCE = 12
_WINDOW = 5
_UNSEEN_COST = 0.5
_KEPT_SHARE = 0.7  # of a photo's pixels: those whose best depth stands out most


class Thumbnail(NamedTuple):
    camera: Camera
    color: Tensor  # [3, H, W] from 0 to 1
    solid: Tensor  # [H, W] bool: neither transparent nor masked out
    empty: Tensor  # [H, W] bool: wholly transparent, so nothing lies along this ray

    @staticmethod
    def of(camera: Camera, photo: Pixels) -> "Thumbnail":
        camera = camera.limited_to(SIDE[photo.color.device.type])

        def shrunk(layer: Tensor | None) -> Tensor:
            planes = (
                torch.full_like(photo.color[..., :1], 255)
                if layer is None
                else layer.view(*layer.shape[:2], -1)
            )
            return interpolate(
                planes.permute(2, 0, 1)[None] / 255, (camera.height, camera.width), mode="area"
            )[0]

        alpha, kept = shrunk(photo.alpha)[0], shrunk(photo.keep)[0] > 0.99
        return Thumbnail(camera, shrunk(photo.color), kept & (alpha > 0.5), kept & (alpha == 0))


def nearest_views(cameras: Sequence[Camera], index: int) -> list[int]:
    """The closest other cameras that face about the same way from a different place."""
    positions = torch.stack([camera.position for camera in cameras])
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras])
    distances = (positions - positions[index]).norm(dim=1)
    usable = (distances > 0.02 * distances.median()) & (forwards @ forwards[index] > 0.5)
    return [other for other in distances.argsort().tolist() if usable[other]][:NEIGHBOURS]


def sweep(
    view: Thumbnail, neighbours: Sequence[Thumbnail], near: float, far: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """World points [P, 3] and colours [P, 3] of the view's pixels, on the CPU.

    Without neighbours nothing tells depths apart, and they are drawn at random.
    """
    camera, device = view.camera, view.color.device
    x, y = torch.meshgrid(torch.arange(camera.width) + 0.5, torch.arange(camera.height) + 0.5, indexing="xy")
    rays = torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], dim=-1)
    nearness = torch.linspace(1 / far, 1 / near, _PLANES)
    jitter, kept = torch.rand(x.shape, generator=generator), view.solid.cpu()
    if neighbours and kept.any():
        parts = nearness.to(device).split(_PLANES_AT_ONCE)
        costs = torch.cat([_costs(view, neighbours, rays.to(device), part) for part in parts])
        lowest, best = costs.min(dim=0)
        doubt = (lowest / costs.mean(dim=0).clamp_min(1e-6)).cpu()
        kept = kept & (doubt <= doubt[kept].quantile(_KEPT_SHARE))
        plane = (best.cpu() + jitter - 0.5).clamp(0, _PLANES - 1)
    else:
        plane = jitter * (_PLANES - 1)
    points = (rays / (nearness[0] + plane * (nearness[1] - nearness[0]))[..., None])[kept].double()
    return camera.position + points @ camera.camera_from_world[:3, :3], view.color.cpu().permute(1, 2, 0)[
        kept
    ]


def _costs(view: Thumbnail, neighbours: Sequence[Thumbnail], rays: Tensor, nearness: Tensor) -> Tensor:
    """[planes, H, W] how badly the better half of the neighbours match; the others may be occluded."""
    costs = []
    for other in neighbours:
        camera = other.camera
        relative = (camera.camera_from_world @ view.camera.camera_from_world.inverse()).to(rays)
        points = (rays[..., None, :] * relative[:3, :3]).sum(dim=-1) + nearness[
            :, None, None, None
        ] * relative[:3, 3]
        scale = rays.new_tensor([2 * camera.fx / camera.width, 2 * camera.fy / camera.height])
        shift = rays.new_tensor([2 * camera.cx / camera.width - 1, 2 * camera.cy / camera.height - 1])
        grid = points[..., :2] / points[..., 2:].clamp_min(1e-6) * scale + shift
        seen = grid_sample(other.color.expand(len(nearness), -1, -1, -1), grid, align_corners=False)
        cost = (seen - view.color).abs().mean(dim=1).where(grid.abs().amax(dim=-1) < 1, _UNSEEN_COST)
        costs.append(avg_pool2d(cost, _WINDOW, stride=1, padding=_WINDOW // 2, count_include_pad=False))
    return torch.stack(costs, dim=-1).topk((len(costs) + 1) // 2, largest=False).values.mean(dim=-1)


def outside_silhouette(view: Thumbnail, points: Tensor) -> Tensor:
    """[P] whether each point lies where the view shows empty space."""
    camera, pose = view.camera, view.camera.camera_from_world
    x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).unbind(1)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    inside = (z > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    return inside & view.empty.cpu()[y.where(inside, 0).long(), x.where(inside, 0).long()]
