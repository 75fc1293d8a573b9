"""What all clients share: the scene, its edits, the selection, and the settings that say how it looks."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from mottle.export.editing.edit_list import EditList
from mottle.scene.gaussians import Gaussians
from mottle.training.run.folder import Run
from mottle.viewer.edited_scene import EditedScene
from mottle.viewer.highlight import Selection
from mottle.viewer.pictures import Style
from mottle.viewer.space import ViewerSpace


@dataclass(frozen=True)
class RenderSettings:
    exact: bool  # whether the server draws even what the browser could
    style: Style
    adaptive: bool = True  # whether resolution may drop while the camera moves
    wipe: float = 0.5  # the share of a comparison, from the left, that shows the photo
    time: float = 0.0  # of a moving scene

    @property
    def drawn_by_browser(self) -> bool:
        return not self.exact and self.style.layer == "color" and self.style.light is None


class ViewerState:
    """Any thread may change it. `selection` and `settings` are replaced whole, so readers need no lock."""

    def __init__(self, scene: EditedScene, settings: RenderSettings, edit_list: EditList | None) -> None:
        self.selection, self.settings = Selection(scene), settings
        self.edit_list = edit_list  # None while training changes the scene
        self.on_change: Callable[[], None] = lambda: None
        # Each is called with the old viewer space once edits have brought a new one, on the render thread.
        self.on_new_space: list[Callable[[ViewerSpace], None]] = []
        self._lock = threading.Lock()

    @property
    def scene(self) -> EditedScene:
        return self.selection.scene

    @property
    def space(self) -> ViewerSpace:
        return self.scene.space

    def replace_scene(self, whole: Gaussians, run: Run | None) -> None:
        """It has no edits until `apply_edits`."""
        with self._lock:
            self.selection = Selection(replace(self.scene, whole=whole, edits=None, run=run))
        self.on_change()

    def apply_edits(self) -> None:
        """Show the scene as the list has it now. What that has removed is no longer selected."""
        edits, old = self.edit_list.state if self.edit_list else None, self.scene
        if edits is old.edits:
            return
        space = old.space.edited(edits)
        with self._lock:
            scene = replace(self.scene, edits=edits, space=space)
            self.selection = _within(scene, self.selection.rows)
        for callback in self.on_new_space:
            callback(old.space)
        self.on_change()

    def select(self, rows: Tensor | None) -> None:
        with self._lock:
            if rows is not self.selection.rows:
                self.selection = _within(self.scene, rows)
        self.on_change()

    def scale_splats(self, scale: float) -> None:
        with self._lock:
            if scale != self.scene.splat_scale:
                self.selection = Selection(replace(self.scene, splat_scale=scale), self.selection.rows)
        self.on_change()

    def change_settings(self, **fields: Any) -> None:
        with self._lock:
            self.settings = replace(self.settings, **fields)
        self.on_change()


def _within(scene: EditedScene, rows: Tensor | None) -> Selection:
    if rows is not None and (rows & ~scene.kept).any():
        rows = rows & scene.kept
    return Selection(scene, rows if rows is not None and rows.any() else None)
