"""`mottle.render`: the differentiable rasterizer as other PyTorch code calls it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.rasterizer.arguments import Table, read_background, read_cameras, read_table, timed
from mottle.rasterizer.autograd import blend, dense, project
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.stages import MAX_CHANNELS, Backend, Layers, Splats, pack_view
from mottle.scene.camera import Camera


@dataclass(frozen=True, eq=False)
class Rendering:
    """What a camera sees. For a list of cameras every field gains a leading dimension."""

    color: Tensor  # [H, W, C], not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor  # [H, W] mean camera z of what the pixel shows; 0 where it shows nothing
    means2d: Tensor  # [N, 2] in pixels, 0 if not drawn; has `.grad` after a backward pass
    radii: Tensor  # [N] int32 pixels from the centre to the farthest visible point; 0 if not drawn


def render(
    gaussians: Table,
    camera: Camera | Sequence[Camera],
    *,
    time: float | None = None,
    background: Tensor | Sequence[float] | None = None,
    sh_degree: int | None = None,
    antialiased: bool = False,
    backend: Backend | None = None,
) -> Rendering:
    """Draw Gaussians, differentiably in all their parameters, the camera pose and the background.

    Args:
        gaussians: `Gaussians`, or a dict of float32 tensors: `means` [N, 3], `rotations` [N, 4] (wxyz),
            `scales` or `log_scales` [N, 3], `opacities` or `opacity_logits` [N], and `sh` [N, K, 3]
            or `colors` [N, C] with any number of channels.
        camera: One camera or a list. Images of unequal size are padded with empty pixels on the
            right and at the bottom.
        time: When to draw moving `Gaussians`, from 0 to 1; by default at each camera's own time.
        background: What lies behind the Gaussians: C values or a whole image. Zero by default.
        sh_degree: Use the spherical harmonics only up to this degree.
        antialiased: Dim splats smaller than a pixel, so that they keep their coverage at any resolution.
        backend: The stages to run; by default those of the tensors' device.
    """
    drawable = read_table(gaussians, sh_degree, antialiased)
    cameras = timed(read_cameras(camera), time) if drawable.options.basis else read_cameras(camera)
    device = drawable.columns.means.device
    backend = backend or backend_for(device)
    batched = not isinstance(camera, Camera)

    views = [
        pack_view(each.relative_to(drawable.origin)).to(device, non_blocking=device.type == "cuda")
        for each in cameras
    ]
    projected = [project(backend, drawable.columns, view, drawable.options) for view in views]
    centers = [splats.geometry[:, :2] for splats in projected]
    means2d = torch.stack(centers) if batched else centers[0].contiguous()
    if means2d.requires_grad:
        means2d.retain_grad()

    pictures = [
        _blend(backend, splats, its_means2d, drawable.colors, each)
        for splats, its_means2d, each in zip(
            projected, means2d if batched else [means2d], cameras, strict=True
        )
    ]
    color, alpha, depth_sum = _stack(pictures) if batched else pictures[0]
    if background is not None:
        color = torch.addcmul(color, 1 - alpha[..., None], read_background(background, color.shape, device))
    radii = torch.stack([splats.radii for splats in projected]) if batched else projected[0].radii
    return Rendering(color, alpha, depth_sum / alpha.clamp_min(MIN_ALPHA / 2), means2d, radii)


def _blend(
    backend: Backend, splats: Splats, means2d: Tensor, colors: Tensor | None, camera: Camera
) -> Layers:
    tiles = backend.bin(splats, camera.width, camera.height)
    if colors is None:
        return blend(backend, means2d, splats.geometry, splats.colors, 3, tiles)
    passes = []
    for part in colors.split(MAX_CHANNELS, dim=1):
        features = dense(pad(part, (0, -part.shape[1] % 4)))
        passes.append(blend(backend, means2d, splats.geometry, features, part.shape[1], tiles))
    return passes[0]._replace(color=torch.cat([layers.color for layers in passes], dim=-1))


def _stack(pictures: list[Layers]) -> Layers:
    height = max(layers.alpha.shape[0] for layers in pictures)
    width = max(layers.alpha.shape[1] for layers in pictures)

    def padded(image: Tensor) -> Tensor:
        return pad(image, (0, 0) * (image.ndim - 2) + (0, width - image.shape[1], 0, height - image.shape[0]))

    return Layers(
        *(torch.stack([padded(image) for image in images]) for images in zip(*pictures, strict=True))
    )
