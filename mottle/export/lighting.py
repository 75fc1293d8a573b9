"""Lights as a person sets them: by angles from the scene's own up, and exposed automatically."""

import math
from dataclasses import dataclass
from functools import cache

import torch

from mottle.errors import InputError
from mottle.export.materials import ahead_of
from mottle.relighting.lights import Environment, Lamp, Light, Sun
from mottle.relighting.relighter import Relighter
from mottle.scene.framing import Frame
from mottle.training.features.materials.light import BRIGHTEST_ALBEDO

MOST_STOPS = 10


@dataclass(frozen=True, eq=False)
class LightSetup:
    """Azimuths are in degrees, clockwise from above, and from `ahead_of` the scene's frame."""

    environment: Environment | None = None  # in any axes
    turn: float = 0.0  # the azimuth of its middle
    sun: tuple[float, float] | None = None  # azimuth and elevation
    lamp: tuple[float, float, float] | None = None
    ambient: float = (
        0.1  # the radiance of an even light beside those two, where a white surface facing them has 1
    )
    stops: float = 0.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.turn, *(self.sun or ()), *(self.lamp or ())))):
            raise InputError("A light's angles and position must be finite numbers.")
        if self.sun and abs(self.sun[1]) > 90:
            raise InputError(
                f"--sun takes an azimuth and then an elevation, which is {self.sun[1]:g}; give -90 to 90."
            )
        if not 0 <= self.ambient <= 1:
            raise InputError(f"--ambient {self.ambient:g} is not a share; give one from 0 to 1.")
        if not abs(self.stops) <= MOST_STOPS:
            raise InputError(
                f"--exposure {self.stops:g} is out of range; give -{MOST_STOPS} to {MOST_STOPS} stops."
            )

    def exposed(self, relighter: Relighter, frame: Frame) -> tuple[list[Light], float]:
        """The lights and their exposure, at which the brightest albedo shows as white where they fall best."""
        lights: list[Light] = [*self.beams(frame)]
        if self.environment is not None:
            around = self.environment.placed(frame.up, ahead_of(frame)).turned(self.turn)
            lights.append(around.scaled(relighter.exposure(around)) if lights else around)
        elif self.ambient:
            lights.append(_even_light().scaled(self.ambient))
        # A sun has one strength wherever it stands, so that a low one leaves the ground dim.
        is_sun = self.environment is None and not self.lamp
        return lights, 2**self.stops / BRIGHTEST_ALBEDO * (
            1 / (1 + self.ambient) if is_sun else relighter.exposure(lights)
        )

    def beams(self, frame: Frame) -> list[Sun | Lamp]:
        """Each gives the subject's centre an irradiance of π."""
        beams: list[Sun | Lamp] = []
        if self.sun:
            beams.append(Sun(direction_of(frame, *self.sun)))
        if self.lamp:
            distance = max(math.dist(self.lamp, frame.center.tolist()), frame.radius / 4)
            beams.append(Lamp(self.lamp, math.pi * distance**2))
        return beams


def direction_of(frame: Frame, azimuth: float, elevation: float) -> torch.Tensor:
    ahead, around, height = ahead_of(frame), math.radians(azimuth), math.radians(elevation)
    level = math.cos(around) * ahead + math.sin(around) * torch.linalg.cross(ahead, frame.up)
    return math.cos(height) * level + math.sin(height) * frame.up


@cache
def _even_light() -> Environment:
    return Environment(1.0)


def angles_of(frame: Frame, offset: torch.Tensor) -> tuple[float, float]:
    """The inverse of `direction_of`, for a vector of any length."""
    ahead = ahead_of(frame)
    x, y, z = (torch.stack([torch.linalg.cross(ahead, frame.up), ahead, frame.up]) @ offset).tolist()
    return math.degrees(math.atan2(x, y)), math.degrees(math.atan2(z, math.hypot(x, y)))
