"""A small model after GSASR (Chen et al. 2025): a picture becomes 2D Gaussians, which are drawn at any larger size."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mottle.errors import InputError
from mottle.predict.layers import Residual, convolution, perceptron, planes_of, silent
from mottle.rasterizer.additive.cuda import CudaAdder
from mottle.rasterizer.additive.rendering import add_bells
from mottle.rasterizer.backends import adder_for
from mottle.rasterizer.cuda.extent import TILE
from mottle.rasterizer.stages import Backend

WIDEST = 1 / 1.2  # of a deviation, in pixels of the small picture
_NARROWEST = 0.02
_REACH = 3.33 * WIDEST  # where such a bell is cut off
_GRID = 4  # Gaussians along a side of a pixel
_FIRST_WIDTH = -1.35  # as a raw value, 0.7 of their spacing: bells of one colour then sum to a flat picture


def draw_enlarged(
    means: Tensor,
    deviations: Tensor,
    correlations: Tensor,
    colors: Tensor,
    size: tuple[int, int],
    scale: float,
    *,
    backend: Backend | None = None,
) -> Tensor:
    """[B, H * scale, W * scale, C], rounded: `render_2d` for a batch and at a scale, without waiting for the device.

    `means` and `deviations` [B, N, 2] are in pixels of a picture of `size` (W, H). Means are held within half a pixel
    of it, and deviations to 1 / 1.2. `correlations` [B, N] lie between -1 and 1, and `colors` are [B, N, C].
    """
    if not 0 < scale < math.inf:
        raise InputError(f"A picture cannot be drawn at a scale of {scale}; give a positive number.")
    width, height = (max(round(scale * side), 1) for side in size)
    along, down = width / size[0], height / size[1]
    # The pictures are drawn one under the other, so far apart that no bell reaches the next.
    pitch = height + math.ceil((_REACH + 0.5) * down) + 1
    x, y = means[..., 0].clamp(-0.5, size[0] + 0.5) * along, means[..., 1].clamp(-0.5, size[1] + 0.5) * down
    y = y + pitch * torch.arange(len(means), device=means.device)[:, None]
    wide, high = deviations[..., 0].clamp_max(WIDEST) * along, deviations[..., 1].clamp_max(WIDEST) * down
    shared = correlations * wide * high
    covariances = torch.stack([wide.square(), shared, shared, high.square()], dim=-1).view(-1, 2, 2)
    adder = adder_for(means.device, backend)
    if isinstance(adder, CudaAdder):  # room for the most tiles that the widest bell can touch
        adder.capacity = x.numel() * math.prod(
            math.ceil(2 * _REACH * each / TILE) + 1 for each in (along, down)
        )
    given = torch.stack([x, y], dim=-1).flatten(0, 1), covariances, colors.flatten(0, 1)
    return add_bells(adder, *given, (len(means) * pitch, width)).unflatten(0, (-1, pitch))[:, :height]


class Gsasr(nn.Module):
    """16 Gaussians for each pixel, which know the scale that they will be drawn at.

    The paper's Gaussians make the whole picture. These add to a bicubic enlargement, which learns in far fewer steps.
    """

    def __init__(self, *, width: int = 64, blocks: int = 8) -> None:
        super().__init__()
        self.encoder = nn.Sequential(convolution(3, width), *(Residual(width) for _ in range(blocks)))
        self.scale_code = perceptron(1, width, width)
        self.hidden = nn.Sequential(convolution(width, 2 * width), nn.GELU())
        self.head = silent(2 * width, 8 * _GRID**2)

    def gaussians(self, pictures: Tensor, scale: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first four arguments of `draw_enlarged`."""
        if pictures.ndim != 4 or pictures.shape[3] != 3 or not pictures.is_floating_point() or not scale >= 1:
            raise InputError(
                f"Gsasr takes floats of shape [B, H, W, 3] and a scale from 1 up, got {pictures.dtype} "
                f"{list(pictures.shape)} and {scale}."
            )
        code = self.scale_code(pictures.new_full((1,), 1 / scale))[:, None, None]
        features = self.hidden(self.encoder(planes_of(4 * pictures - 2)) * (1 + code)).permute(0, 2, 3, 1)
        raw = self.head(features).unflatten(-1, (_GRID, _GRID, 8)).transpose(2, 3).flatten(1, 4)
        shifts, widths, leans, colors = raw.split([2, 2, 1, 3], dim=-1)
        rows, columns = (
            (torch.arange(_GRID * side, device=raw.device) + 0.5) / _GRID for side in pictures.shape[1:3]
        )
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1).flatten(0, 1)
        deviations = (WIDEST * (widths + _FIRST_WIDTH).sigmoid()).clamp_min(_NARROWEST)
        return grid + 0.5 * shifts.tanh(), deviations, 0.99 * leans[..., 0].tanh(), 0.05 * colors

    def forward(self, pictures: Tensor, scale: float) -> Tensor:
        """[B, H * scale, W * scale, 3], from `pictures` [B, H, W, 3] between 0 and 1. It is not clamped."""
        detail = draw_enlarged(
            *self.gaussians(pictures, scale), (pictures.shape[2], pictures.shape[1]), scale
        )
        return detail + interpolate(planes_of(pictures), detail.shape[1:3], mode="bicubic").permute(
            0, 2, 3, 1
        )
