"""`mottle.render`: the differentiable rasterizer as other PyTorch code calls it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.errors import whole_number
from mottle.rasterizer.arguments import (
    Table,
    decoder_of,
    read_background,
    read_cameras,
    read_table,
    timed,
)
from mottle.rasterizer.autograd import blend, blend_colors, blend_planar, project, project_planar
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.stages import Backend, Columns, Options, PlanarSplats, Splats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.decoder import with_features

# Colour, alpha, the depths' sum and, of a surface, the last fields of `Rendering`.
Images = tuple[Tensor, ...]


@dataclass(frozen=True, eq=False)
class Rendering:
    """What a camera sees. For a list of cameras every field gains a leading dimension."""

    color: Tensor  # [H, W, C], not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor  # [H, W] mean camera z of what the pixel shows; 0 where it shows nothing
    means2d: Tensor  # [N, 2] in pixels, 0 if not drawn; has `.grad` after a backward pass
    radii: Tensor  # [N] int32 pixels from the centre to the farthest visible point; 0 if not drawn
    # Only with `surface` or `surfels`:
    median_depth: Tensor | None = None  # [H, W] camera z at which half the light is gone; 0 if it never is
    normal: Tensor | None = None  # [H, W, 3] in the camera's axes; blended, so no longer than alpha
    distortion: Tensor | None = None  # [H, W] the sum of w w' (z - z')^2 over pairs of splats
    pairs: Tensor | None = (
        None  # [] int64, only with `max_pairs`: the pairs of a splat and a tile that the view needs
    )


def render(
    gaussians: Table,
    camera: Camera | Sequence[Camera],
    *,
    time: float | None = None,
    background: Tensor | Sequence[float] | None = None,
    sh_degree: int | None = None,
    antialiased: bool | None = None,
    surface: bool = False,
    surfels: bool = False,
    max_pairs: int | None = None,
    backend: Backend | None = None,
) -> Rendering:
    """Draw Gaussians, differentiably in all their parameters, the camera pose and the background.

    Args:
        gaussians: `Gaussians`, or a dict of float32 tensors: `means` [N, 3], `rotations` [N, 4] (wxyz),
            `scales` or `log_scales` [N, 3], `opacities` or `opacity_logits` [N], and `sh` [N, K, 3]
            or `colors` [N, C] with any number of channels. An array with `__cuda_array_interface__`
            (PyCUDA, CuPy, Numba) can stand for a tensor, and is read in place.
        camera: One camera or a list. Images of unequal size are padded with empty pixels on the
            right and at the bottom.
        time: When to draw moving `Gaussians`, from 0 to 1; by default at each camera's own time.
        background: What lies behind the Gaussians: C values or a whole image. Zero by default.
        sh_degree: Use the spherical harmonics only up to this degree.
        antialiased: Dim splats smaller than a pixel, so that they keep their coverage at any resolution.
            By default as `Gaussians.antialiased` says.
        surface: Also draw median depth, normals and distortion. All depths are then taken where a pixel's
            ray meets each Gaussian's plane, and not at its centre.
        surfels: Draw flat discs along the first two axes, exactly in perspective (2DGS). Implies `surface`.
            The third scale has no effect, and a dict may leave it out.
        max_pairs: Room for so many pairs of a splat and a tile, for each camera. The host then never waits for a GPU
            to count them. A view that needs more is NaN in its colour and alpha, and `pairs` says how many it needs.
        backend: The stages to run; by default those of the tensors' device.
    """
    drawable = read_table(gaussians, sh_degree, antialiased, surfels)
    cameras = timed(read_cameras(camera), time) if drawable.options.basis else read_cameras(camera)
    device = drawable.columns.means.device
    backend = backend or backend_for(device)
    capacity = None if max_pairs is None else whole_number(max_pairs, "max_pairs", 1)
    batched = not isinstance(camera, Camera)

    options = [drawable.options._replace(orthographic=each.orthographic) for each in cameras]
    views = [
        pack_view(each.relative_to(drawable.origin), its).to(device, non_blocking=device.type == "cuda")
        for each, its in zip(cameras, options, strict=True)
    ]
    all_splats, all_planar, centers = zip(
        *(
            _project(backend, drawable.columns, *each, surface or surfels)
            for each in zip(views, options, strict=True)
        ),
        strict=True,
    )
    means2d = torch.stack(centers) if batched else centers[0].contiguous()
    if means2d.requires_grad:
        means2d.retain_grad()

    decoder = decoder_of(gaussians, drawable.options)

    def colors_of(splats: Splats) -> Tensor | None:
        return with_features(splats.colors, drawable.columns.sh) if decoder else drawable.colors

    pictures, needed = [], []
    for splats, planar, its_means2d, each in zip(
        all_splats, all_planar, means2d if batched else [means2d], cameras, strict=True
    ):
        if capacity is None:
            tiles = backend.bin(splats, each.width, each.height)
        else:
            tiles, its_pairs = backend.bin_within(splats, each.width, each.height, capacity)
            needed.append(its_pairs)
        pictures.append(_blend(backend, splats, planar, its_means2d, colors_of(splats), tiles))
    if decoder:
        times = [each.time if drawable.options.basis else None for each in cameras]
        pictures = [
            (decoder(images[0], images[1], view, when), *images[1:])
            for images, view, when in zip(pictures, views, times, strict=True)
        ]
    color, alpha, depth_sum, *shape = _stack(pictures) if batched else pictures[0]
    pairs = None
    if capacity is not None:  # so that no splat is dropped silently
        pairs = torch.stack(needed) if batched else needed[0]
        fault = alpha.new_zeros(pairs.shape).masked_fill_(pairs > capacity, torch.nan)[..., None, None]
        color, alpha = color + fault[..., None], alpha + fault
    if background is not None:
        color = torch.addcmul(color, 1 - alpha[..., None], read_background(background, color.shape, device))
    radii = torch.stack([splats.radii for splats in all_splats]) if batched else all_splats[0].radii
    depth = depth_sum / alpha.clamp_min(MIN_ALPHA / 2)
    median_depth, normal, distortion = shape or (None, None, None)
    return Rendering(color, alpha, depth, means2d, radii, median_depth, normal, distortion, pairs)


def _project(
    backend: Backend, columns: Columns, view: Tensor, options: Options, surface: bool
) -> tuple[Splats, PlanarSplats | None, Tensor]:
    if surface:
        splats, planar = project_planar(backend, columns, view, options)
        return splats, planar, planar.table[:, :2]
    splats, means2d = project(backend, columns, view, options)
    return splats, None, means2d


def _blend(
    backend: Backend,
    splats: Splats,
    planar: PlanarSplats | None,
    means2d: Tensor,
    colors: Tensor | None,
    tiles: Any,
) -> Images:
    if planar and means2d.requires_grad:
        planar = planar._replace(table=torch.cat([means2d, planar.table[:, 2:]], dim=1))

    def draw(features: Tensor, channels: int) -> Images:
        if planar:
            return blend_planar(backend, planar, features, channels, tiles)
        return blend(backend, means2d, splats.geometry, features, channels, tiles)

    return draw(splats.colors, 3) if colors is None else blend_colors(draw, colors)


def _stack(pictures: list[Images]) -> Images:
    height, width = (max(images[0].shape[side] for images in pictures) for side in (0, 1))

    def grown(image: Tensor) -> Tensor:
        return pad(image, (0, 0) * (image.ndim - 2) + (0, width - image.shape[1], 0, height - image.shape[0]))

    return tuple(torch.stack([grown(image) for image in images]) for images in zip(*pictures, strict=True))
