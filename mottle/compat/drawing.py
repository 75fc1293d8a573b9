"""gsplat's `rasterization` on Mottle's stages."""

from collections.abc import Sequence
from enum import Enum
from functools import partial
from itertools import repeat
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from mottle.compat.arguments import (
    RollingShutterType,
    Subject,
    apart,
    check_choice,
    check_tensor,
    is_orthographic,
    read_leading,
    read_subjects,
    refuse_lacking,
)
from mottle.compat.meta import Meta, Projections, half_sides, stacked
from mottle.compat.views import check_views, read_views
from mottle.errors import InputError
from mottle.rasterizer.autograd import Probe, blend, blend_colors, project
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.stages import GEOMETRY, Backend, Layers, Options, Splats

RenderMode = Literal["RGB", "D", "ED", "RGB+D", "RGB+ED"]
RasterizeMode = Literal["classic", "antialiased"]

_RENDER_MODES, _RASTERIZE_MODES = get_args(RenderMode), get_args(RasterizeMode)
_DEPTH = GEOMETRY.index("depth")
_NO_FAR_PLANE = 1e10
_ABSGRAD_CHANNELS = 4  # a CPU blends no more at once, and absolute values do not add up over passes


def rasterization(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    near_plane: float = 0.01,
    far_plane: float = 1e10,
    radius_clip: float = 0.0,
    eps2d: float = 0.3,
    sh_degree: int | None = None,
    packed: bool = True,
    tile_size: int = 16,
    backgrounds: Tensor | None = None,
    render_mode: RenderMode = "RGB",
    sparse_grad: bool = False,
    absgrad: bool = False,
    rasterize_mode: RasterizeMode = "classic",
    channel_chunk: int = 32,
    distributed: bool = False,
    camera_model: Literal["pinhole", "ortho", "fisheye", "ftheta"] = "pinhole",
    segmented: bool = False,
    covars: Tensor | None = None,
    with_ut: bool = False,
    with_eval3d: bool = False,
    radial_coeffs: Tensor | None = None,
    tangential_coeffs: Tensor | None = None,
    thin_prism_coeffs: Tensor | None = None,
    ftheta_coeffs: object = None,
    rolling_shutter: Enum = RollingShutterType.GLOBAL,
    viewmats_rs: Tensor | None = None,
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """Draw N Gaussians from C cameras, as gsplat 1.5.3's function of this name does, on CUDA or a CPU.

    Arguments that are not listed here must keep their defaults; any other value raises an `InputError` that
    names it. Alpha is capped at 0.99, where gsplat allows 0.999.

    Args:
        means: [..., N, 3] centres. Leading dimensions make a batch of scenes.
        quats: [..., N, 4] rotations (w, x, y, z) of any nonzero length.
        scales: [..., N, 3] standard deviations, not their logs.
        opacities: [..., N] from 0 to 1.
        colors: [..., N, D], or with `sh_degree` harmonics [..., N, K, 3]. A C before N gives each camera its own.
        viewmats: [..., C, 4, 4] camera from world. They get a gradient.
        Ks: [..., C, 3, 3] intrinsics. They get none.
        width: Of every image, in pixels.
        height: The same.
        near_plane: Gaussians whose centre is not beyond this depth are not drawn.
        far_plane: Nor are those beyond this one. From the default up, there is none.
        radius_clip: Nor are those whose two radii are at most this many pixels.
        sh_degree: From 0 to 3, if `colors` holds harmonics.
        packed: Whether `meta` has a row for each drawn splat, or is shaped [..., C, N].
        tile_size: Of the tile lists in `meta`. It does not change the picture.
        backgrounds: [..., C, D], or [D] for all cameras.
        render_mode: Colours (RGB), depth weighted like them (D), that over alpha (ED), or colours and a depth.
        absgrad: Whether a backward pass also fills `meta["means2d"].absgrad`. It needs D of at most 4.
        rasterize_mode: "antialiased" dims small splats, so that they keep their coverage at any resolution.
        channel_chunk: Has no effect, as in gsplat it changes only the speed.
        camera_model: "pinhole", or "ortho", for which the focal lengths in `Ks` are pixels to a unit of length.
        segmented: Has no effect either.

    Returns:
        The images [..., C, height, width, channels], their alphas [..., C, height, width, 1], and `meta`.
    """
    refuse_lacking(
        eps2d=eps2d,
        sparse_grad=sparse_grad,
        distributed=distributed,
        covars=covars,
        radial_coeffs=radial_coeffs,
        tangential_coeffs=tangential_coeffs,
        thin_prism_coeffs=thin_prism_coeffs,
        ftheta_coeffs=ftheta_coeffs,
        rolling_shutter=getattr(rolling_shutter, "name", rolling_shutter),
        viewmats_rs=viewmats_rs,
        with_ut=with_ut,
        with_eval3d=with_eval3d,
    )
    orthographic = is_orthographic(camera_model)
    check_choice("render_mode", render_mode, _RENDER_MODES)
    check_choice("rasterize_mode", rasterize_mode, _RASTERIZE_MODES)
    leading = read_leading(means, viewmats, Ks)
    subjects = read_subjects(means, quats, scales, opacities, colors, sh_degree, leading[-1])
    colored, channels = "RGB" in render_mode, colors.shape[-1]
    if absgrad and colored and channels > _ABSGRAD_CHANNELS:
        raise InputError(
            f"mottle.compat.rasterization lacks absgrad=True for {channels} channels; "
            f"draw at most {_ABSGRAD_CHANNELS} in the call that needs it."
        )
    if backgrounds is not None and colored:
        check_tensor("backgrounds", backgrounds, (*leading, channels), (channels,))
    if tile_size < 1:
        raise InputError(f"tile_size is {tile_size}; give 1 or more.")

    backend = backend_for(means.device)
    views = read_views(viewmats, Ks, width, height, near_plane, means.device)
    if orthographic and sh_degree:
        subjects = [each.colored_from(view, sh_degree) for each, view in zip(subjects, views, strict=True)]
        sh_degree = None
    options = Options(
        sh_degree or 0,
        encoded=False,
        antialiased=rasterize_mode == "antialiased",
        filter_variance=eps2d,
        orthographic=orthographic,
    )
    projected = [
        _clipped(*project(backend, subject.columns, view, options), far_plane, radius_clip)
        for subject, view in zip(subjects, views, strict=True)
    ]
    across, down = -(-width // tile_size), -(-height // tile_size)
    projections = Projections(projected, leading, packed, (tile_size, across, down))
    routes = (
        _routes(projections, packed, absgrad)
        if torch.is_grad_enabled()
        else [(means2d, Probe()) for _, means2d in projected]
    )
    layers, any_empty = [], False
    for subject, (splats, _), route in zip(subjects, projected, routes, strict=True):
        tiles = backend.bin(splats, width, height)
        layers.append(_draw(backend, subject, splats, *route, tiles, colored))
        any_empty = any_empty or tiles.rows.shape[0] == 0
    if any_empty:
        check_views(viewmats, Ks)
    meta = Meta(
        projections,
        tile_width=across,
        tile_height=down,
        width=width,
        height=height,
        tile_size=tile_size,
        n_batches=len(subjects) // leading[-1],
        n_cameras=leading[-1],
    )
    return *_images(layers, leading, render_mode, backgrounds), meta


def _clipped(splats: Splats, means2d: Tensor, far: float, radius: float) -> tuple[Splats, Tensor]:
    """A splat without a radius is not binned, and so neither shows nor gets a gradient."""
    if far < _NO_FAR_PLANE:
        splats = splats._replace(radii=splats.radii * (splats.geometry[:, _DEPTH] <= far))
    if radius > 0:
        splats = splats._replace(radii=splats.radii * (half_sides(splats.geometry).amax(dim=1) > radius))
    return splats, means2d


def _routes(projections: Projections, packed: bool, absgrad: bool) -> list[tuple[Tensor, Probe]]:
    """Each image's part of `meta["means2d"]`, through which the gradient of its centres must pass."""

    def parts(tensor: Tensor) -> Sequence[Tensor]:
        if not packed:
            return apart(tensor, tensor.ndim - 2)
        sizes = [rows.shape[0] for rows in projections.rows]
        return [tensor] if len(sizes) == 1 else tensor.split_with_sizes(sizes)

    means2d = projections.means2d
    if absgrad:
        sums = means2d.absgrad = torch.zeros_like(means2d)  # type: ignore[attr-defined]
    probes = map(
        Probe, projections.rows if packed else repeat(None), parts(sums) if absgrad else repeat(None)
    )
    return list(zip(parts(means2d), probes, strict=False))


def _draw(
    backend: Backend,
    subject: Subject,
    splats: Splats,
    means2d: Tensor,
    probe: Probe,
    tiles: Any,
    colored: bool,
) -> Layers:
    draw = partial(blend, backend, means2d, splats.geometry, tiles=tiles, probe=probe)
    if not colored:
        return draw(torch.zeros_like(splats.colors), 3)
    return draw(splats.colors, 3) if subject.colors is None else Layers(*blend_colors(draw, subject.colors))


def _images(
    layers: list[Layers], leading: tuple[int, ...], mode: str, backgrounds: Tensor | None
) -> tuple[Tensor, Tensor]:
    def gathered(images: Sequence[Tensor]) -> Tensor:
        return stacked(images) if len(leading) == 1 else stacked(images).unflatten(0, leading)

    colors, alphas, depth_sums = zip(*layers, strict=True)
    alpha, planes = gathered(alphas).unsqueeze(-1), []
    if "RGB" in mode:
        color = gathered(colors)
        if backgrounds is not None:
            color = torch.addcmul(color, 1 - alpha, backgrounds.to(color)[..., None, None, :])
        if mode == "RGB" and (backgrounds is not None or not color.requires_grad):
            return color, alpha
        planes.append(color)
    if "D" in mode:
        depth = gathered(depth_sums).unsqueeze(-1)
        planes.append(depth / alpha.clamp_min(1e-10) if "E" in mode else depth)
    # Even one plane is copied: the backward pass reads it, and gsplat's users may write to theirs.
    return torch.cat(planes, dim=-1), alpha
