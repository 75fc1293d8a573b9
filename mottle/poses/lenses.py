"""The lenses being solved for: where a ray lands in a picture, and the reverse. All is in working pixels."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

GUESSED_FOCAL = 0.85  # times the longer side, as of a phone's main camera or a kit lens at its widest


class LensKind(IntEnum):
    PERSPECTIVE = 0
    FISHEYE = 1  # the radius is the angle from the axis
    PANORAMA = 2  # longitude across, latitude down


@dataclass(frozen=True, eq=False)
class Lenses:
    """A pixel is centre + f (1 + k1 r^2 + k2 r^4) m, where m is the ideal image of the ray and r its length."""

    of_picture: Tensor  # [N] which lens took each picture
    kinds: Tensor  # [L]
    sizes: Tensor  # float64 [L, 2] width and height
    parameters: Tensor  # float64 [L, 5] f, k1, k2 and the centre
    stated: Tensor  # float64 [L] the focal length that the files state, or NaN

    @staticmethod
    def guessed(of_picture: Tensor, sizes: Tensor, stated: Tensor) -> "Lenses":
        focals = torch.where(stated.isnan(), GUESSED_FOCAL * sizes.amax(1), stated)
        parameters = torch.column_stack([focals, torch.zeros_like(sizes), sizes / 2])
        return Lenses(of_picture, torch.zeros_like(focals).long(), sizes, parameters, stated)

    @property
    def focals(self) -> Tensor:
        """[N] of each picture."""
        return self.parameters[self.of_picture, 0]

    def mean_focals(self, pairs: Tensor) -> Tensor:
        """[P] the geometric mean for each of `pairs` [P, 2]. On a GPU, `prod` would first compile for a second."""
        first, second = self.focals[pairs].unbind(1)
        return (first * second).sqrt()

    def changed(self, lens: int | Tensor, kind: LensKind, focal: float | Tensor) -> "Lenses":
        """With `lens` an undistorted one of that kind and focal length."""
        kinds, parameters, stated = self.kinds.clone(), self.parameters.clone(), self.stated.clone()
        kinds[lens], parameters[lens, 0], parameters[lens, 1:3] = kind, focal, 0
        if kind != LensKind.PERSPECTIVE:  # what a file states of these is no focal length in our sense
            stated[lens] = math.nan
        return replace(self, kinds=kinds, parameters=parameters, stated=stated)

    def separated(self, pictures: Tensor) -> "Lenses":
        """With a lens of its own for each of the `pictures` [N], which starts as a copy."""
        own = len(self.kinds) + torch.arange(len(pictures), device=pictures.device)
        names, of_picture = own.where(pictures, self.of_picture).unique(return_inverse=True)
        sources = torch.empty_like(names).scatter_(0, of_picture, self.of_picture)
        columns = self.kinds, self.sizes, self.parameters, self.stated
        return Lenses(of_picture, *(column[sources] for column in columns))

    def rays(self, pixels: Tensor, pictures: Tensor) -> Tensor:
        """float64 [K, 3] unit rays through `pixels` [K, 2] of `pictures` [K]."""
        lens = self.of_picture[pictures]
        f, k1, k2, cx, cy = self.parameters.T[:, lens]
        x, y = (pixels[:, 0] - cx) / f, (pixels[:, 1] - cy) / f
        radius = distorted = torch.hypot(x, y).clamp(min=1e-12)
        for _ in range(5 if self.parameters[:, 1:3].any() else 0):  # Newton's method
            r2 = radius * radius
            slope = (1 + r2 * (3 * k1 + 5 * k2 * r2)).clamp(min=0.2)
            radius = (radius - (radius * (1 + r2 * (k1 + k2 * r2)) - distorted) / slope).clamp(1e-12, 20)
        x, y = x * radius / distorted, y * radius / distorted
        rays = torch.stack([x, y, torch.ones_like(x)], 1) / (1 + radius * radius).sqrt()[:, None]
        if self.kinds.any():
            kinds, shrink = self.kinds[lens, None], radius.sin() / radius
            rays = rays.where(
                kinds != LensKind.FISHEYE, torch.stack([x * shrink, y * shrink, radius.cos()], 1)
            )
            sphere = torch.stack([y.cos() * x.sin(), y.sin(), y.cos() * x.cos()], 1)
            rays = rays.where(kinds != LensKind.PANORAMA, sphere)
        return rays

    def residuals(self, local: Tensor, pixels: Tensor, pictures: Tensor) -> Tensor:
        """[2, K] from `pixels` [K, 2] to where the points `local` [3, K], in their cameras' axes, are seen."""
        return self._project(local, pixels, pictures, derivatives=False)[0]

    def linearized(self, local: Tensor, pixels: Tensor, pictures: Tensor) -> tuple[Tensor, ...]:
        """The residuals, and their derivatives by the point [3, 2, K] and by the parameters [5, 2, K]."""
        return self._project(local, pixels, pictures, derivatives=True)

    def _project(
        self, local: Tensor, pixels: Tensor, pictures: Tensor, *, derivatives: bool
    ) -> tuple[Tensor, ...]:
        lens = self.of_picture[pictures]
        values = self.parameters.T[:, lens]
        f, k1, k2 = values[:3]
        ideal, slopes = _perspective(local, derivatives)
        others = self.kinds.any()
        for kind, formula in ((LensKind.FISHEYE, _fisheye), (LensKind.PANORAMA, _panorama)) if others else ():
            if (chosen := self.kinds[lens] == kind).any():
                own, own_slopes = formula(local, derivatives)
                ideal, slopes = own.where(chosen, ideal), own_slopes.where(chosen, slopes)
        r2 = ideal.square().sum(0)
        factor = 1 + r2 * (k1 + k2 * r2)
        residuals = f * factor * ideal + values[3:] - pixels.T
        if others:  # a panorama's sides meet
            around = (self.kinds[lens] == LensKind.PANORAMA) * (residuals[0] / (math.tau * f)).round()
            residuals[0] -= around * math.tau * f
        if not derivatives:
            return (residuals,)
        outward = (slopes * ideal).sum(1, keepdim=True) * (2 * f * (k1 + 2 * k2 * r2))
        by_centre = torch.eye(2, dtype=f.dtype, device=f.device)[..., None].expand(2, 2, len(f))
        by_lens = torch.cat([torch.stack([factor, f * r2, f * r2 * r2])[:, None] * ideal, by_centre])
        return residuals, torch.addcmul(slopes * (f * factor), outward, ideal), by_lens


# Each gives the ideal image [2, K] of points [3, K], and if asked its derivatives [3, 2, K].


def _perspective(local: Tensor, derivatives: bool) -> tuple[Tensor, Tensor]:
    # What lies behind the camera lands far outside the picture.
    inverse = 1 / torch.maximum(local[2], 1e-3 * local.abs().amax(0) + 1e-30)
    ideal = local[:2] * inverse
    slopes = local.new_zeros(3, 2, local.shape[1] if derivatives else 1)
    if derivatives:
        slopes[0, 0], slopes[1, 1], slopes[2] = inverse, inverse, -ideal * inverse
    return ideal, slopes


def _fisheye(local: Tensor, derivatives: bool) -> tuple[Tensor, Tensor]:
    z, squared = local[2], local.square().sum(0)
    radius = torch.hypot(local[0], local[1]).clamp(min=1e-30)
    direction, angle = local[:2] / radius, torch.atan2(radius, z)
    slopes = local.new_zeros(3, 2, local.shape[1] if derivatives else 1)
    if derivatives:
        slopes[:2] = direction[:, None] * direction * (z / squared - angle / radius)
        slopes[0, 0] += angle / radius
        slopes[1, 1] += angle / radius
        slopes[2] = -local[:2] / squared
    return direction * angle, slopes


def _panorama(local: Tensor, derivatives: bool) -> tuple[Tensor, Tensor]:
    x, y, z = local
    level, squared = torch.hypot(x, z).clamp(min=1e-30), local.square().sum(0)
    slopes = local.new_zeros(3, 2, local.shape[1] if derivatives else 1)
    if derivatives:
        slopes[0, 0], slopes[2, 0] = z / level**2, -x / level**2
        slopes[:, 1] = torch.stack([-x * y / level, level, -z * y / level]) / squared
    return torch.stack([torch.atan2(x, z), torch.atan2(y, level)]), slopes
