"""The specification: every pixel against every Gaussian, in float64, differentiated by autograd.

The CPU and CUDA back ends are tested against this file. It needs memory for N x H x W values,
so it suits small scenes only.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.rasterizer.conventions import (
    DILATION,
    JACOBIAN_MARGIN,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_QUATERNION_NORM2,
    MIN_TRANSMITTANCE,
)
from mottle.rasterizer.reference_planes import distortion, gaussian_planes, median_depth, surfel_hits
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import colors_toward
from mottle.scene.rotations import matrix_from_quaternion


class Picture(NamedTuple):
    color: Tensor  # [H, W, C] over black
    alpha: Tensor  # [H, W]
    depth: Tensor  # [H, W] mean camera z of what the pixel shows; 0 where it shows nothing
    means2d: Tensor  # [N, 2] in pixels; 0 for Gaussians that cannot be projected


class SurfacePicture(NamedTuple):
    """A `Picture` whose depth is that of the planes, and the last three fields of `Rendering`."""

    color: Tensor
    alpha: Tensor
    depth: Tensor
    means2d: Tensor
    median_depth: Tensor
    normal: Tensor
    distortion: Tensor


def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    colors: Tensor | None = None,
    antialiased: bool | None = None,
    surface: bool = False,
    surfels: bool = False,
) -> Picture | SurfacePicture:
    """Draw `gaussians` at the camera's time, with `colors` [N, C] in place of their spherical harmonics if given."""
    if antialiased is None:
        antialiased = gaussians.antialiased and not surfels
    camera = camera.relative_to(gaussians.origin)
    pose = camera.camera_from_world.double()
    gaussians = gaussians.to(torch.float64)
    if gaussians.motion is not None:
        finite = gaussians.finite_rows()  # the others get a zero quaternion, and stay out of the gradient
        gaussians = gaussians.map(lambda column: column.movedim(0, -1).where(finite, 0).movedim(-1, 0))
        gaussians = gaussians.sliced(camera.time or 0.0)

    rows = drawable_rows(gaussians, pose, camera.near, colors)
    drawn = gaussians[rows]
    centers, covariances, depths = project(drawn, pose, camera)
    means2d = centers.new_zeros(len(gaussians), 2).index_copy(0, rows, centers)

    dilation = gaussians.filter_variance if antialiased else DILATION
    dilated = covariances + dilation * torch.eye(2, dtype=torch.float64)
    opacities = drawn.opacities
    if antialiased:  # keep each splat's total coverage what it was before dilation
        opacities = opacities * (covariances.det() / dilated.det()).clamp_min(1e-30).sqrt()
    if colors is None:
        rays = drawn.means + pose[:3, :3].T @ pose[:3, 3]
        if camera.orthographic:
            rays = pose[2, :3].expand_as(rays)
        values = colors_toward(drawn.sh, rays / rays.norm(dim=1, keepdim=True))
    else:
        values = colors.double()[rows]

    if surfels:
        distances2, depths, normals = surfel_hits(drawn, pose, camera, offsets_from(means2d[rows], camera))
        weights = blend_weights(alphas_of(distances2, opacities))
    else:
        weights = blend_weights(alphas_at_pixels(means2d[rows], dilated, opacities, camera))
        if surface:
            depths, normals = gaussian_planes(drawn, pose, camera, offsets_from(means2d[rows], camera))
    alpha = weights.sum(dim=-1)
    depth = (weights * depths).sum(dim=-1) / alpha.clamp_min(MIN_ALPHA / 2)
    if not surface and not surfels:
        return Picture(weights @ values, alpha, depth, means2d)
    shape = median_depth(weights, depths), weights @ normals, distortion(weights, depths)
    return SurfacePicture(weights @ values, alpha, depth, means2d, *shape)


def blend_statistics(gaussians: Gaussians, camera: Camera, background: Tensor) -> Tensor:
    """[N, 3] the columns of BLEND_STATISTICS, by drawing the scene without each Gaussian in turn."""

    def draw(scene: Gaussians) -> Tensor:
        picture = render(scene, camera)
        return picture.color + (1 - picture.alpha[..., None]) * background

    whole, rows = draw(gaussians), torch.arange(len(gaussians))
    errors = torch.stack([(draw(gaussians[rows != row]) - whole).square().sum() for row in rows])
    weights = render(gaussians, camera, colors=torch.eye(len(gaussians))).color
    return torch.stack([errors, weights.square().sum(dim=(0, 1)), weights.sum(dim=(0, 1))], dim=1)


def drawable_rows(gaussians: Gaussians, pose: Tensor, near: float, colors: Tensor | None) -> Tensor:
    """The finite Gaussians beyond the near plane, nearest first. The row number breaks ties."""
    depths = gaussians.means @ pose[2, :3] + pose[2, 3]
    drawable = gaussians.finite_rows() & (depths > near)
    drawable &= gaussians.rotations.square().sum(dim=1) > MIN_QUATERNION_NORM2
    if colors is not None:
        drawable &= colors.isfinite().all(dim=1)
    rows = drawable.nonzero()[:, 0]
    return rows[depths[rows].argsort(stable=True)]


def project(gaussians: Gaussians, pose: Tensor, camera: Camera) -> tuple[Tensor, Tensor, Tensor]:
    """Centres [N, 2] and covariances [N, 2, 2] in pixels, and depths [N]."""
    focal = pose.new_tensor([camera.fx, camera.fy])
    principal = pose.new_tensor([camera.cx, camera.cy])
    size = pose.new_tensor([camera.width, camera.height])

    points = gaussians.means @ pose[:3, :3].T + pose[:3, 3]
    depths = points[:, 2]
    if camera.orthographic:
        centers = focal * points[:, :2] + principal
        jacobians = focal[:, None] * torch.eye(2, 3, dtype=torch.float64)
    else:
        centers = focal * points[:, :2] / depths[:, None] + principal
        # Far outside the image the linearisation would smear a splat across the whole picture.
        anchors = centers.clamp(-JACOBIAN_MARGIN * size, (1 + JACOBIAN_MARGIN) * size)
        jacobians = torch.cat([focal.diag().expand(len(points), 2, 2), (principal - anchors)[..., None]], 2)
        jacobians = jacobians / depths[:, None, None]
    world_axes = matrix_from_quaternion(gaussians.rotations) * gaussians.scales[:, None, :]
    pixel_axes = jacobians @ pose[:3, :3] @ world_axes
    return centers, pixel_axes @ pixel_axes.mT, depths


def alphas_at_pixels(centers: Tensor, covariances: Tensor, opacities: Tensor, camera: Camera) -> Tensor:
    """[H, W, N] how much of each pixel each splat covers."""
    offsets = offsets_from(centers, camera)
    return alphas_of(torch.einsum("hwni,nij,hwnj->hwn", offsets, covariances.inverse(), offsets), opacities)


def offsets_from(centers: Tensor, camera: Camera) -> Tensor:
    """[H, W, N, 2] of each pixel from each centre."""
    columns, rows = torch.meshgrid(torch.arange(camera.width), torch.arange(camera.height), indexing="xy")
    return torch.stack([columns, rows], dim=-1)[:, :, None] + 0.5 - centers


def alphas_of(distances2: Tensor, opacities: Tensor) -> Tensor:
    """From squared distances in standard deviations."""
    alphas = (opacities * torch.exp(-distances2 / 2)).clamp_max(MAX_ALPHA)
    return alphas * (alphas >= MIN_ALPHA)


def blend_weights(alphas: Tensor) -> Tensor:
    """[..., N] each splat's share of the pixel, for `alphas` [..., N] ordered nearest first."""
    light_left = torch.cumprod(1 - alphas, dim=-1) / (1 - alphas)
    return alphas * light_left * (light_left >= MIN_TRANSMITTANCE)
