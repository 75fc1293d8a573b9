"""The tools that select by a stroke or a click."""

from mottle.scene.pieces import piece_of
from mottle.viewer.editing.gestures import Gesture
from mottle.viewer.editing.history import History
from mottle.viewer.editing.regions import stencil, under, unhidden
from mottle.viewer.editing.tool import Options, Tool

KEYS = "Shift adds, Ctrl subtracts."


class StrokeTool(Tool):
    """A rectangle, a lasso or a brush."""

    def __init__(self, history: History, options: Options, shape: str) -> None:
        super().__init__(history, options)
        self.input = self._shape = shape

    def use(self, gesture: Gesture) -> None:
        if gesture.kind != "stroke":
            return
        camera, targets = gesture.camera, self.scene.targets(self.history.state.settings.time)
        pixels = stencil(self._shape, gesture.points, camera, gesture.zoom * self.options.brush / 2)
        found = under(pixels, targets.gaussians, camera)
        if self.options.visible_only and found.any():
            found &= unhidden(targets.gaussians, camera)
        self.history.select(self.combined(self.history.selected, targets.in_whole(found), gesture.combine))

    def hint(self) -> str:
        how = {"rectangle": "Drag over", "lasso": "Draw around", "brush": "Paint over"}[self._shape]
        return f"{how} what you want. {KEYS} Hold Space to orbit."


class PieceTool(Tool):
    input = "click"

    def use(self, gesture: Gesture) -> None:
        if gesture.kind == "click":
            targets = self.scene.targets(self.history.state.settings.time)
            found = targets.in_whole(piece_of(targets.gaussians, self.hit(gesture).row))
            self.history.select(self.combined(self.history.selected, found, gesture.combine))

    def hint(self) -> str:
        return f"Click a thing to select all that is connected to it. {KEYS}"
