"""Surface points from the photos: sampled pixels are followed along their rays through neighbouring views."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, avg_pool3d, grid_sample, interpolate, pad

from mottle.gpu.devices import sent
from mottle.scene.camera import Camera
from mottle.training.init.filling import filled
from mottle.training.problem import Pixels

NEIGHBOURS = 4
KEPT_SHARE = 0.8  # of the rays: those whose best depth stands out most. Fewer would leave plain walls bare
_BASELINE = 0.15  # the best, over the nearest depth
_PLANES = 128
_RAYS_AT_ONCE = {"cuda": 8192, "cpu": 256}  # for the one's launches, and for the other's cache
_UNSEEN_COST = 0.5
# A match is unique if its cost, with that of noise, is under this share of the best of those some planes away.
_UNIQUENESS, _NOISE, _RIVAL_DISTANCE = 0.9, 0.003, 8
_RAYS_PER_CELL, _PLANES_PER_LAYER = 3, 3  # a ray is compared with those in the 3x3x3 voxels around it
_LEAST_AGREEMENT, _FEWEST_AGREEING = 0.3, 3
_PLAIN_SHARE = 0.1  # of the rays that have no sure match nearby
_RING = ((2, 0), (2, 2), (0, 2), (-2, 2), (-2, 0), (-2, -2), (0, -2), (2, -2))  # eighths of a turn


class Thumbnail(NamedTuple):
    camera: Camera
    looks: Tensor  # [11, H, W] each pixel's colour from 0 to 1, then the brightness on a ring around it
    solid: Tensor  # [H, W] bool: neither transparent nor masked out
    empty: Tensor  # [H, W] bool: wholly transparent, so nothing lies along this ray

    @staticmethod
    def of(camera: Camera, photo: Pixels, side: int) -> "Thumbnail":
        camera = camera.limited_to(side)
        height, width = camera.height, camera.width
        color, (alpha,), (keep,) = (shrunk(layer, camera, photo.color.device) for layer in photo)
        kept = keep > 0.99
        grey = avg_pool2d(pad(color.mean(dim=0, keepdim=True), (3, 3, 3, 3), "replicate"), 3, stride=1)[0]
        ring = [grey[2 + y : 2 + y + height, 2 + x : 2 + x + width] for x, y in _RING]
        looks = torch.stack([*color, *ring])
        return Thumbnail(camera, looks, kept & (alpha > 0.5), kept & (alpha == 0))


def shrunk(layer: Tensor | None, camera: Camera, device: torch.device) -> Tensor:
    """[C, H, W] from 0 to 1: a layer of a photo at the camera's size, or ones if the photo lacks it."""
    if layer is None:
        return torch.ones(1, camera.height, camera.width, device=device)
    planes = layer.view(*layer.shape[:2], -1).permute(2, 0, 1)
    return interpolate(planes[None] / 255, (camera.height, camera.width), mode="area")[0]


def sample_pixels(mask: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """At most `count` places in the flattened `mask` where it is set, in ascending order."""
    pixels = mask.flatten().nonzero()[:, 0]
    order = torch.randperm(len(pixels), generator=generator, device=mask.device)
    return pixels[order[: max(count, 0)].sort().values]


def rays_through(camera: Camera, pixels: Tensor) -> Tensor:
    """[P, 3] the points at depth 1 in the camera's axes, for places in its flattened image."""
    x, y = pixels % camera.width + 0.5, pixels // camera.width + 0.5
    return torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], dim=1)


def partners(poses: Tensor, index: int, near: float, widest: float = math.inf) -> list[int]:
    """Other cameras that face about the same way, from far enough to tell depths beyond `near` apart.

    `poses` is [V, 4, 4]. The very closest cameras would not do: in a video they are almost the same view.
    None is farther off than `widest` times `near`.
    """
    positions, forwards = -(poses[:, :3, :3] * poses[:, :3, 3:]).sum(dim=1), poses[:, 2, :3]
    distances = (positions - positions[index]).norm(dim=1)
    usable = (distances > 0.02 * distances.median()) & (forwards @ forwards[index] > 0.5)
    usable &= distances <= widest * near
    order = (distances / (_BASELINE * near)).log().abs().argsort()
    return order[usable[order]][:NEIGHBOURS].tolist()


def sweep(
    view: Thumbnail,
    neighbours: Sequence[Thumbnail],
    depths: tuple[float, float],
    count: int,
    generator: torch.Generator,
    *,
    checked: bool = False,
) -> tuple[Tensor, Tensor]:
    """Up to `count` world points [P, 3] between the two `depths`, and their colours [P, 3].

    Without neighbours nothing tells depths apart, and they are drawn at random. If `checked`, doubtful matches are left
    out, which suits a capture that has points of its own.
    """
    camera, device = view.camera, view.looks.device
    pixels = sample_pixels(view.solid, round(count / KEPT_SHARE), generator)
    rays = rays_through(camera, pixels)
    looks, jitter = view.looks.flatten(1)[:, pixels], rays.new_empty(len(rays)).uniform_(generator=generator)
    farthest, stride = 1 / depths[1], (1 / depths[0] - 1 / depths[1]) / (_PLANES - 1)

    if neighbours and len(pixels):
        inverse_depth = farthest + stride * torch.arange(_PLANES, device=device)
        matchers = [Matcher(camera, other, rays, looks) for other in neighbours]
        parts = range(0, len(pixels), size := _RAYS_AT_ONCE[device.type])
        found = [_best_planes(matchers, slice(first, first + size), inverse_depth) for first in parts]
        best, doubt, unique = map(torch.cat, zip(*found, strict=True))
        planes = (best + jitter - 0.5).clamp(0, _PLANES - 1)
    else:
        planes, doubt = jitter * (_PLANES - 1), rays.new_empty(len(rays)).uniform_(generator=generator)
    if checked and neighbours and len(pixels):
        planes, kept = _checked(camera, pixels, planes, unique, jitter)
    else:
        kept = doubt.argsort()[: math.ceil(KEPT_SHARE * len(pixels))]
    points = rays[kept] / (farthest + stride * planes[kept, None])
    return in_world(camera, points), looks[:3, kept].T


def _checked(
    camera: Camera, pixels: Tensor, planes: Tensor, unique: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor]:
    """The rays' planes, and which to keep: those with a `unique` match that the rays around them bear out.

    A plain wall matches at any depth. It gets a few points, at depths that are filled in from its edges.
    """
    size = max(1, round(math.sqrt(_RAYS_PER_CELL * camera.width * camera.height / len(pixels))))
    shape = -(-camera.height // size), -(-camera.width // size)
    cells = pixels // camera.width // size * shape[1] + pixels % camera.width // size
    layers = -(-_PLANES // _PLANES_PER_LAYER)
    voxels = cells * layers + planes.long() // _PLANES_PER_LAYER
    counts = planes.new_zeros(math.prod(shape) * layers).index_add_(0, voxels, unique.float())
    around = avg_pool3d(pad(counts.view(1, *shape, layers), (1,) * 6), 3, 1, divisor_override=1)[0]
    agreeing, voters = around.flatten()[voxels], around.sum(dim=2).flatten()[cells] / 3
    sure = unique & (agreeing >= (_LEAST_AGREEMENT * voters).clamp_min(_FEWEST_AGREEING))

    sums = planes.new_zeros(math.prod(shape), 2).index_add_(
        0, cells, torch.stack([planes * sure, sure.float()], dim=1)
    )
    between = filled(sums[:, 0].view(1, *shape), sums[:, 1].view(shape)).flatten()[cells]
    spare = (sums[cells, 1] == 0) & (draws < _PLAIN_SHARE) & sure.any()
    return planes.where(sure, between), (sure | spare).nonzero()[:, 0]


class Matcher:
    """Some rays of one view, as a neighbour sees them."""

    def __init__(self, camera: Camera, other: Thumbnail, rays: Tensor, looks: Tensor) -> None:
        relative = other.camera.camera_from_world.double() @ camera.camera_from_world.double().inverse()
        its = other.camera
        across, down = 2 / its.width, 2 / its.height  # its image spans -1 to 1
        lens = relative.new_tensor(
            [[across * its.fx, 0, across * its.cx - 1], [0, down * its.fy, down * its.cy - 1], [0, 0, 1]]
        )
        self._other, self._at_infinity = other, _turned(rays, lens @ relative[:3, :3])
        self._parallax = sent(lens @ relative[:3, 3], rays)
        roll = round(math.atan2(relative[1, 0], relative[0, 0]) / (math.pi / 4))
        self._looks = torch.cat([looks[:3], looks[3:].roll(roll, dims=0)])

    def costs(self, part: slice, inverse_depth: Tensor, unseen: float = _UNSEEN_COST) -> Tensor:
        """[rays, planes] how badly the neighbour matches."""
        x, y, z = self._at_infinity[part].T[..., None] + self._parallax[:, None, None] * inverse_depth
        seen = x.abs().maximum(y.abs()) < z
        z = z.where(seen, torch.inf)
        grid = torch.stack([x / z, y / z], dim=-1)[None]
        theirs = grid_sample(self._other.looks[None], grid, padding_mode="border", align_corners=False)[0]
        return theirs.sub_(self._looks[:, part, None]).abs_().mean(dim=0).where(seen, unseen)


def _best_planes(matchers: Sequence[Matcher], part: slice, inverse_depth: Tensor) -> tuple[Tensor, ...]:
    """Each ray's plane, its doubt, and whether no other plane comes close.

    Only the best two neighbours count: the others may be occluded."""
    lowest = second = matchers[0].costs(part, inverse_depth)
    for index, matcher in enumerate(matchers[1:]):
        costs = matcher.costs(part, inverse_depth)
        higher = lowest.maximum(costs)
        lowest, second = lowest.minimum(costs), second.minimum(higher) if index else higher
    costs = lowest + second
    least, best = costs.min(dim=1)
    seen = second < _UNSEEN_COST
    doubt = (least + 1e-3) / ((costs * seen).sum(dim=1) / seen.sum(dim=1).clamp_min(1) + 1e-3)
    apart = (torch.arange(costs.shape[1], device=costs.device) - best[:, None]).abs() > _RIVAL_DISTANCE
    rival = costs.where(apart & seen, torch.inf).amin(dim=1)
    return best, doubt, (least + _NOISE < _UNIQUENESS * rival) & rival.isfinite()


def outside_silhouette(view: Thumbnail, points: Tensor) -> Tensor:
    """[P] whether each point lies where the view shows empty space."""
    pixels, inside = pixels_of(view.camera, points)
    x, y = pixels.where(inside[:, None], 0).long().unbind(1)
    return inside & view.empty[y, x]


def pixels_of(camera: Camera, points: Tensor) -> tuple[Tensor, Tensor]:
    """[P, 2] where the points appear, and [P] whether that is in the picture."""
    x, y, z = in_camera(camera, points).unbind(1)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    inside = (z > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    return torch.stack([x, y], dim=1), inside


def in_camera(camera: Camera, points: Tensor) -> Tensor:
    pose = camera.camera_from_world
    return _turned(points, pose[:3, :3]) + sent(pose[:3, 3], points)


def in_world(camera: Camera, points: Tensor) -> Tensor:
    return _turned(points, camera.camera_from_world[:3, :3].T) + sent(camera.position, points)


def _turned(vectors: Tensor, matrix: Tensor) -> Tensor:
    """Not a matrix product, whose first use on a GPU waits for cuBLAS to load."""
    return (vectors[:, None, :] * sent(matrix, vectors)).sum(dim=2)
