"""Takes the pages' gestures to the tool in hand, and tells the pages what came of them."""

from collections.abc import Callable
from functools import partial

import viser

from mottle.errors import InputError
from mottle.export.editing.edit_list import EditList
from mottle.export.editing.operations import Crop, Delete
from mottle.viewer.connection import PrivateServer
from mottle.viewer.editing.actions import ACTIONS, WHILE_TRAINING
from mottle.viewer.editing.gestures import Gesture, read_gesture
from mottle.viewer.editing.history import History
from mottle.viewer.editing.levelling import LevelTool
from mottle.viewer.editing.measuring import MeasureTool
from mottle.viewer.editing.selecting import PieceTool, StrokeTool
from mottle.viewer.editing.shape_tool import ShapeTool
from mottle.viewer.editing.tool import BRUSH_SIZES, Missed, Options, Tool
from mottle.viewer.pages import Pages
from mottle.viewer.render_thread import RenderThread, reporting
from mottle.viewer.session import orbit_around
from mottle.viewer.space import ClientCamera
from mottle.viewer.state import ViewerState

POLL_SECONDS = 1.0  # between looks at the run's list, which `mottle edit` may have changed


class CentreTool(Tool):
    input = "click"

    def hint(self) -> str:
        return "Click the point to orbit around. While you orbit, a double click does the same."


class Editor:
    """All clients share it. Everything that it does runs on the render thread, through `submit`."""

    def __init__(
        self, server: PrivateServer, pages: Pages, state: ViewerState, render_thread: RenderThread
    ) -> None:
        self._pages, self._state, self._render_thread = pages, state, render_thread
        self.history, self.options = history, options = History(state), Options()
        self.level, self.measure = LevelTool(history, options), MeasureTool(history, options)
        self._tools: dict[str, Tool] = {
            "Orbit": Tool(history, options),
            "Centre": CentreTool(history, options),
            **{name: StrokeTool(history, options, name.lower()) for name in ("Rectangle", "Lasso", "Brush")},
            "Box": ShapeTool(history, options, is_sphere=False),
            "Sphere": ShapeTool(history, options, is_sphere=True),
            "Piece": PieceTool(history, options),
            "Level": self.level,
            "Measure": self.measure,
        }
        self._commands: dict[str, Callable[[], None]] = {
            "Delete": partial(self._delete, selected=True),
            "Keep only": partial(self._delete, selected=False),
            "Undo": history.undo,
            "Redo": history.redo,
            "All": lambda: history.select(state.scene.kept),
            "None": lambda: history.select(None),
            "Invert": lambda: history.select(state.selection.others),
            "Cancel": self._cancel,
            "Smaller brush": partial(self._resize_brush, 0.8),
            "Larger brush": partial(self._resize_brush, 1.25),
        }
        self.tool_name = "Orbit"
        self.problem = ""  # why the run's list cannot be read
        self.on_change: list[Callable[[], None]] = []
        server.on_gesture(self._hear)
        server.every(POLL_SECONDS, lambda: render_thread.submit(self._poll))

    @property
    def tool(self) -> Tool:
        return self._tools[self.tool_name]

    def submit(self, job: Callable[[], None], client: viser.ClientHandle | None = None) -> None:
        """From any thread. If `job` fails, `client` is told why."""

        def run() -> None:
            with reporting(client, "Not done"):
                try:
                    job()
                except Missed as miss:
                    if client is not None:
                        client.add_notification("Missed", str(miss), auto_close_seconds=4)
            self._show()

        self._render_thread.submit(run)

    def open(self, edit_list: EditList | None) -> None:
        """Go on with another scene's list, or with none while training changes the scene."""
        self._state.edit_list, self.problem = edit_list, ""
        self.history.restart()
        if self.tool_name not in WHILE_TRAINING:
            self.tool_name = "Orbit"

    def act(self, name: str) -> None:
        """Choose a tool, or run a command."""
        if name in self._disabled():
            return
        if name in self._tools:
            self.tool_name = name
            self.tool.begin()
        elif name in self._commands:
            self._commands[name]()

    def _hear(self, client: viser.ClientHandle, content: str) -> None:
        """On the server's thread, where the client's camera is still the one that it had for this gesture."""
        window, space = ClientCamera.of(client.camera), self._state.space
        if window is not None and (gesture := read_gesture(content, space.camera_of(window))):
            self.submit(lambda: self._handle(gesture, client), client)

    def _handle(self, gesture: Gesture, client: viser.ClientHandle) -> None:
        if gesture.kind == "action":
            self.act(gesture.name)
        elif (gesture.kind, self.tool.input) == ("double-click", None):
            orbit_around(client, self._state.space.viewer_from_world(self.tool.hit(gesture).point))
        elif (gesture.kind, self.tool_name) == ("click", "Centre"):
            orbit_around(client, self._state.space.viewer_from_world(self.tool.hit(gesture).point))
            self.tool_name = "Orbit"
        else:
            self.tool.use(gesture)

    def _delete(self, *, selected: bool) -> None:
        """A shape is stored as such, since it still means the same after further training."""
        tool, selection = self.tool, self._state.selection
        assert selection.rows is not None
        if not selection.others.any() and not selected:
            raise InputError("Everything is selected, so there is nothing else to delete.")
        if isinstance(tool, ShapeTool) and tool.is_the_selection:
            self.history.add(Crop(tool.region, invert=selected), deselect=True)
        else:
            self.history.add(Delete(selection.rows if selected else selection.others), deselect=True)

    def _cancel(self) -> None:
        """Take back the points that have been clicked or, if there are none, the tool and the selection."""
        if isinstance(self.tool, LevelTool | MeasureTool) and self.tool.points:
            self.tool.points = []
        else:
            self.tool_name = "Orbit"
            self.history.select(None)

    def _resize_brush(self, factor: float) -> None:
        self.options.brush = min(max(round(self.options.brush * factor), BRUSH_SIZES[0]), BRUSH_SIZES[1])

    def _poll(self) -> None:
        edit_list, problem = self._state.edit_list, ""
        try:
            changed = edit_list is not None and edit_list.refresh()
        except (InputError, OSError) as error:
            changed, problem = False, str(error)
        if changed:
            self.history.restart()
        # An edit that was refused may have taken in the other process's changes.
        behind = edit_list is not None and edit_list.state is not self._state.scene.edits
        if behind:
            self._state.apply_edits()
        if changed or behind or problem != self.problem:
            self.problem = problem
            self._show()

    def _disabled(self) -> set[str]:
        if self._state.edit_list is None:
            return {*self._tools, *self._commands} - WHILE_TRAINING
        some, history = self.history.selected is not None, self.history
        able = {"Delete": some, "Keep only": some, "Undo": history.can_undo, "Redo": history.can_redo}
        return {name for name, can in able.items() if not can}

    def _show(self) -> None:
        tool, disabled, to_viewer = self.tool, self._disabled(), self._state.space.viewer_from_world
        for callback in self.on_change:
            callback()
        self._pages.show(
            tool=self.tool_name,
            input=tool.input,
            hint=tool.hint(),
            brush=self.options.brush,
            marks=[mark.to_json(to_viewer) for mark in tool.marks()],
            disabled=[action.name for action in ACTIONS if action.name in disabled],
        )
