"""Turns what a camera sees into 8-bit pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.rasterizer.rendering import Rendering, render
from mottle.relighting.layers import showing
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.viewer.renderers import KeptRenderer

Color = tuple[float, float, float]
Layer = Literal["color", "depth", "median-depth", "normal", "alpha", "albedo", "roughness"]

# From far to near, and brighter at every stop.
_DEPTH_COLORS = (
    (0.10, 0.08, 0.30),
    (0.15, 0.40, 0.60),
    (0.30, 0.70, 0.55),
    (0.95, 0.80, 0.35),
    (1, 0.98, 0.9),
)
_DEPTH_SAMPLES = 128  # along each side; enough to find a picture's range of depths


@dataclass(frozen=True)
class Style:
    layer: Layer = "color"
    background: Color | None = (0.0, 0.0, 0.0)  # None leaves it transparent
    sh_degree: int | None = None  # at most
    antialiased: bool | None = None  # by default, as the Gaussians say
    gain: Color | None = (
        None  # a photo's exposure compensation; it multiplies the scene, and not the background
    )
    light: Callable[[Gaussians, Camera], Gaussians] | None = (
        None  # gives the scene in the colours of a new light
    )

    @property
    def surface(self) -> bool:
        """Whether `render` must draw the surface."""
        return self.layer in ("median-depth", "normal")


@torch.no_grad()
def draw(gaussians: Gaussians, camera: Camera, style: Style, kept: KeptRenderer | None = None) -> np.ndarray:
    """uint8 [H, W, 3], or [H, W, 4] with straight alpha where the style has no background.

    `kept` draws the scene's own colours faster, and is passed over for any other style.
    """
    all_harmonics = style.sh_degree is None or style.sh_degree >= gaussians.sh_degree
    if (
        kept
        and all_harmonics
        and style.layer == "color"
        and style.background
        and not (style.light or style.gain)
    ):
        color = kept.draw(gaussians, camera, style.background, style.antialiased)
        if color is not None:
            return _bytes_of(color)
    if style.layer == "albedo" or style.layer == "roughness":
        gaussians = showing(gaussians, style.layer)
    elif style.layer == "color" and style.light:
        gaussians = style.light(gaussians, camera)
    degree = None if style.sh_degree is None else min(style.sh_degree, gaussians.sh_degree)
    rendering = render(
        gaussians, camera, sh_degree=degree, antialiased=style.antialiased, surface=style.surface
    )
    return picture_of(rendering, style)


def picture_of(rendering: Rendering, style: Style) -> np.ndarray:
    """As `draw`, of what is already rendered over black."""
    color, alpha = _layer(rendering, style.layer)
    if style.layer == "color" and style.gain:
        color = color * color.new_tensor(style.gain)
    if style.layer == "alpha":
        color = alpha.expand(-1, -1, 3)
    elif style.background is None:
        color = torch.cat([color / alpha.clamp_min(1e-6), alpha], dim=-1)
    elif any(style.background):
        color = torch.addcmul(color, 1 - alpha, color.new_tensor(style.background))
    return _bytes_of(color)


def _bytes_of(color: Tensor) -> np.ndarray:
    """They are made on the device: a quarter as much to copy."""
    return (255 * color).clamp_(0, 255).round_().to(torch.uint8).contiguous().cpu().numpy()


def _layer(rendering: Rendering, layer: Layer) -> tuple[Tensor, Tensor]:
    """Its colours [H, W, 3] over black, and its coverage [H, W, 1]."""
    alpha, depth = rendering.alpha[..., None], rendering.depth
    if layer == "normal":  # as in a normal map: red is right, green is up and blue is toward the camera
        assert rendering.normal is not None
        return alpha * (
            0.5 + normalize(rendering.normal, dim=-1) * alpha.new_tensor([0.5, -0.5, -0.5])
        ), alpha
    if layer == "median-depth":
        assert rendering.median_depth is not None
        depth, alpha = rendering.median_depth, (rendering.median_depth > 0).float()[..., None]
    elif layer != "depth":
        return rendering.color, alpha
    return alpha * _depth_colors(depth, alpha[..., 0]), alpha


def _depth_colors(depth: Tensor, alpha: Tensor) -> Tensor:
    """[H, W, 3] inverse depth on a colour ramp that spans this picture's range."""
    inverse_depth = 1 / depth.clamp_min(1e-20)
    stride = max(inverse_depth.shape) // _DEPTH_SAMPLES + 1
    samples, cover = inverse_depth[::stride, ::stride], alpha[::stride, ::stride]
    samples = samples[cover > cover.max() / 2]
    if len(samples) == 0:
        return depth.new_zeros(*depth.shape, 3)
    far, near = samples.quantile(0.02), samples.quantile(0.98)
    stops = inverse_depth.new_tensor(_DEPTH_COLORS)
    place = ((inverse_depth - far) / torch.maximum(near - far, 1e-3 * near)).clamp(0, 1) * (len(stops) - 1)
    below = place.long().clamp(0, len(stops) - 2)
    return stops[below].lerp(stops[below + 1], (place - below)[..., None])


def psnr(picture: np.ndarray, photo: np.ndarray, keep: np.ndarray | None = None) -> float:
    """Of two uint8 pictures, in dB; 100 if they are equal. The uint8 mask `keep` [H, W] weighs the pixels."""
    errors = torch.from_numpy(picture).float().sub_(torch.from_numpy(photo)).div_(255).square_().mean(dim=-1)
    weights = torch.ones_like(errors) if keep is None else torch.from_numpy(keep).float()
    return -10 * float(((errors * weights).sum() / weights.sum().clamp_min(1)).clamp_min(1e-10).log10())
