"""The clean-ups of `mottle edit`."""

from collections.abc import Callable

import viser

from mottle.export.editing.operations import Edit, KeepSubject, MinOpacity, RemoveFloaters
from mottle.viewer.editing.editor import Editor
from mottle.viewer.panels.buttons import add_slow_button
from mottle.viewer.panels.inputs import bounded


def add_cleanup_panel(gui: viser.GuiApi, editor: Editor) -> None:
    state, folder = editor.history.state, gui.add_folder("Clean up")

    def add_button(label: str, hint: str, edit: Callable[[], Edit]) -> None:
        def job(client: viser.ClientHandle) -> None:
            edit_list = editor.history.edits
            notice = client.add_notification(label, "Working on it.", loading=True)
            try:
                before = int(edit_list.state.kept.sum())
                removed = before - int(edit_list.add(edit()).kept.sum())
            finally:
                notice.remove()
            editor.submit(editor.history.added, client)
            client.add_notification(
                label, f"Removed {removed:,} of {before:,} Gaussians.", auto_close_seconds=8
            )

        add_slow_button(gui, label, job, state.scene.device, hint=hint)

    with folder:
        opacity = gui.add_slider("Least opacity", 0.0, 1.0, 0.01, 0.05)
        add_button(
            "Remove faint", "All below the least opacity.", lambda: MinOpacity(bounded(opacity.value, 0, 1))
        )
        add_button("Remove floaters", "What hangs in empty space and is not in the photos.", RemoveFloaters)
        add_button("Keep subject", "Cuts what the cameras look at from its surroundings.", KeepSubject)
    editor.on_change.append(lambda: setattr(folder, "visible", state.edit_list is not None))
