"""The part of the specification that `surface=True` and `surfels=True` add: each Gaussian's plane."""

import torch
from torch import Tensor

from mottle.rasterizer.conventions import DILATION, MEDIAN_TRANSMITTANCE, MIN_INVERSE_DEPTH, SURFEL_FLOOR
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import matrix_from_quaternion


def gaussian_planes(
    gaussians: Gaussians, pose: Tensor, camera: Camera, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Depths [H, W, N] and normals [N, 3], for pixels at `offsets` [H, W, N, 2] from the centres.

    A Gaussian's plane holds the points where the rays near its centre find it densest.
    """
    points, axes = _in_camera(gaussians, pose)
    rays, spreads = _rays(points, camera), axes * (gaussians.scales / points[:, 2:])[:, None, :]
    in_depth = spreads[:, 2:]
    in_pixels = pose.new_tensor([[camera.fx], [camera.fy]]) * (spreads[:, :2] - rays[:, :2, None] * in_depth)
    if camera.orthographic:
        in_pixels = in_pixels * points[:, 2, None, None]
    dilated = in_pixels @ in_pixels.mT + DILATION * torch.eye(2, dtype=torch.float64)
    tilts = -torch.linalg.solve(dilated, in_pixels @ in_depth.mT)[..., 0]
    nearer = (offsets * tilts).sum(dim=-1)
    if camera.orthographic:
        depths = points[:, 2] * (1 - nearer).clamp_min(MIN_INVERSE_DEPTH)
    else:
        depths = points[:, 2] / (1 + nearer).clamp_min(MIN_INVERSE_DEPTH)

    facing = (axes.mT @ rays[..., None]) / gaussians.scales[..., None].square()
    return depths, -(axes @ facing)[..., 0] / facing.norm(dim=1)


def surfel_hits(
    gaussians: Gaussians, pose: Tensor, camera: Camera, offsets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Squared distances from the centre in standard deviations and depths, both [H, W, N], and normals [N, 3]."""
    points, axes = _in_camera(gaussians, pose)
    shifts = offsets / pose.new_tensor([camera.fx, camera.fy])
    shifts, central = torch.cat([shifts, torch.zeros_like(shifts[..., :1])], dim=-1), _rays(points, camera)
    if camera.orthographic:  # each ray has a start of its own, from which the centre is measured
        rays, centres = central.expand_as(shifts), points[:, 2:] * central - shifts
    else:
        rays, centres = central + shifts, points.expand_as(shifts)
    first, second = (axes * gaussians.scales[:, None, :])[..., :2].expand(*shifts.shape, 2).unbind(-1)

    # centre + u first + v second = depth ray, by Cramer's rule.
    across = torch.linalg.cross(first, second)
    volumes = (rays * across).sum(dim=-1)
    depths = (centres * across).sum(dim=-1) / volumes
    u = (rays * torch.linalg.cross(second, centres)).sum(dim=-1) / volumes
    v = (rays * torch.linalg.cross(centres, first)).sum(dim=-1) / volumes

    on_disc, on_floor = u * u + v * v, offsets.square().sum(dim=-1) / SURFEL_FLOOR
    hit = (depths > 0) & (on_disc <= on_floor)
    normals = -axes[..., 2] * (axes[..., 2] * central).sum(dim=1, keepdim=True).sign()
    return on_disc.where(hit, on_floor), depths.where(hit, points[:, 2]), normals


def median_depth(weights: Tensor, depths: Tensor) -> Tensor:
    """[...] from both [..., N], nearest first."""
    is_dark = 1 - weights.cumsum(dim=-1) <= MEDIAN_TRANSMITTANCE
    return (depths * (is_dark.cumsum(dim=-1) == 1)).sum(dim=-1)


def distortion(weights: Tensor, depths: Tensor) -> Tensor:
    """[...] the sum over pairs of w w' (z - z')^2."""
    alpha, first, second = ((weights * depths**power).sum(dim=-1) for power in range(3))
    return alpha * second - first * first


def _in_camera(gaussians: Gaussians, pose: Tensor) -> tuple[Tensor, Tensor]:
    """Centres [N, 3], and unit axes as the columns of [N, 3, 3]."""
    rotation = pose[:3, :3]
    return gaussians.means @ rotation.T + pose[:3, 3], rotation @ matrix_from_quaternion(gaussians.rotations)


def _rays(points: Tensor, camera: Camera) -> Tensor:
    """[N, 3] through each point, with a z of 1."""
    return points.new_tensor([0, 0, 1]).expand_as(points) if camera.orthographic else points / points[:, 2:]
