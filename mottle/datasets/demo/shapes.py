"""Solids of one family: a trapezoid, revolved or extruded, grown by a radius and then moved into place."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

Triple = tuple[float, float, float]
Paint = Callable[[np.ndarray], np.ndarray]  # sRGB colours [P, 3] or [3], in 0..1, of world points [P, 3]


@dataclass(frozen=True, eq=False)
class Shape:
    paint: Paint
    bottom: float  # half-widths of the trapezoid, which stands upright along z
    top: float
    half_height: float
    rounding: float  # positive: the solid is all within this distance of its core
    half_length: float = 0.0  # of the extrusion along y; zero revolves about z instead
    ring: float = 0.0  # distance of a revolved trapezoid from the axis
    gloss: float = 0.05
    world_from_shape: np.ndarray = field(default_factory=lambda: np.eye(4))

    @property
    def half_size(self) -> np.ndarray:
        """[3] of its bounding box, in its own frame."""
        width = self.ring + max(self.bottom, self.top)
        return np.array([width, self.half_length or width, self.half_height]) + self.rounding

    def at(self, x: float, y: float, z: float) -> "Shape":
        matrix = np.eye(4)
        matrix[:3, 3] = x, y, z
        return self._moved(matrix)

    def stretched(self, x: float, y: float, z: float) -> "Shape":
        return self._moved(np.diag([x, y, z, 1.0]))

    def turned(self, degrees: float, axis: str = "z") -> "Shape":
        return self._moved(turning(degrees, axis))

    def sheared(self, y_per_z: float) -> "Shape":
        matrix = np.eye(4)
        matrix[1, 2] = y_per_z
        return self._moved(matrix)

    def glossy(self, gloss: float) -> "Shape":
        return replace(self, gloss=gloss)

    def carried(self, pose: np.ndarray) -> "Shape":
        """Moved by a rigid `pose` together with its pattern, which other moves leave behind in the world."""
        rotation, position = pose[:3, :3].astype(np.float32), pose[:3, 3].astype(np.float32)
        return replace(self._moved(pose), paint=lambda points: self.paint((points - position) @ rotation))

    def _moved(self, matrix: np.ndarray) -> "Shape":
        return replace(self, world_from_shape=matrix @ self.world_from_shape)


def turning(degrees: float, axis: str = "z") -> np.ndarray:
    """[4, 4] a rotation about the origin."""
    i, j = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = np.eye(4)
    matrix[[i, i, j, j], [i, j, i, j]] = cos, -sin, sin, cos
    return matrix


def ball(paint: Paint, radius: float) -> Shape:
    return Shape(paint, 0.0, 0.0, 0.0, radius)


def torus(paint: Paint, ring: float, tube: float) -> Shape:
    return Shape(paint, 0.0, 0.0, 0.0, tube, ring=ring)


def cone(paint: Paint, bottom: float, top: float, height: float, rounding: float = 0.01) -> Shape:
    """A cone or cylinder with these radii, standing on z = 0."""
    bottom, top = max(bottom - rounding, 0.0), max(top - rounding, 0.0)
    return Shape(paint, bottom, top, height / 2 - rounding, rounding).at(0, 0, height / 2)


def block(paint: Paint, size: Triple, rounding: float = 0.008, *, taper: float = 1.0) -> Shape:
    """A box standing on z = 0, whose top is `taper` times as wide along x as its bottom."""
    x, y, z = (side / 2 - rounding for side in size)
    return Shape(paint, x, taper * x, z, rounding, half_length=y).at(0, 0, size[2] / 2)
