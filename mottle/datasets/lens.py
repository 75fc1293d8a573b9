"""Lens distortion, in OpenCV's rational model, and the pinhole camera that a distorted photo can fill."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from mottle.errors import InputError

MIN_ZOOM = 0.75  # a wider view of a barrel-distorted photo would give up too much detail at its centre
MAX_ZOOM = 4.0  # a lens that needs more was calibrated wrongly


class Distortion(NamedTuple):
    """Radial (k1..k3 over k4..k6) and tangential (p1, p2) coefficients."""

    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0

    def apply(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the lens moves the points (u, v) = (x / z, y / z)."""
        r2 = u * u + v * v
        radial = (1 + r2 * (self.k1 + r2 * (self.k2 + r2 * self.k3))) / (
            1 + r2 * (self.k4 + r2 * (self.k5 + r2 * self.k6))
        )
        return (
            u * radial + 2 * self.p1 * u * v + self.p2 * (r2 + 2 * u * u),
            v * radial + 2 * self.p2 * u * v + self.p1 * (r2 + 2 * v * v),
        )


@dataclass(frozen=True)
class Calibration:
    """A camera without its pose. Pixel centres lie at +0.5."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    distortion: Distortion = Distortion()  # noqa: RUF009 (a tuple)

    def checked(self, where: str) -> "Calibration":
        """This calibration, if a camera could have it; `where` names its source."""
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not all(map(math.isfinite, numbers)) or min(self.fx, self.fy, self.width, self.height) <= 0:
            raise InputError(
                f"{where} has size {self.width}x{self.height} and focal lengths {self.fx:g}, {self.fy:g}; "
                "these must be positive and every parameter finite. Calibrate or export the cameras again."
            )
        return self

    def resized(self, width: int, height: int) -> "Calibration":
        x, y = width / self.width, height / self.height
        return Calibration(self.fx * x, self.fy * y, self.cx * x, self.cy * y, width, height, self.distortion)


@lru_cache(maxsize=256)
def widest_pinhole(lens: Calibration) -> Calibration | None:
    """The widest pinhole camera with the same size and principal point that sees nothing outside the photo.

    None if there is no such camera within MAX_ZOOM.
    """
    if not _fills(lens, MAX_ZOOM):
        return None
    wide, narrow = MIN_ZOOM, MAX_ZOOM
    while narrow - wide > 1e-5:
        middle = (wide + narrow) / 2
        wide, narrow = (wide, middle) if _fills(lens, middle) else (middle, narrow)
    return replace(lens, fx=lens.fx * narrow, fy=lens.fy * narrow, distortion=Distortion())


def _fills(lens: Calibration, zoom: float) -> bool:
    """Whether the photo covers the pinhole view of `zoom` times its focal length, once and only once."""
    side, ends = np.linspace(0, 1, 65), np.repeat([0.0, 1.0], 65)
    u = (np.concatenate([side, side, ends]) * lens.width - lens.cx) / (zoom * lens.fx)
    v = (np.concatenate([ends, side, side]) * lens.height - lens.cy) / (zoom * lens.fy)
    # Far from the axis a polynomial turns back, and would show parts of the photo a second time.
    spoke = np.linspace(0, 1, 64)[:, None]
    farthest = np.hypot(u, v).argmax(keepdims=True)
    with np.errstate(all="ignore"):
        radii = np.hypot(*lens.distortion.apply(spoke * u[farthest], spoke * v[farthest]))
        u, v = lens.distortion.apply(u, v)
        x, y = lens.fx * u + lens.cx, lens.fy * v + lens.cy
        inside = (x >= 0) & (x <= lens.width) & (y >= 0) & (y <= lens.height)
        return bool(inside.all() and (np.diff(radii, axis=0) > 0).all())


def undistort(photo: np.ndarray, lens: Calibration, pinhole: Calibration) -> np.ndarray:
    """Resample uint8 `photo` [h, w, 3], which may be a shrunk picture from `lens`, as `pinhole` sees it."""
    source = torch.from_numpy(photo).permute(2, 0, 1)[None].float()
    warped = torch.nn.functional.grid_sample(
        source, _source_grid(lens, pinhole), mode="bicubic", padding_mode="border", align_corners=False
    )
    return warped[0].round_().clamp_(0, 255).byte().permute(1, 2, 0).contiguous().numpy()


@lru_cache(maxsize=2)
def _source_grid(lens: Calibration, pinhole: Calibration) -> torch.Tensor:
    """[1, H, W, 2] where each pixel of `pinhole` lies in the photo, whose edges are at -1 and 1."""
    u = (np.arange(pinhole.width, dtype=np.float32) + 0.5 - pinhole.cx) / pinhole.fx
    v = (np.arange(pinhole.height, dtype=np.float32) + 0.5 - pinhole.cy) / pinhole.fy
    u, v = lens.distortion.apply(u[None], v[:, None])
    x, y = (lens.fx * u + lens.cx) / lens.width, (lens.fy * v + lens.cy) / lens.height
    return torch.from_numpy(2 * np.stack([x, y], axis=-1) - 1).float()[None]
