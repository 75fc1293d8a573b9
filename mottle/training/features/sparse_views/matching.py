"""A depth for every pixel of a few photos: a plane sweep, smoothed by semi-global matching.

Depths are held as their inverse, "inverse depth", in which a pixel's shift between two photos is about linear.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from mottle.gpu.devices import sent
from mottle.rasterizer import backends
from mottle.scene.camera import Camera
from mottle.training.features.sparse_views.paths import path_costs
from mottle.training.init import stereo
from mottle.training.init.stereo import Thumbnail

_NEIGHBOURS = 3
_WORST_COST = 0.12  # a mean difference of colour; anything worse is simply no match
_UNSEEN_COST = 0.6 * _WORST_COST
_EDGE_WEIGHT = 2.0  # of a pixel's contrast with its surroundings, beside its colour
_PLANES_AT_ONCE = {"cuda": 64, "cpu": 8}
_AGREEMENT = 1.0  # pixels


def neighbours_of(cameras: Sequence[Camera], index: int) -> list[int]:
    """The nearest other cameras that stand apart from it and do not face the other way."""
    positions = torch.stack([camera.position for camera in cameras]).double()
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras]).double()
    distances = (positions - positions[index]).norm(dim=1)
    usable = (distances > 0.02 * distances.max()) & (forwards @ forwards[index] > 0.3)
    order = distances.argsort(stable=True)
    return order[usable[order]][:_NEIGHBOURS].tolist()


def match(view: Thumbnail, others: Sequence[Thumbnail], planes: Tensor) -> Tensor:
    """[H, W] inverse depth, between the evenly spaced `planes` [D]."""
    colors, launcher = view.looks[:3].permute(1, 2, 0), backends.launcher_on(planes.device)
    total = path_costs(_sweep(view, others, planes), colors, launcher)
    best = total.argmin(dim=2, keepdim=True).clamp(1, len(planes) - 2)
    before, least, after = (total.gather(2, best + step) for step in (-1, 0, 1))
    between = ((before - after) / (2 * (before + after - 2 * least)).clamp_min(1e-9)).clamp(-0.5, 0.5)
    return (planes[0] + (planes[1] - planes[0]) * (best + between))[..., 0]


def confirmed(camera: Camera, inverse_depth: Tensor, other: Camera, its_inverse_depth: Tensor) -> Tensor:
    """[H, W] where a pixel, followed into the other photo and back by that one's depth, comes home."""
    points = points_of(camera, inverse_depth)
    there, seen = stereo.pixels_of(other, points)
    places = (there[:, 1].long() * other.width + there[:, 0].long()).where(seen, 0)
    rays = stereo.in_camera(other, points)
    theirs = stereo.in_world(other, rays / (rays[:, 2] * its_inverse_depth.flatten()[places])[:, None])
    missed = (stereo.pixels_of(camera, theirs)[0] - stereo.pixels_of(camera, points)[0]).norm(dim=1)
    return (seen & (missed < _AGREEMENT)).view_as(inverse_depth)


def points_of(camera: Camera, inverse_depth: Tensor) -> Tensor:
    """[H * W, 3] in the world."""
    rays = stereo.rays_through(camera, torch.arange(inverse_depth.numel(), device=inverse_depth.device))
    return stereo.in_world(camera, rays / inverse_depth.reshape(-1, 1))


def _looks(view: Thumbnail) -> Tensor:
    """[4, H, W] colour, and contrast with the surroundings, which a change of exposure hardly alters."""
    grey = view.looks[:3].mean(dim=0, keepdim=True)
    contrast = grey - avg_pool2d(pad(grey, (2, 2, 2, 2), "replicate"), 5, stride=1)
    return torch.cat([view.looks[:3], _EDGE_WEIGHT * contrast])


def _sweep(view: Thumbnail, others: Sequence[Thumbnail], planes: Tensor) -> Tensor:
    """[H, W, D] how badly each depth matches. The best neighbour counts double: the others may be occluded."""
    camera, looks = view.camera, _looks(view)
    rays = stereo.rays_through(camera, torch.arange(looks[0].numel(), device=looks.device))
    costs = looks.new_empty(len(others), len(planes), camera.height, camera.width)
    for into, other in zip(costs, others, strict=True):
        its, theirs, size = other.camera, _looks(other)[None], _PLANES_AT_ONCE[looks.device.type]
        start = stereo.in_camera(its, sent(camera.position, rays)[None])
        towards = stereo.in_camera(its, stereo.in_world(camera, rays)) - start
        lens = rays.new_tensor([2 * its.fx / its.width, 2 * its.fy / its.height])
        middle = rays.new_tensor([2 * its.cx / its.width - 1, 2 * its.cy / its.height - 1])
        for part, inverse_depth in zip(into.split(size), planes.split(size), strict=True):
            x, y, z = towards.T[:, None] + start.T[..., None] * inverse_depth[:, None]
            x, y = lens[0] * x / z + middle[0], lens[1] * y / z + middle[1]
            seen = (z > 0) & (x.abs().maximum(y.abs()) < 1)
            grid = torch.stack([x, y], dim=-1).nan_to_num_(0, 0, 0)[None]
            sampled = grid_sample(theirs, grid, padding_mode="border", align_corners=False)[0]
            cost = sampled.sub_(looks.flatten(1)[:, None]).abs_().mean(dim=0).clamp_max_(_WORST_COST)
            part.copy_(_blurred(cost.where(seen, _UNSEEN_COST).view_as(part)))
    return ((costs.amin(dim=0) + costs.mean(dim=0)) / 2).permute(1, 2, 0).contiguous()


def _blurred(planes: Tensor) -> Tensor:
    """[D, H, W] means of 3x3 pixels."""
    wide = pad(planes, (1, 1, 1, 1), "replicate")
    rows = wide[:, :-2] + wide[:, 1:-1] + wide[:, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def filled(inverse_depth: Tensor, sure: Tensor) -> Tensor:
    """With the second farthest of the next `sure` values left, right, up and down in the other pixels.

    Those are mostly background that something hides from the neighbours.
    """
    known, found = inverse_depth.where(sure, torch.inf), []
    for dim in (0, 1):
        for side in ([], [dim]):
            places = torch.arange(sure.shape[dim], device=sure.device).unsqueeze(1 - dim)
            last = places.where(sure.flip(side), 0).cummax(dim).values
            found.append(known.flip(side).gather(dim, last).flip(side))
    farthest, second, *_ = torch.stack(found).sort(dim=0).values
    return second.where(second.isfinite(), farthest.where(farthest.isfinite(), inverse_depth))
