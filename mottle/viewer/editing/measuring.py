"""The tool that measures between two points, says where on the Earth they lie, and sets the scale."""

import math

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.export.editing.operations import Scale
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.history import History
from mottle.viewer.editing.marks import Mark
from mottle.viewer.editing.tool import Options, Tool


class MeasureTool(Tool):
    input = "click"

    def __init__(self, history: History, options: Options) -> None:
        super().__init__(history, options)
        self.points: list[Tensor] = []  # in the world

    @property
    def span(self) -> Tensor | None:
        """[3] from one point to the other, in the world."""
        return self.points[1] - self.points[0] if len(self.points) == 2 else None

    def use(self, gesture: Gesture) -> None:
        if gesture.kind == "click":
            self.points = [*self.points[: len(self.points) % 2], self.hit(gesture).point]

    def in_words(self, length: Tensor) -> str:
        """A length in the world, as the edited frame has it. A scene that has been scaled is taken to be in metres."""
        scale, georeference = self.scene.edited_from_trained.scale, self.scene.georeference
        if scale == 1 and georeference is not None and self.points:
            return f"{georeference.geocentric_from_frame(self.points[0]).scale * float(length):.4g} m"
        return f"{scale * float(length):.4g} {'units' if scale == 1 else 'm'}"

    def place_of(self, point: Tensor) -> str | None:
        """Latitude and longitude as maps take them, and the height, if the scene is geo-referenced."""
        if (georeference := self.scene.georeference) is None:
            return None
        longitude, latitude, height = georeference.geodetic(point).tolist()
        return f"{latitude:.7f}, {longitude:.7f}" + f", height {height:.2f} m" * georeference.has_heights

    def set_scale(self, metres: float) -> None:
        if self.span is None or not self.span.any():
            raise InputError("Click two different points first.")
        if not 0 < metres < math.inf:
            raise InputError(f"{metres:g} m is no length. Give the real distance between the two points.")
        self.history.add(Scale(metres / float(self.span.norm()) / self.scene.edited_from_trained.scale))

    def hint(self) -> str:
        return (
            "Click one end of what you want to measure.",
            "Click the other end.",
            "To set the scale, give the real length in the panel. Another click measures anew.",
        )[len(self.points)]

    def marks(self) -> list[Mark]:
        dots = [Mark("dot", point[None]) for point in self.points]
        if self.span is None:
            places = [(point, self.place_of(point)) for point in self.points]
            return dots + [Mark("label", point[None], text=place) for point, place in places if place]
        ends = torch.stack(self.points)
        return [
            Mark("line", ends),
            *dots,
            Mark("label", ends.mean(dim=0)[None], text=self.in_words(self.span.norm())),
        ]
