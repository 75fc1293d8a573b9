"""Resamples a photo as the pinhole views of its lens see it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import Pinhole, rays_through
from mottle.datasets.projections import Panorama

_BAND_PIXELS = 1 << 16  # rays are traced in float64, a few rows at a time


@dataclass(frozen=True)
class Warp:
    grid: np.ndarray  # [H, W, 2] float32: where each pixel of the view lies in the photo, from 0 to 1
    seen: np.ndarray | None  # [H, W] whether the photo shows it; None if it shows all
    wraps: bool  # whether the photo's left edge continues its right one

    def apply(self, image: Image.Image, *, smooth: bool = True) -> Image.Image:
        """The view of an RGB or grey `image`, which is the photo at any size."""
        from mottle.datasets.sampling import LANCZOS, TENT, sample  # Numba is slow to import

        pixels = np.asarray(image).reshape(image.height, image.width, -1)
        result = sample(pixels, self.grid, LANCZOS if smooth else TENT, self.wraps)
        return Image.fromarray(result if result.shape[2] == 3 else result[..., 0])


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
        grid[band, :, 0] = np.fmax(np.fmin(x / lens.width, 1), 0)
        grid[band, :, 1] = np.fmax(np.fmin(y / lens.height, 1), 0)
    wraps = isinstance(lens.projection, Panorama)
    return Warp(grid, None if seen.all() else seen, wraps)
