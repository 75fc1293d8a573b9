"""Losses on what `render(surface=True)` draws. Each gives a value per pixel, and has no unit of length."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.scene.camera import Camera
from mottle.training.pipeline.context import StepCamera

SOLID = 0.5  # alpha from which a pixel's depth means something
THIN = 1e-3  # of the depth; a layer no thicker than this is left alone
THICK = 1e-2  # beyond this, the depths are more likely those of two surfaces
LEAST_ALPHA = 0.9  # below it, a pixel in which the photo shows something is a hole
BACKGROUND_MARGIN = 0.03  # a pixel so near the background's colour may well be empty
_SAMPLES = 256  # along a side, for a median


def normal_consistency(normal: Tensor, depth: Tensor, alpha: Tensor, camera: Camera | StepCamera) -> Tensor:
    """[H, W] the blend of 1 - cos(angle) between the Gaussians' normals and that of the depth map (2DGS).

    It is zero at the image's edge and beside pixels that are mostly empty.
    """
    if min(depth.shape) < 3:
        return 0 * depth
    solid, inner = alpha.detach() > SOLID, (slice(1, -1), slice(1, -1))
    x = (torch.arange(1, camera.width - 1, device=depth.device) + (0.5 - camera.cx)) / camera.fx
    y = (torch.arange(1, camera.height - 1, device=depth.device) + (0.5 - camera.cy)) / camera.fy
    away = torch.stack(plane_normals(1 / depth.where(solid, 1), x, y[:, None], camera))
    cosines = (normal[inner].permute(2, 0, 1) * away).sum(dim=0) * away.square().sum(dim=0).rsqrt()
    known = solid[inner] & solid[1:-1, 2:] & solid[1:-1, :-2] & solid[2:, 1:-1] & solid[:-2, 1:-1]
    return pad((alpha.detach()[inner] + cosines) * known, (1, 1, 1, 1))


def plane_normals(
    inverse_depth: Tensor, x: Tensor, y: Tensor, camera: Camera | StepCamera
) -> tuple[Tensor, Tensor, Tensor]:
    """Each [H, W], pointing away and not of unit length, from 1 / depth [H + 2, W + 2] on the rays (x, y, 1).

    On a plane, inverse depth is linear in the ray, and its three coefficients are the normal.
    """
    along_x = (inverse_depth[1:-1, 2:] - inverse_depth[1:-1, :-2]) * (camera.fx / 2)
    along_y = (inverse_depth[2:, 1:-1] - inverse_depth[:-2, 1:-1]) * (camera.fy / 2)
    return along_x, along_y, inverse_depth[1:-1, 1:-1] - along_x * x - along_y * y


def depth_distortion(distortion: Tensor, depth: Tensor) -> Tensor:
    """[H, W] the standard deviation of a pixel's depths over their mean, times its alpha; and less once that is large.

    At a silhouette two surfaces rightly share a pixel. Charged in full, it would swell thin things into blobs.
    """
    deviation = (distortion / depth.detach().square().clamp_min(1e-30) + THIN**2).sqrt() - THIN
    return softened(deviation, THICK)


def softened(errors: Tensor, knee: float) -> Tensor:
    """Small errors as they are, and those beyond the `knee` only by their logarithm."""
    return knee * (errors / knee).log1p()


def color_variance(color: Tensor, squares: Tensor, alpha: Tensor) -> Tensor:
    """[H, W] how much the colours that make a pixel differ (Sparfels), summed over the channels.

    `color` [H, W, C] is over black, and `squares` [H, W] is the blend of each Gaussian's sum of squared channels.
    Weights are not taken to add up to one, so a half-covered pixel of one colour has no variance.
    """
    return alpha * squares - color.square().sum(dim=-1)


def depth_error(depth: Tensor, given: Tensor, known: Tensor, *, scaled: bool) -> Tensor:
    """[H, W] the size of log(depth / given) where `known`. If `scaled`, its median there is taken off first."""
    errors = (depth.where(known, 1) / given.where(known, 1)).log()
    return (errors - _median(errors, known) if scaled else errors).abs().where(known, 0)


def inverse_depth_error(depth: Tensor, given: Tensor, known: Tensor) -> Tensor:
    """[H, W] the relative error of 1 / depth where `known`, against a * given + b with a >= 0.

    The two are matched in their median and in the median distance from it. Least squares would be led by the
    pixels at silhouettes, and flatten the scene.
    """
    inverse_depth, given = 1 / depth.where(known, 1), given.where(known, 0)
    middle, given = _median(inverse_depth, known), given - _median(given, known)
    spread, its_spread = _median((inverse_depth - middle).abs(), known), _median(given.abs(), known)
    slope = (spread / its_spread).nan_to_num(0, 0)
    errors = inverse_depth - slope * given
    return (errors - _median(errors, known)).abs() * (known / middle).nan_to_num(0, 0)


def _median(values: Tensor, known: Tensor) -> Tensor:
    """[] of a sample, without gradient; zero if none of that is known."""
    sample = (slice(None, None, max(values.shape) // _SAMPLES + 1),) * 2
    return (
        values.detach()[sample]
        .where(known[sample], torch.nan)
        .flatten()
        .nanmedian(dim=0)
        .values.nan_to_num(0)
    )
