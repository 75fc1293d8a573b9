"""Turns photos with depth into discs, one for each pixel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.harmonics import sh_from_colors
from mottle.scene.rotations import quaternion_from_matrix

DEVIATION, OPACITY = (
    0.6,
    0.99,
)  # the first in pixels; four such discs give the corner between them an alpha of 0.95
_THICKNESS = 0.1  # over the deviation
_MOST_STRETCH = 4.0
_COVERED = 0.02  # of the depth


def splats_from_depths(
    cameras: Sequence[Camera], colors: Sequence[Tensor], depths: Sequence[Tensor]
) -> Gaussians:
    """An opaque disc in the surface for each pixel that has a depth, unless an earlier photo shows that point.

    For each camera, `colors` has [H, W, 3] from 0 to 1, and `depths` [H, W] camera z, which is unknown unless it is
    finite and positive.
    """
    if not len(cameras) == len(colors) == len(depths) > 0:
        raise InputError(
            f"There are {len(cameras)} cameras, {len(colors)} photos and {len(depths)} depth maps; "
            "give one or more cameras, and one of each for every camera."
        )
    parts, earlier = [], list[tuple[Camera, Tensor]]()
    for camera, color, depth in zip(cameras, colors, depths, strict=True):
        size = camera.height, camera.width
        if depth.shape != size or color.shape != (*size, 3) or not color.is_floating_point():
            raise InputError(
                f"A camera of {camera.width}x{camera.height} needs floats of shape {[*size, 3]} and {[*size]}, got "
                f"{color.dtype} {list(color.shape)} and {list(depth.shape)}. Use camera.resized, or divide by 255."
            )
        depth = depth.float().where(depth.isfinite() & (depth > 0), torch.nan)
        discs, kept = _discs(camera, color.float(), depth), depth.flatten().isfinite()
        for other, its_depth in earlier:
            kept &= ~_shown(discs.means, other, its_depth)
        parts.append(discs[kept])
        earlier.append((camera, depth))
    return concatenate(parts)


def _discs(camera: Camera, color: Tensor, depth: Tensor) -> Gaussians:
    """On a plane, inverse depth is linear in the ray (x, y, 1), and its three coefficients are the normal."""
    x = (torch.arange(camera.width, device=depth.device) + 0.5 - camera.cx) / camera.fx
    y = (torch.arange(camera.height, device=depth.device)[:, None] + 0.5 - camera.cy) / camera.fy
    rays = torch.stack(torch.broadcast_tensors(x, y, torch.ones_like(depth)), dim=-1)
    inverse = 1 / depth
    slopes = (
        torch.stack([_slope(inverse) * camera.fx, _slope(inverse.T).T * camera.fy], dim=-1) * depth[..., None]
    )
    slopes = slopes * (math.sqrt(_MOST_STRETCH**2 - 1) / slopes.norm(dim=-1, keepdim=True)).clamp_max(1)
    normals = torch.cat([slopes, 1 - (slopes * rays[..., :2]).sum(dim=-1, keepdim=True)], dim=-1)
    stretch, normals = normals.norm(dim=-1), normalize(normals, dim=-1)

    # The axis that the slant does not foreshorten. Any will do for a disc that faces the camera.
    level = torch.stack([-slopes[..., 1], slopes[..., 0], 0 * depth], dim=-1)
    level = normalize(
        level.where(slopes.norm(dim=-1, keepdim=True) > 1e-4, level.new_tensor([1, 0, 0])), dim=-1
    )
    axes = torch.stack([level, torch.linalg.cross(normals, level), normals], dim=-2)
    pose = camera.camera_from_world.to(depth)
    in_world = (
        torch.cat([axes, (rays * depth[..., None])[..., None, :]], dim=-2)[..., None] * pose[:3, :3]
    ).sum(-2)
    width = DEVIATION * depth / math.sqrt(camera.fx * camera.fy)
    scales = torch.stack([width, width * stretch, width * _THICKNESS], dim=-1)
    return Gaussians(
        (in_world[..., 3, :] + camera.position.to(depth)).flatten(0, 1),
        scales.log().flatten(0, 1),
        quaternion_from_matrix(in_world[..., :3, :].mT.nan_to_num()).flatten(0, 1),
        depth.new_full((depth.numel(),), OPACITY).logit(),
        sh_from_colors(color.flatten(0, 1)),
    )


def _slope(values: Tensor) -> Tensor:
    """[H, W] along the rows, to whichever neighbour differs less, so that none is taken across a silhouette."""
    steps = pad(values.diff(dim=1), (1, 1), value=torch.nan).nan_to_num(torch.inf)
    left, right = steps[:, :-1], steps[:, 1:]
    return left.where(left.abs() < right.abs(), right).nan_to_num(0, 0, 0)


def _shown(points: Tensor, camera: Camera, depth: Tensor) -> Tensor:
    """[P] whether each lies on the surface of that depth map."""
    pose = camera.camera_from_world.to(points)
    x, y, z = ((points[:, None] * pose[:3, :3]).sum(dim=2) + pose[:3, 3]).unbind(1)
    x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    inside = (z > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    found = depth[y.where(inside, 0).long(), x.where(inside, 0).long()]
    return inside & ((z / found - 1).abs() < _COVERED)
