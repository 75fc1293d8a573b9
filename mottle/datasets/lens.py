"""A calibrated lens: where in its photo a ray lands, and which rays it sees."""

import math
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache

import numpy as np

from mottle.datasets.projections import Distortion, Panorama, Plane, Projection
from mottle.errors import InputError

MAX_PARAMETER = 1e9  # no real camera comes near it, and below it nothing overflows


@dataclass(frozen=True)
class Calibration:
    """A camera without its pose. Pixel centres lie at +0.5."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    projection: Projection = field(default_factory=Distortion)
    skew: float = 0.0  # pixels across for each unit down the image plane
    circle: float | None = None  # radius of a round picture in the middle of the photo, over its width

    @staticmethod
    def panorama(width: int, height: int, *, equal_area: bool = False) -> "Calibration":
        focal = width / math.tau, height / math.pi
        return Calibration(*focal, width / 2, height / 2, width, height, Panorama(equal_area))

    @property
    def is_pinhole(self) -> bool:
        return self.projection == Distortion() and self.skew == 0

    def checked(self, where: str) -> "Calibration":
        """This calibration, if a camera could have it; `where` names its source."""
        sizes = self.fx, self.fy, self.width, self.height
        others = [self.cx, self.cy, self.skew]
        for value in astuple(self.projection):
            others += value if isinstance(value, tuple) else [value]
        if not all(1 / MAX_PARAMETER < size < MAX_PARAMETER for size in sizes) or not all(
            abs(value) < MAX_PARAMETER for value in others
        ):
            raise InputError(
                f"{where} has size {self.width}x{self.height} and focal lengths {self.fx:g}, {self.fy:g}; "
                f"these must be positive, and every parameter finite and below {MAX_PARAMETER:g}. "
                "Calibrate or export the cameras again."
            )
        return self

    def resized(self, width: int, height: int) -> "Calibration":
        x, y = width / self.width, height / self.height
        scaled = replace(self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y)
        return replace(scaled, width=width, height=height, skew=self.skew * x)

    def project(self, rays: np.ndarray) -> Plane:
        """The pixel coordinates of `rays` [3, ...], in or out of the photo."""
        with np.errstate(all="ignore"):
            u, v = self.projection.project(*rays)
            return self.fx * u + self.skew * v + self.cx, self.fy * v + self.cy

    def look(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `project`, and whether the photo shows each ray."""
        x, y = self.project(rays)
        if isinstance(self.projection, Panorama):
            return x, y, np.ones(x.shape, bool)
        seen = (x >= 0) & (x <= self.width) & (y >= 0) & (y <= self.height)
        seen &= rays[2] >= math.cos(reach(self.projection)) * np.sqrt((rays * rays).sum(axis=0))
        if self.circle is not None:
            seen &= np.hypot(x - self.width / 2, y - self.height / 2) <= self.circle * self.width
        return x, y, seen

    def ray_through(self, x: float, y: float) -> np.ndarray | None:
        """[3] the unit ray that lands on a point of the photo, or None if the photo shows nothing there."""
        if not (0 <= x <= self.width and 0 <= y <= self.height):
            return None
        rays = rays_at(np.linspace(0, math.pi, 91)[:, None], np.arange(72) * math.tau / 72).reshape(3, -1)
        u, v, seen = self.look(rays)
        ray = rays[:, np.where(seen, np.hypot(u - x, v - y), np.inf).argmin()]
        for _ in range(20):  # Newton's method, from the nearest of those
            sideways = np.linalg.svd(ray[None])[2][1:].T * 1e-7
            pixels = np.array(self.project(ray[:, None] + np.c_[np.zeros(3), sideways]))
            if not np.isfinite(pixels).all():
                break
            if np.abs(miss := (x, y) - pixels[:, 0]).max() < 1e-4:
                return ray
            ray = ray + sideways @ np.linalg.lstsq(pixels[:, 1:] - pixels[:, :1], miss, rcond=None)[0]
            ray /= np.linalg.norm(ray)
        return None


def rays_at(angle: np.ndarray | float, azimuth: np.ndarray | float) -> np.ndarray:
    """[3, ...] unit rays at `angle` from the axis, and `azimuth` from x towards y."""
    parts = np.sin(angle) * np.cos(azimuth), np.sin(angle) * np.sin(azimuth), np.cos(angle)
    return np.stack(np.broadcast_arrays(*parts))


_ANGLES = np.linspace(0, math.pi / 2, 1024, endpoint=False)
_SPOKES = rays_at(_ANGLES[:, None], np.arange(8) * math.tau / 8)


@lru_cache(maxsize=256)
def reach(projection: Projection) -> float:
    """The angle from the axis up to which a lens's formula holds.

    Far out a polynomial turns back, and would show parts of the photo a second time. And since solvers fit
    only what lies in front of a camera, nothing is known past a right angle.
    """
    with np.errstate(all="ignore"):
        rising = np.diff(np.hypot(*projection.project(*_SPOKES)), axis=0).min(axis=1) > 0
    rising[:4] = True  # a lens with a constant term does not start at the centre
    return float(_ANGLES[-1 if rising.all() else rising.argmin()])
