"""Lines, dots and labels that the page draws over the scene."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from mottle.scene.similarity import Similarity

AXIS_COLORS = ("#ff6b6b", "#69db7c", "#4dabf7")
OUTLINE, WHITE = "#ffd43b", "#ffffff"
CIRCLE_POINTS = 65


class Mark(NamedTuple):
    kind: Literal["line", "dot", "label"]
    points: Tensor  # [P, 3] float64, in the world; a dot and a label have one
    color: str = OUTLINE
    handle: str | None = None  # the name under which a drag of it is reported
    text: str | None = None

    def to_json(self, viewer_from_world: Similarity) -> dict[str, Any]:
        return self._asdict() | {"points": viewer_from_world(self.points).round(decimals=6).tolist()}


def circle(center: Tensor, axes: Tensor, axis: int, radius: float) -> Tensor:
    """[P, 3] a closed line that runs anticlockwise about one of the right-handed `axes`, which are rows."""
    angles = torch.linspace(0, 2 * math.pi, CIRCLE_POINTS, dtype=torch.float64)[:, None]
    return center + radius * (angles.cos() * axes[(axis + 1) % 3] + angles.sin() * axes[(axis + 2) % 3])
