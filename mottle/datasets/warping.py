"""Resamples a photo as the pinhole views of its lens see it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image

from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import Pinhole, rays_through
from mottle.datasets.projections import Panorama

_BAND_PIXELS = 1 << 16  # rays are traced in float64, a few rows at a time
_SEAM = 2  # columns that a bicubic filter reads beyond a panorama's edge


@dataclass(frozen=True)
class Warp:
    grid: torch.Tensor  # [1, H, W, 2] where each pixel of the view lies in the photo, from -1 to 1
    seen: np.ndarray | None  # [H, W] whether the photo shows it; None if it shows all
    wraps: bool  # whether the photo's left edge continues its right one

    def apply(self, image: Image.Image, *, smooth: bool = True) -> Image.Image:
        """The view of an RGB or grey `image`, which is the photo at any size."""
        pixels, grid = np.atleast_3d(np.array(image)), self.grid
        if self.wraps:
            pixels = np.pad(pixels, ((0, 0), (_SEAM, _SEAM), (0, 0)), mode="wrap")
            grid = grid * torch.tensor([image.width / pixels.shape[1], 1])
        source = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
        warped = torch.nn.functional.grid_sample(
            source, grid, mode="bicubic" if smooth else "bilinear", padding_mode="border", align_corners=False
        )
        result = warped[0].round_().clamp_(0, 255).byte().permute(1, 2, 0).squeeze(2)
        return Image.fromarray(result.contiguous().numpy())


@lru_cache(maxsize=2)
def warps(lens: Calibration, pinholes: tuple[Pinhole, ...]) -> list[Warp]:
    return [_warp(lens, pinhole) for pinhole in pinholes]


def _warp(lens: Calibration, pinhole: Pinhole) -> Warp:
    width, height = pinhole.calibration.width, pinhole.calibration.height
    grid, seen = np.empty((height, width, 2), np.float32), np.empty((height, width), bool)
    columns, rows = np.arange(width) + 0.5, np.arange(height)[:, None] + 0.5
    step = max(1, _BAND_PIXELS // width)
    for top in range(0, height, step):
        band = slice(top, top + step)
        x, y, seen[band] = lens.look(rays_through(pinhole, columns, rows[band]))
        # fmin and fmax also replace what is not a number.
        grid[band, :, 0] = np.fmax(np.fmin(x / (lens.width / 2) - 1, 1), -1)
        grid[band, :, 1] = np.fmax(np.fmin(y / (lens.height / 2) - 1, 1), -1)
    wraps = isinstance(lens.projection, Panorama)
    return Warp(torch.from_numpy(grid)[None], None if seen.all() else seen, wraps)
