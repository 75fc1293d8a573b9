"""How each kind of lens maps rays (x, y, z) to the image plane, in units of its focal length."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np

Plane = tuple[np.ndarray, np.ndarray]  # not finite where a lens forms no image


def _series(r2: np.ndarray, coefficients: Sequence[float]) -> np.ndarray | float:
    """1 + c0 r2 + c1 r2^2 + ..."""
    total: np.ndarray | float = 0.0
    for coefficient in dropwhile(lambda value: value == 0, reversed(coefficients)):
        total = (total + coefficient) * r2
    return 1 + total


def _tangential(u: np.ndarray, v: np.ndarray, p1: float, p2: float) -> Plane:
    r2 = u * u + v * v
    return 2 * p1 * u * v + p2 * (r2 + 2 * u * u), 2 * p2 * u * v + p1 * (r2 + 2 * v * v)


def _polar(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The angle from the axis, and the direction in the image as a unit vector."""
    radius = np.maximum(np.hypot(x, y), 1e-30)
    return np.arctan2(radius, z), x / radius, y / radius


@dataclass(frozen=True)
class Distortion:
    """OpenCV's perspective lens: radial (k1..k3 over k4..k6) and tangential (p1, p2) coefficients."""

    k1: float = 0.0
    k2: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    r8: float = 0.0  # continues k1..k3; the k4 of Metashape, RealityScan and nerfstudio

    def apply(self, u: np.ndarray, v: np.ndarray) -> Plane:
        """Where the lens moves the points (u, v) = (x / z, y / z)."""
        r2 = u * u + v * v
        radial = _series(r2, (self.k1, self.k2, self.k3, self.r8)) / _series(r2, (self.k4, self.k5, self.k6))
        du, dv = _tangential(u, v, self.p1, self.p2)
        return u * radial + du, v * radial + dv

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        return self.apply(x / z, y / z)


@dataclass(frozen=True)
class Fisheye:
    """A radius equal to the angle from the axis, with radial, tangential and thin-prism corrections."""

    radial: tuple[float, ...] = ()
    p1: float = 0.0
    p2: float = 0.0
    prism: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)  # of r^2 and r^4, along x and then along y
    radial_first: bool = False  # whether the other corrections act on the result of the radial one

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        angle, cos, sin = _polar(x, y, z)
        radius = angle * _series(angle * angle, self.radial)
        base = radius if self.radial_first else angle
        du, dv = _tangential(base * cos, base * sin, self.p1, self.p2)
        r2, (x2, x4, y2, y4) = base * base, self.prism
        return radius * cos + du + r2 * (x2 + x4 * r2), radius * sin + dv + r2 * (y2 + y4 * r2)


@dataclass(frozen=True)
class Dual:
    """OpenSfM's blend of a perspective lens, whose share is `transition`, and a fisheye; then radial terms."""

    transition: float
    radial: tuple[float, ...] = ()

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        angle, cos, sin = _polar(x, y, z)
        radius = self.transition * np.tan(angle) + (1 - self.transition) * angle
        radius = radius * _series(radius * radius, self.radial)
        return radius * cos, radius * sin


@dataclass(frozen=True)
class FTheta:
    """A fisheye given the other way round: the angle as a polynomial in the radius."""

    coefficients: tuple[float, ...]  # from the constant up

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        angle, cos, sin = _polar(x, y, z)
        angle_at = np.polynomial.Polynomial(self.coefficients)
        radius, slope_at = angle, angle_at.deriv()
        for _ in range(8):  # Newton's method
            radius = radius - (angle_at(radius) - angle) / slope_at(radius)
        radius = np.where(np.abs(angle_at(radius) - angle) < 1e-7, radius, np.nan)
        return radius * cos, radius * sin


@dataclass(frozen=True)
class FieldOfView:
    """The lens of Devernay and Faugeras."""

    omega: float  # not zero

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        angle, cos, sin = _polar(x, y, z)
        radius = np.arctan2(2 * np.tan(self.omega / 2) * np.sin(angle), np.cos(angle)) / self.omega
        return radius * cos, radius * sin


@dataclass(frozen=True)
class DivisionModel:
    """Fitzgibbon's lens, whose image point p sees along (p, 1 + k |p|^2)."""

    k: float

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        scale = 2 / (z + np.sqrt(z * z - 4 * self.k * (x * x + y * y)))
        return x * scale, y * scale


@dataclass(frozen=True)
class Unified:
    """The enhanced unified camera model."""

    alpha: float
    beta: float

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        depth = self.alpha * np.sqrt(self.beta * (x * x + y * y) + z * z) + (1 - self.alpha) * z
        return x / depth, y / depth


@dataclass(frozen=True)
class Panorama:
    """The whole sphere: longitude across and latitude down, in radians."""

    equal_area: bool = False  # rows are even in the sine of the latitude

    def project(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        latitude = np.arctan2(y, np.hypot(x, z))
        return np.arctan2(x, z), np.sin(latitude) * (np.pi / 2) if self.equal_area else latitude


Projection = Distortion | Fisheye | Dual | FTheta | FieldOfView | DivisionModel | Unified | Panorama
