"""What all tools share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from mottle.errors import InputError
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.history import History
from mottle.viewer.editing.marks import Mark
from mottle.viewer.editing.picking import Hit, pick
from mottle.viewer.state import EditedScene

BRUSH_SIZES = (4, 300)
# From what is selected and what a tool has found.
COMBINATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Replace": lambda _, new: new,
    "Add": lambda old, new: old | new,
    "Subtract": lambda old, new: old & ~new,
    "Intersect": lambda old, new: old & new,
}


class Missed(InputError):
    """A click that hit nothing."""


@dataclass
class Options:
    combine: str = "Replace"
    visible_only: bool = False
    brush: int = 40  # its diameter, in the page's pixels


class Tool:
    """This one leaves the pointer to the camera. All methods run on the render thread."""

    input: str | None = None  # what the page is to report: "click", "rectangle", "lasso" or "brush"

    def __init__(self, history: History, options: Options) -> None:
        self.history, self.options = history, options

    @property
    def scene(self) -> EditedScene:
        return self.history.state.scene

    def begin(self) -> None:
        """It has been chosen."""

    def use(self, gesture: Gesture) -> None:
        """Act on a gesture of the pointer."""

    def hint(self) -> str:
        return ""

    def marks(self) -> list[Mark]:
        return []

    def hit(self, gesture: Gesture) -> Hit:
        """What a click points at. Its row counts among the scene's `targets`."""
        targets = self.scene.targets(self.history.state.settings.time)
        if (hit := pick(targets.gaussians, gesture.camera, gesture.ray())) is None:
            raise Missed("There is nothing at that point. Click on the scene itself.")
        return hit

    def combined(self, old: Tensor | None, new: Tensor, asked: str | None = None) -> Tensor:
        """As the keys that were held have `asked`, and else as the panel says."""
        combine = COMBINATIONS.get(asked or self.options.combine, COMBINATIONS["Replace"])
        return combine(new.new_zeros(len(new)) if old is None else old, new)
