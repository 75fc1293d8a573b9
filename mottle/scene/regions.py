"""Parts of space, to crop to or to select."""

import math
from dataclasses import dataclass

from torch import Tensor

from mottle.errors import InputError
from mottle.scene.camera import Vector
from mottle.scene.rotations import matrix_from_quaternion
from mottle.scene.similarity import as_float64

_UNTURNED = (1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Box:
    """From `low` to `high` along its own axes, which the quaternion `wxyz` has turned about zero.

    A side may be infinitely far away.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    wxyz: tuple[float, ...] = _UNTURNED

    def __post_init__(self) -> None:
        low, high, wxyz = map(_numbers, (self.low, self.high, self.wxyz))
        if not (len(low) == len(high) == 3 and all(a <= b for a, b in zip(low, high, strict=True))):
            raise InputError(
                f"A box cannot reach from {list(low)} to {list(high)}; "
                "give the three lowest coordinates, then the three highest."
            )
        if len(wxyz) != 4 or not 0 < math.hypot(*wxyz) < math.inf:
            raise InputError(f"{list(wxyz)} is no rotation; give a quaternion (w, x, y, z), such as 1 0 0 0.")
        for name, value in (("low", low), ("high", high), ("wxyz", wxyz)):
            object.__setattr__(self, name, value)

    @staticmethod
    def around(center: Vector, size: Vector, wxyz: Vector = _UNTURNED) -> "Box":
        """The box with that centre and those lengths of its edges, turned about its centre."""
        middle, half = as_float64(center) @ matrix_from_quaternion(as_float64(wxyz)), as_float64(size) / 2
        return Box(_numbers(middle - half), _numbers(middle + half), _numbers(wxyz))

    def holds(self, points: Tensor) -> Tensor:
        """[N] whether each of `points` [N, 3] is inside."""
        if self.wxyz != _UNTURNED:
            points = points @ matrix_from_quaternion(points.new_tensor(self.wxyz))
        return ((points >= points.new_tensor(self.low)) & (points <= points.new_tensor(self.high))).all(dim=1)

    def __str__(self) -> str:
        turned = "turned " * (self.wxyz != _UNTURNED)
        return f"the {turned}box from {in_words(self.low)} to {in_words(self.high)}"


@dataclass(frozen=True)
class Sphere:
    center: tuple[float, ...]
    radius: float

    def __post_init__(self) -> None:
        center, radius = _numbers(self.center), float(self.radius)
        if len(center) != 3 or not all(map(math.isfinite, center)) or not 0 < radius < math.inf:
            raise InputError(
                f"A sphere cannot have the centre {list(center)} and the radius {radius}; "
                "give three finite coordinates, then a positive radius."
            )
        object.__setattr__(self, "center", center)
        object.__setattr__(self, "radius", radius)

    def holds(self, points: Tensor) -> Tensor:
        """[N] whether each of `points` [N, 3] is inside."""
        return (points - points.new_tensor(self.center)).norm(dim=1) <= self.radius

    def __str__(self) -> str:
        return f"the sphere of radius {self.radius:.4g} around {in_words(self.center)}"


Region = Box | Sphere


def in_words(vector: Vector) -> str:
    """As it is typed on a command line, to four digits or, for map coordinates, to a hundredth."""
    values = _numbers(vector)
    noise = 1e-12 * max((abs(value) for value in values if math.isfinite(value)), default=0)
    return " ".join(
        "0" if abs(value) <= noise else f"{value:{'.2f' if abs(value) >= 100 else '.4g'}}" for value in values
    )


def _numbers(vector: Vector) -> tuple[float, ...]:
    return tuple(as_float64(vector).flatten().tolist())
