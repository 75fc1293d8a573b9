"""A box or a sphere in the world, with the handles that move, turn and size it. All tensors are float64."""

import itertools
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import cross

from mottle.scene.levelling import within
from mottle.scene.regions import Box, Region, Sphere
from mottle.scene.rotations import matrix_from_quaternion, quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.editing import dragging
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.marks import AXIS_COLORS, WHITE, Mark, circle

FACES = {f"{'+-'[side < 0]}{'XYZ'[axis]}": (axis, side) for axis in range(3) for side in (1, -1)}
RINGS = {f"turn {'XYZ'[axis]}": axis for axis in range(3)}
LEAST_TURN = 4e-4  # the sine of half of 0.05 degrees, which the panel shows as 0
UPRIGHT = 0.5  # degrees, within which axes count as standing upright
RING_SIZE = 0.45  # of the mean half-length
THINNEST = 0.01  # of the length that a drag began with
_CORNERS = list(itertools.product((-1, 1), repeat=3))
_EDGES = [pair for pair in itertools.combinations(_CORNERS, 2) if sum(map(int.__ne__, *pair)) == 1]


@dataclass(frozen=True, eq=False)
class Shape:
    is_sphere: bool
    center: Tensor  # [3]
    axes: Tensor  # [3, 3] whose rows are its own
    halves: Tensor  # [3] from the centre to the faces; a sphere's are all its radius

    def region(self, edited_from_trained: Similarity) -> Region:
        """As an edit gives it."""
        center, halves = edited_from_trained(self.center), self.halves * edited_from_trained.scale
        if self.is_sphere:
            return Sphere(tuple(center.tolist()), float(halves[0]))
        wxyz = quaternion_from_matrix(edited_from_trained.rotation @ self.axes.T)
        return Box.around(center, 2 * halves, wxyz if wxyz[1:].norm() > LEAST_TURN else (1.0, 0.0, 0.0, 0.0))

    def marks(self) -> list[Mark]:
        center, axes, halves = self.center, self.axes, self.halves
        if self.is_sphere:
            marks = [Mark("line", circle(center, axes, axis, float(halves[0]))) for axis in range(3)]
        else:
            marks = [Mark("line", center + (as_float64(edge) * halves) @ axes) for edge in _EDGES]
            for name, axis in RINGS.items():
                marks.append(Mark("line", circle(center, axes, axis, self._ring), AXIS_COLORS[axis], name))
        for name, (axis, side) in FACES.items():
            marks.append(Mark("dot", self._face(axis, side)[None], AXIS_COLORS[axis], name))
        return [*marks, Mark("dot", center[None], WHITE, "centre")]

    def dragged(self, drag: Gesture) -> "Shape":
        if drag.name in RINGS:
            return replace(
                self, axes=dragging.turn(drag, self.center, self.axes, RINGS[drag.name], self._ring)
            )
        if drag.name not in FACES:
            return replace(self, center=self.center + dragging.shift(drag, self.center))
        axis, side = FACES[drag.name]
        outward, half = side * self.axes[axis], float(self.halves[axis])
        growth = dragging.slide(drag, self._face(axis, side), outward)
        if self.is_sphere:
            return replace(self, halves=self.halves + max(growth, (THINNEST - 1) * half))
        growth = max(growth / 2, (THINNEST - 1) * half)  # the opposite face stays
        halves = self.halves + growth * (torch.arange(3) == axis).double()
        return replace(self, center=self.center + growth * outward, halves=halves)

    @property
    def _ring(self) -> float:
        return RING_SIZE * float(self.halves.mean())

    def _face(self, axis: int, side: int) -> Tensor:
        return self.center + side * self.halves[axis] * self.axes[axis]


def upright_axes(axes: Tensor, up: Tensor) -> Tensor:
    """The rows of `axes`, turned as little as it takes to make one of them vertical."""
    cosines = axes @ up
    index = cosines.abs().argmax()
    nearest = axes[index] * cosines[index].sign()
    if within(nearest, up, UPRIGHT):
        return axes
    return axes @ matrix_from_quaternion(torch.cat([(1 + nearest @ up)[None], cross(nearest, up)])).T
