"""The edits that are in force, and where they are kept."""

from collections.abc import Callable

import viser

from mottle.export.editing.edit_list import EditList
from mottle.viewer.connection import sendable
from mottle.viewer.editing.editor import Editor
from mottle.viewer.panels.inputs import as_text, on_input

LISTED = 12
OUTDATED = (
    "Training has gone on since parts were deleted by hand, so those are back. Drop the outdated edits."
)
TRAINING = (
    "Training is still changing the scene. It can be measured now, and edited once training has finished."
)
SAVED = (
    "Edits are saved in the run at once, and every command applies them. The trained scene is not changed."
)
UNSAVED = "Edits are not saved, and last until the viewer is closed. To keep them, use the Export tab."


def add_edit_list_panel(gui: viser.GuiApi, editor: Editor) -> None:
    state = editor.history.state
    with gui.add_folder("Edits"):
        text = gui.add_html("")
        drop = gui.add_button("Drop outdated", color="orange")
        reset = gui.add_button("Undo all", hint="Redo brings them back, one by one.")

    def change(how: Callable[[EditList], object]) -> None:
        how(editor.history.edits)
        editor.history.restart()

    on_input(drop, editor.submit, lambda _: change(EditList.drop_outdated))
    on_input(reset, editor.submit, lambda _: change(EditList.reset))

    def show() -> None:
        edits = state.edit_list
        paragraphs = [[TRAINING]] if edits is None else _paragraphs(edits, editor.problem)
        text.content = "".join(as_text(*map(sendable, lines)) for lines in paragraphs if any(lines))
        drop.visible, reset.visible = bool(edits and edits.outdated), bool(edits and edits.can_undo)

    editor.on_change.append(show)


def _paragraphs(edits: EditList, problem: str) -> list[list[str]]:
    steps = [f"{number}. {line}" for number, line in enumerate(edits.history, start=1)]
    notes = [problem, *dict.fromkeys(edits.notes), OUTDATED if edits.outdated else ""]
    return [*([note] for note in notes), steps[-LISTED:], [SAVED if edits.folder else UNSAVED]]
