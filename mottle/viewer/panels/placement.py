"""The controls of the tools that level and measure."""

import viser

from mottle.scene.regions import in_words
from mottle.viewer.editing.editor import Editor
from mottle.viewer.panels.inputs import as_text, on_input

AXES = {
    "+X": (1, 0, 0),
    "-X": (-1, 0, 0),
    "+Y": (0, 1, 0),
    "-Y": (0, -1, 0),
    "+Z": (0, 0, 1),
    "-Z": (0, 0, -1),
}


def add_level_panel(gui: viser.GuiApi, editor: Editor) -> None:
    tool, folder = editor.level, gui.add_folder("Level", visible=False)
    with folder:
        status = gui.add_html("")
        flip = gui.add_button("Turn upside down")
        axis = gui.add_button_group(
            "Make up", tuple(AXES), hint="Stand the scene on one of its present axes."
        )
    on_input(flip, editor.submit, lambda _: tool.flip())
    on_input(axis, editor.submit, lambda name: tool.set_up(AXES.get(name, AXES["-Y"])))

    def show() -> None:
        scene = tool.scene
        up = in_words((scene.edited_from_trained.rotation @ scene.space.up).round(decimals=4))
        levelled = scene.edits is not None and scene.edits.levelled
        folder.visible = editor.tool is tool
        status.content = as_text(
            f"Up is {up}, and the grid is at Y = 0." if levelled else f"Up is taken to be {up}."
        )

    editor.on_change.append(show)


def add_measure_panel(gui: viser.GuiApi, editor: Editor) -> None:
    tool, folder = editor.measure, gui.add_folder("Measure", visible=False)
    with folder:
        status = gui.add_html("")
        metres = gui.add_number("Real length, m", 1.0, step=0.0001)
        apply = gui.add_button(
            "Set scale", hint="Scales the scene so that the two points are this far apart."
        )
    on_input(apply, editor.submit, lambda _: tool.set_scale(metres.value))

    def show() -> None:
        scene, span = tool.scene, tool.span
        ends = zip(("From", "to"), tool.points, strict=False)
        lines = [f"{word} {in_words(scene.edited_from_trained(point))}" for word, point in ends]
        if tool.points and scene.georeference is not None:
            lines += ["Latitude and longitude:", *(tool.place_of(point) or "" for point in tool.points)]
        if span is not None:
            height = tool.in_words((span @ scene.space.up).abs())
            lines.insert(0, f"Length {tool.in_words(span.norm())}, height {height}")
        folder.visible, status.content = (
            editor.tool is tool,
            as_text(*lines or ["Click two points of the scene."]),
        )
        metres.visible = apply.visible = span is not None and scene.edits is not None

    editor.on_change.append(show)
