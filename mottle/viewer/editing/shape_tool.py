"""The tool that selects what a box or a sphere holds."""

from torch import Tensor

from mottle.scene.regions import Region
from mottle.scene.similarity import as_float64
from mottle.viewer.editing.dragging import Grip
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.history import History
from mottle.viewer.editing.marks import Mark
from mottle.viewer.editing.shapes import Shape, upright_axes
from mottle.viewer.editing.tool import Options, Tool

FIRST_SIZE = 0.4  # of the subject's radius, which keeps all handles in view


class ShapeTool(Tool):
    """The selection follows the shape, combined with whatever was selected before."""

    def __init__(self, history: History, options: Options, *, is_sphere: bool) -> None:
        super().__init__(history, options)
        self._is_sphere, self._grip = is_sphere, Grip[Shape]()
        self.shape, self._up = self._fitted(), self.scene.space.up
        self._placed = False  # by the user
        self._before: Tensor | None = None
        self._result: object = self  # the last selection that it made, if it has made one
        self._is_plain = False  # that selection is just what the shape holds

    @property
    def region(self) -> Region:
        return self.shape.region(self.scene.edited_from_trained)

    @property
    def is_the_selection(self) -> bool:
        return self._is_plain and self.history.selected is self._result

    def begin(self) -> None:
        self._result = self
        if self._placed and self._up.equal(self.scene.space.up):
            self.select()
        else:
            self.reset()

    def reset(self) -> None:
        self.place(self._fitted())
        self._placed = False

    def place(self, shape: Shape) -> None:
        self.shape, self._up, self._placed = shape, self.scene.space.up, True
        self.select()

    def select(self) -> None:
        history, inside = self.history, self.scene.inside(self.region)
        again = history.selected is self._result and history.selected is not None
        self._before = self._before if again else history.selected
        history.select(rows := self.combined(self._before, inside), amend=again)
        self._result, self._is_plain = history.selected, rows.equal(inside)

    def use(self, gesture: Gesture) -> None:
        if gesture.kind in ("drag", "drop"):
            self.shape = self._grip.held(gesture, self.shape).dragged(gesture)
        if gesture.kind == "drop":
            self.place(self.shape)

    def hint(self) -> str:
        rings = "" if self._is_sphere else ", a ring to turn it"
        return f"Drag a coloured dot to size it{rings}, or the white dot to move it."

    def marks(self) -> list[Mark]:
        return self.shape.marks()

    def _fitted(self) -> Shape:
        space = self.scene.space
        axes = upright_axes(self.scene.edited_from_trained.rotation, space.up)
        return Shape(self._is_sphere, space.center, axes, as_float64([FIRST_SIZE * space.radius] * 3))
