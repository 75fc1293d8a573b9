"""How the selecting tools work, and the numbers of the box or the sphere."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import viser
from torch import Tensor

from mottle.scene.regions import Box, Sphere
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.editing.editor import Editor
from mottle.viewer.editing.selecting import PieceTool, StrokeTool
from mottle.viewer.editing.shape_tool import ShapeTool
from mottle.viewer.editing.shapes import Shape
from mottle.viewer.editing.tool import BRUSH_SIZES, COMBINATIONS
from mottle.viewer.panels.inputs import as_text, assign, bounded, bounded_vector, on_input

FARTHEST = 1e12
SMALLEST = 1e-9
DIGITS = 3  # to which a shape's size is shown


class SelectionPanel:
    def __init__(self, gui: viser.GuiApi, editor: Editor) -> None:
        self._editor, options = editor, editor.options
        self._written: object = None  # what the fields stand for
        self._folder = gui.add_folder("Selection")
        with self._folder:
            self._count = gui.add_html("")
            commands = gui.add_button_group("Select", ("All", "None", "Invert"))
            self._combine = gui.add_dropdown(
                "Combine", tuple(COMBINATIONS), hint="What a tool does with what is already selected."
            )
            self._visible = gui.add_checkbox(
                "Visible only", False, hint="Otherwise it reaches through the scene."
            )
            self._brush = gui.add_slider(
                "Brush size", *BRUSH_SIZES, 1, options.brush, hint="Or press [ and ]."
            )
            self._center = gui.add_vector3("Centre", (0.0, 0.0, 0.0), step=0.01)
            self._size = gui.add_vector3("Size", (1.0, 1.0, 1.0), step=0.01)
            self._turn = gui.add_vector3("Turn", (0.0, 0.0, 0.0), step=0.1, hint="Degrees about X, Y and Z.")
            self._radius = gui.add_number("Radius", 1.0, step=0.01)
            self._command = gui.add_html("")
            self._reset = gui.add_button("Reset shape")

        submit = editor.submit
        on_input(commands, submit, editor.act)
        on_input(self._combine, submit, self._set_combine)
        on_input(self._visible, submit, partial(setattr, options, "visible_only"))
        on_input(
            self._brush, submit, lambda size: setattr(options, "brush", int(bounded(size, *BRUSH_SIZES)))
        )
        on_input(
            self._reset, submit, lambda _: editor.tool.reset() if isinstance(editor.tool, ShapeTool) else None
        )
        for field, change in (
            (self._center, _centred),
            (self._size, _sized),
            (self._turn, _turned),
            (self._radius, lambda shape, frame, radius: _sized(shape, frame, [2 * radius] * 3)),
        ):
            on_input(field, submit, partial(self._type, change))
        editor.on_change.append(self._show)

    def _set_combine(self, name: str) -> None:
        self._editor.options.combine = name
        if isinstance(self._editor.tool, ShapeTool):
            self._editor.tool.select()

    def _type(self, change: Callable[[Shape, Similarity, Any], Shape], value: Any) -> None:
        if isinstance(tool := self._editor.tool, ShapeTool):
            tool.place(change(tool.shape, tool.scene.edited_from_trained, value))
            self._written = tool.shape, tool.scene.edited_from_trained  # so as not to write over the typing

    def _show(self) -> None:
        editor, tool, state = self._editor, self._editor.tool, self._editor.history.state
        count, name = state.selection.count, editor.tool_name
        selects = isinstance(tool, StrokeTool | PieceTool | ShapeTool)
        self._folder.visible = state.edit_list is not None and (count > 0 or name not in ("Level", "Measure"))
        advice = "" if selects else " Choose a tool in the toolbar."
        self._count.content = as_text(f"{count:,} selected." if count else f"Nothing is selected.{advice}")
        self._combine.visible, self._visible.visible = selects, isinstance(tool, StrokeTool)
        self._brush.visible, self._radius.visible = name == "Brush", name == "Sphere"
        self._size.visible = self._turn.visible = name == "Box"
        self._center.visible = self._reset.visible = self._command.visible = isinstance(tool, ShapeTool)
        assign(self._brush, editor.options.brush)
        if isinstance(tool, ShapeTool):
            self._show_shape(tool.shape, tool.scene.edited_from_trained)

    def _show_shape(self, shape: Shape, frame: Similarity) -> None:
        size = 2 * frame.scale * shape.halves
        decimals = max(0, DIGITS - 1 - math.floor(math.log10(size.max())))
        self._command.content = as_text(_as_flag(shape.region(frame), decimals + 1))
        if self._written == (shape, frame):
            return
        self._written = shape, frame
        for field in (self._center, self._size, self._radius):
            field.precision, field.step = decimals + 3, 10.0**-decimals
        assign(self._center, _rounded(frame(shape.center), decimals))
        assign(self._size, _rounded(size, decimals))
        assign(self._radius, _rounded(size / 2, decimals)[0])
        assign(self._turn, _rounded(_euler_degrees(frame.rotation @ shape.axes.T), 1))


def _centred(shape: Shape, frame: Similarity, center: Any) -> Shape:
    return replace(shape, center=frame.inverse()(as_float64(bounded_vector(center, -FARTHEST, FARTHEST))))


def _sized(shape: Shape, frame: Similarity, size: Any) -> Shape:
    return replace(shape, halves=as_float64(bounded_vector(size, SMALLEST, FARTHEST)) / 2 / frame.scale)


def _turned(shape: Shape, frame: Similarity, degrees: Any) -> Shape:
    return replace(
        shape, axes=Similarity.from_euler(bounded_vector(degrees, -360, 360)).rotation.T @ frame.rotation
    )


def _euler_degrees(rotation: Tensor) -> Tensor:
    """As `Similarity.from_euler` takes them."""
    z = math.atan2(rotation[1, 0], rotation[0, 0]) if rotation[:2, 0].norm() > 1e-9 else 0.0
    rest = Similarity.from_euler((0, 0, -math.degrees(z))).rotation @ rotation
    return as_float64([math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-rest[2, 0], rest[0, 0]), z]).rad2deg()


def _rounded(values: Any, decimals: int) -> tuple[float, ...]:
    return tuple(round(float(value), decimals) + 0.0 for value in values)


def _as_flag(region: Box | Sphere, decimals: int) -> str:
    """How `mottle edit` would be told to keep the same."""
    if isinstance(region, Sphere):
        flag, numbers = "--sphere", [*region.center, region.radius]
    elif region.wxyz == (1, 0, 0, 0):
        flag, numbers = "--crop", [*region.low, *region.high]
    else:
        return "Set the turn to 0 0 0 to see the box as a --crop."
    return " ".join(["On the command line:", flag, *(f"{each:.12g}" for each in _rounded(numbers, decimals))])
