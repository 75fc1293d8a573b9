"""The three kinds of light. Their values are linear, and their positions and directions are in world coordinates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.relighting.microfacets import blurring
from mottle.relighting.sphere import texel_directions
from mottle.scene.camera import Vector
from mottle.scene.gaussians import unit_direction

_HEIGHT, _SEARCH_HEIGHT = 32, 128  # of the map that is shaded with, and of the one in which suns are found
_MOST_SUNS, _LEAST_SHARE = 4, 0.06  # of the map's power
_SUN_RADIUS = math.radians(5)
_OVER_SURROUND = 4.0  # times the radiance around it, from which light counts as a sun's

Color = float | Sequence[float] | Tensor


def _color(value: Color, name: str) -> Tensor:
    """[3]"""
    try:
        color = (value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float32)).expand(3)
    except (TypeError, ValueError, RuntimeError):
        color = torch.full((3,), math.nan)
    if not (color.isfinite() & (color >= 0)).all():
        raise InputError(f"A light's {name} is {value!s:.80}; give one number or three, from 0 up.")
    return color


@dataclass(frozen=True, eq=False)
class Sun:
    """A distant light. A white, matte surface that faces an `irradiance` of π shows as white."""

    direction: Vector  # towards it
    irradiance: Color = math.pi

    def __post_init__(self) -> None:
        object.__setattr__(self, "direction", unit_direction(self.direction))
        object.__setattr__(self, "irradiance", _color(self.irradiance, "irradiance"))

    def scaled(self, factor: float) -> "Sun":
        return Sun(self.direction, factor * torch.as_tensor(self.irradiance))


@dataclass(frozen=True, eq=False)
class Lamp:
    """A point light, whose irradiance is its `intensity` over the squared distance."""

    position: Vector
    intensity: Color = 1.0

    def __post_init__(self) -> None:
        try:
            x, y, z = map(float, self.position)
        except (TypeError, ValueError):
            x = y = z = math.nan
        if not math.isfinite(x + y + z):
            raise InputError(f"A lamp cannot stand at {self.position!s:.80}; give three finite numbers.")
        object.__setattr__(self, "position", (x, y, z))
        object.__setattr__(self, "intensity", _color(self.intensity, "intensity"))

    def scaled(self, factor: float) -> "Lamp":
        return Lamp(self.position, factor * torch.as_tensor(self.intensity))


class Environment:
    """Distant light from all around: a map [H, 2 H, 3] of latitude and longitude, or one radiance for every direction.

    The top of the map lies towards `up`, and its middle towards `ahead`. Up to four small, bright spots in it are
    shaded as suns, so that they cast sharp shadows.
    """

    def __init__(
        self, radiance: Color | np.ndarray, *, up: Vector = (0, 0, 1), ahead: Vector = (0, 1, 0)
    ) -> None:
        texels: Any = radiance
        if np.ndim(texels) < 2:
            texels = _color(texels, "radiance").expand(_HEIGHT, 2 * _HEIGHT, 3)
        texels = torch.as_tensor(texels).detach().float().cpu()
        if texels.ndim != 3 or texels.shape[2] != 3 or not texels.numel() or not texels.isfinite().all():
            raise InputError(
                f"An environment must be [H, W, 3] finite numbers, and this is {list(texels.shape)}."
            )
        self.axes, self._factor = _axes(up, ahead), 1.0  # rows: the map's right, up and ahead in the world
        texels = _resized(texels.clamp_min(0), _SEARCH_HEIGHT)
        self._suns = _take_suns(texels)
        directions = texel_directions(_HEIGHT)[0]
        fine_areas = texel_directions(_SEARCH_HEIGHT)[1][..., None]
        self._directions = directions.view(-1, 3)
        self._powers = (_resized(texels * fine_areas, _HEIGHT) * (_SEARCH_HEIGHT // _HEIGHT) ** 2).reshape(
            -1, 3
        )
        self._blurred = (
            texels[0, 0].expand(2, 1, 2, 3) if (texels == texels[0, 0]).all() else _blurred(self._powers)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Environment) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        """Copies that are placed and scaled alike are equal, so that a `Relighter` keeps what it knows of them."""
        return id(self._powers), self._factor, *self.axes.flatten().tolist()

    def placed(self, up: Vector, ahead: Vector) -> "Environment":
        other = copy.copy(self)
        other.axes = _axes(up, ahead)
        return other

    def scaled(self, factor: float) -> "Environment":
        other = copy.copy(self)
        other._factor *= float(_color(factor, "factor")[0])
        return other

    def turned(self, degrees: float) -> "Environment":
        """Clockwise, as seen from above."""
        (right, up, ahead), angle = self.axes, math.radians(degrees)
        return self.placed(up, math.cos(angle) * ahead + math.sin(angle) * right)

    def suns(self) -> list[Sun]:
        return [Sun(direction @ self.axes, self._factor * power) for direction, power in self._suns]

    def powers(self) -> tuple[Tensor, Tensor]:
        """Without the suns: [P, 3] directions in the world, and [P, 3] the radiance times the solid angle of each."""
        return self._directions @ self.axes, self._factor * self._powers

    def blurred(self) -> Tensor:
        """The same, as the maps that `blurred_light` reads."""
        return self._factor * self._blurred


Light = Sun | Lamp | Environment


def _axes(up: Vector, ahead: Vector) -> Tensor:
    top, front = torch.tensor(unit_direction(up)), torch.tensor(unit_direction(ahead))
    right = torch.linalg.cross(front, top)
    if right.norm() < 1e-4:
        raise InputError("An environment's `ahead` lies along its `up`; give a level direction.")
    right = normalize(right, dim=0)
    return torch.stack([right, top, torch.linalg.cross(top, right)])


def _blurred(powers: Tensor) -> Tensor:
    """A few texels at a time, and normalised so that an even map stays even."""
    directions, areas = texel_directions(_HEIGHT)
    weights = torch.cat([powers, areas.expand(-1, 2 * _HEIGHT).reshape(-1, 1)], dim=1)
    parts = zip(directions.view(-1, 3).split(32), weights.split(32), strict=True)
    sums = sum((blurring(some, _HEIGHT) @ theirs for some, theirs in parts), torch.zeros(()))
    return sums[..., :3] / sums[..., 3:]


def _resized(texels: Tensor, height: int) -> Tensor:
    """Each new texel is the mean of what it covers, so a sun keeps its power at any ratio of sizes."""
    for axis, size in enumerate((height, 2 * height)):
        old = texels.shape[axis]
        edges = torch.arange(size + 1, dtype=torch.float64)[:, None] * old / size
        shares = (edges - torch.arange(old)).clamp(0, 1).diff(dim=0) * size / old
        texels = torch.tensordot(shares.float(), texels, ([1], [axis])).movedim(0, axis)
    return texels.contiguous()


def _take_suns(texels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The direction and the irradiance of each, which are taken out of `texels` in place."""
    directions, areas = texel_directions(len(texels))
    total, suns = float((texels.mean(dim=2) * areas).sum()), []
    for _ in range(_MOST_SUNS):
        brightness = texels.mean(dim=2)
        cosines = directions @ directions.view(-1, 3)[brightness.argmax()]
        near = (cosines > math.cos(2 * _SUN_RADIUS)) * brightness.square() * areas  # the peak may be flat
        cosines = directions @ normalize((near[..., None] * directions).sum(dim=(0, 1)), dim=0, eps=1e-30)
        spot = cosines > math.cos(_SUN_RADIUS)
        if not spot.any():
            break
        surround = brightness[~spot & (cosines > math.cos(2 * _SUN_RADIUS))].median()
        excess = (
            texels * (spot * (1 - _OVER_SURROUND * surround / brightness.clamp_min(1e-30)).relu())[..., None]
        )
        powers = excess * areas[..., None]
        if not powers.sum() / 3 > _LEAST_SHARE * total:
            break
        suns.append(
            (
                normalize((powers.sum(dim=2, keepdim=True) * directions).sum(dim=(0, 1)), dim=0),
                powers.sum(dim=(0, 1)),
            )
        )
        texels -= excess
    return suns
