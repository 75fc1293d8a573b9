"""The tool that levels the scene, by three points of its ground or by a grid that is laid onto it."""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.export.editing.operations import Level
from mottle.scene.camera import Vector
from mottle.scene.similarity import as_float64
from mottle.viewer.editing import dragging
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.ground import ground_normal
from mottle.viewer.editing.history import History
from mottle.viewer.editing.marks import AXIS_COLORS, OUTLINE, WHITE, Mark, circle
from mottle.viewer.editing.tool import Options, Tool

GRID_LINES = 9
RING_SIZE = 0.35  # of the grid's half-width
RINGS = {"pitch": (0, AXIS_COLORS[0]), "roll": (1, AXIS_COLORS[2]), "heading": (2, AXIS_COLORS[1])}
CLICK_PIXELS = 4


class Ground(NamedTuple):
    origin: Tensor  # [3] float64, in the world
    axes: Tensor  # [3, 3] whose rows point right, forward and up


class LevelTool(Tool):
    input = "click"

    def __init__(self, history: History, options: Options) -> None:
        super().__init__(history, options)
        self.points: list[Tensor] = []
        self._grip = dragging.Grip[Ground]()
        self._dragged: Ground | None = None

    def begin(self) -> None:
        self.points, self._dragged = [], None

    def use(self, gesture: Gesture) -> None:
        if gesture.kind == "drag":
            self._dragged = self._moved(gesture)
        elif gesture.kind == "drop" and gesture.distance > CLICK_PIXELS:
            self._dragged, (origin, (_, forward, up)) = None, self._moved(gesture)
            self._level(up, origin, forward if gesture.name == "heading" else None)
        elif gesture.kind in ("click", "drop"):  # a ring may lie over the ground
            self._dragged = None
            self.points.append(self.hit(gesture).point)
            if len(self.points) == 3:
                points, self.points = torch.stack(self.points), []
                self._level_on(points, as_float64(gesture.camera.position))

    def set_up(self, direction: Vector) -> None:
        """`direction` is in the edited frame."""
        self.history.add(Level(up=direction))

    def flip(self) -> None:
        self.set_up(self.scene.edited_from_trained.rotation @ -self.scene.space.up)

    def hint(self) -> str:
        if self.points:
            return f"Click the {('second', 'third')[len(self.points) - 1]} point on the ground."
        return "Click three points on the ground, far apart. Or drag the rings until the grid lies on it."

    def marks(self) -> list[Mark]:
        if self.points:
            points = torch.stack(self.points)
            return [Mark("line", points), *(Mark("dot", point[None]) for point in points)]
        (origin, axes), radius = self._dragged or self._ground(), self.scene.space.radius
        ends, marks = as_float64([[-radius], [radius]]), []
        for offset in torch.linspace(-radius, radius, GRID_LINES, dtype=torch.float64):
            for along, across in (axes[:2], axes[:2].flip(0)):
                marks.append(Mark("line", origin + offset * across + ends * along, f"{WHITE}a0"))
        for name, (axis, color) in RINGS.items():
            marks.append(Mark("line", circle(origin, axes, axis, RING_SIZE * radius), color, name))
        top = origin + 1.5 * RING_SIZE * radius * axes[2]
        return [
            *marks,
            Mark("line", torch.stack([origin, top])),
            Mark("label", top[None], text="Up"),
            Mark("dot", top[None], OUTLINE, "height"),
            Mark("dot", origin[None], WHITE, "origin"),
        ]

    def _ground(self) -> Ground:
        """The plane Y = 0 of a scene that has been levelled, and else a level one through the subject."""
        scene, frame = self.scene, self.scene.edited_from_trained
        if scene.edits is None or not scene.edits.levelled:
            return Ground(scene.space.center, scene.space.viewer_from_world.rotation)
        right, down, forward = frame.rotation
        return Ground(frame.inverse().translation, torch.stack([right, forward, -down]))

    def _moved(self, drag: Gesture) -> Ground:
        origin, axes = self._grip.held(drag, self._ground())
        if drag.name in RINGS:
            radius = RING_SIZE * self.scene.space.radius
            return Ground(origin, dragging.turn(drag, origin, axes, RINGS[drag.name][0], radius))
        if drag.name == "height":
            return Ground(origin + dragging.slide(drag, origin, axes[2]) * axes[2], axes)
        return Ground(origin + dragging.shift(drag, origin), axes)

    def _level_on(self, points: Tensor, eye: Tensor) -> None:
        """Up is the side from which the points were seen, and the origin lies in their plane below the subject."""
        targets, center = self.scene.targets(self.history.state.settings.time), self.scene.space.center
        up = ground_normal(points, targets.gaussians)
        up = up if up @ (eye - points[0]) > 0 else -up
        self._level(up, center - ((center - points.mean(dim=0)) @ up) * up)

    def _level(self, up: Tensor, origin: Tensor, forward: Tensor | None = None) -> None:
        frame = self.scene.edited_from_trained
        heading = None if forward is None else frame.rotation @ forward
        self.history.add(
            Level((frame.rotation @ up).round(decimals=12), frame(origin).round(decimals=12), heading)
        )
