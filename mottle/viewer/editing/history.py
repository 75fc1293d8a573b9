"""Makes edits and selections, shows their result, and takes them back in the order in which they were made."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from mottle.errors import InputError
from mottle.export.editing.edit_list import EditList
from mottle.export.editing.operations import Edit
from mottle.viewer.state import ViewerState

REMEMBERED = 32  # changes, each with a byte for every Gaussian. Edits can be undone beyond those


class Change(NamedTuple):
    is_edit: bool  # a step of the edit list, and not just another selection
    before: Tensor | None  # the selected rows
    after: Tensor | None


class History:
    """For the render thread. Edits are in the state's list, which may be a run's; selections are only here."""

    def __init__(self, state: ViewerState) -> None:
        self.state = state
        self._past: deque[Change] = deque(maxlen=REMEMBERED)
        self._future: deque[Change] = deque(maxlen=REMEMBERED)

    @property
    def edits(self) -> EditList:
        if self.state.edit_list is None:
            raise InputError("Training is still changing the scene. Edit it when that has finished.")
        return self.state.edit_list

    @property
    def selected(self) -> Tensor | None:
        return self.state.selection.rows

    @property
    def can_undo(self) -> bool:
        return self.state.edit_list is not None and (bool(self._past) or self.edits.can_undo)

    @property
    def can_redo(self) -> bool:
        return self.state.edit_list is not None and (bool(self._future) or self.edits.can_redo)

    def select(self, rows: Tensor | None, *, amend: bool = False) -> None:
        """With `amend`, one undo takes back this and the last selection together."""
        amend = amend and bool(self._past) and not self._past[-1].is_edit
        before = self._past.pop().before if amend else self.selected
        self.state.select(rows)
        if before is not None or self.selected is not None:
            self._note(Change(False, before, self.selected))

    def add(self, edit: Edit, *, deselect: bool = False) -> None:
        self.edits.add(edit)
        self.added(deselect=deselect)

    def added(self, *, deselect: bool = False) -> None:
        """Show the step that has just been added to the list."""
        before = self.selected
        self.state.select(None if deselect else before)
        self.state.apply_edits()
        self._note(Change(True, before, self.selected))

    def undo(self) -> None:
        change = self._past[-1] if self._past else Change(True, self.selected, self.selected)
        if self._step(change, self.edits.undo, change.before):
            self._future.append(self._past.pop() if self._past else change)

    def redo(self) -> None:
        change = self._future[-1] if self._future else Change(True, self.selected, self.selected)
        if self._step(change, self.edits.redo, change.after):
            self._past.append(self._future.pop() if self._future else change)

    def restart(self) -> None:
        """Show the list as it is now, after a change that was not made step by step from here."""
        self._past.clear()
        self._future.clear()
        self.state.apply_edits()

    def _note(self, change: Change) -> None:
        self._past.append(change)
        self._future.clear()

    def _step(self, change: Change, step: Callable[[], bool], selected: Tensor | None) -> bool:
        if change.is_edit and not step():
            return False
        self.state.apply_edits()
        self.state.select(selected)
        return True
