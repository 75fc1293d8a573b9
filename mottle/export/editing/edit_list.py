"""`EditList`: a scene's edits, with undo and redo, kept in its run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch

from mottle.datasets.capture import Capture
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.export.cleaning.photos import TrainingPhotos, training_cameras
from mottle.export.editing import storage
from mottle.export.editing.operations import CleanUp, Crop, Delete, Edit, KeepSubject, Level, SetHeight
from mottle.export.editing.state import EditState
from mottle.export.editing.storage import Record, Step
from mottle.files import user_path
from mottle.formats.reading import read_scene
from mottle.formats.scene_file import SceneFile
from mottle.scene.camera import Camera
from mottle.training.run.folder import RUN_FILE, Run, locate_scene, read_run


class EditList:
    """The edits of `scene`, which itself never changes. Any thread may call it.

    With a `folder`, every change is saved there at once, and builds on what other processes have saved.
    Without one, the edits live in memory. `cameras` are in the frame of the scene's Gaussians, and are by default
    those that `run` trained on. A clean-up is computed on `device`, with the photos that `capture` returns; by
    default the run's.
    """

    def __init__(
        self,
        scene: SceneFile,
        *,
        run: Run | None = None,
        folder: Path | None = None,
        cameras: Sequence[Camera] | None = None,
        capture: Callable[[], Capture | None] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if cameras is None:
            cameras = scene.cameras_in_file_frame(training_cameras(run).values()) if run else []
        self.folder, self.device = folder, torch.device(device or scene.gaussians.device)
        self.notes: list[str] = []  # what had to be left out or computed anew, a sentence each
        self._scene = storage.scene_fingerprint(scene.gaussians)
        self._record = Record(storage.cameras_fingerprint(run.cameras if run else {}))
        self._run, self._capture = run, capture or self._own_capture
        everything = torch.ones(len(scene.gaussians), dtype=torch.bool)
        self._states = [
            EditState(scene, cameras, self._photos, everything)
        ]  # before the first step, and after each
        self._saved: bytes | None = None
        self._lock = threading.RLock()
        self._is_foreign = self._is_renewed = (
            False  # the file is another run's; a clean-up in it was made anew
        )
        self.refresh()
        if self._is_renewed:  # to spare the next command that work
            with suppress(InputError), self._changing():
                self._adopt(self._record, save=True)

    @property
    def state(self) -> EditState:
        """After all edits that are in force. It is replaced whole by each change."""
        return self._states[-1]

    @property
    def history(self) -> list[str]:
        """A line for each step that is in force, with how many Gaussians it removed."""
        with self._lock:
            counts = [int(state.kept.sum()) for state in self._states]
            return [
                "; ".join(f"{edit}{' (outdated)' * self._is_outdated(edit)}" for edit in step)
                + f": {before - after:,} removed" * (after < before)
                for step, before, after in zip(self._record.steps, counts, counts[1:], strict=False)
            ]

    @property
    def can_undo(self) -> bool:
        return bool(self._record.steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._record.undone)

    @property
    def outdated(self) -> int:
        """How many deletions were selected in a scene that training has since replaced. They remove nothing."""
        return sum(self._is_outdated(edit) for step in self._record.steps for edit in step)

    @property
    def cuts(self) -> bool:
        """Whether something that the photos show may have been removed, so that fitting to them would undo it."""
        return any(
            isinstance(edit, Crop | Delete | KeepSubject) for step in self._record.steps for edit in step
        )

    def edited(self, *more: Edit) -> SceneFile:
        """What every command writes, with `more` edits that are not kept.

        It refuses while something that was deleted would show again.
        """
        if self.outdated:
            raise InputError(
                f"{self.folder} was trained further after parts of it were deleted by hand, so those are back. Go on "
                f"with `mottle edit {self.folder} --drop-outdated`, and delete them again in the viewer if need be."
            )
        return self._made(more, self.state)[1].scene()

    def add(self, *edits: Edit) -> EditState:
        """Make `edits`, in that order, as one step. It is refused if it would leave no Gaussians."""
        while edits:
            before = self.state
            step, after = self._made(edits, before)  # which may be slow, so no lock is held
            if not after.kept.any():
                raise InputError(
                    f"Nothing would be left of the {int(before.kept.sum()):,} Gaussians after: "
                    f"{'; '.join(map(str, edits))}. No edit was made; check the numbers."
                )
            with self._changing():
                if self.state is before:
                    self._adopt(
                        replace(self._record, steps=(*self._record.steps, step), undone=()), save=True
                    )
                    break
                if not torch.equal(self.state.edited_from_trained.matrix, before.edited_from_trained.matrix):
                    raise InputError(
                        f"{self.folder} has just been scaled or levelled elsewhere, so the numbers of this edit "
                        "no longer mean the same. Make it again."
                    )
        return self.state

    def undo(self) -> bool:
        """Take back the last step. False if there is none."""
        return self._rewind(1)

    def reset(self) -> bool:
        """Take back all steps; `redo` brings them back one by one. False if there is none."""
        return self._rewind(None)

    def redo(self) -> bool:
        """Make the step that was last taken back. False if there is none."""
        with self._changing():
            steps, undone = self._record.steps, self._record.undone
            if undone:
                self._adopt(replace(self._record, steps=steps + undone[:1], undone=undone[1:]), save=True)
            return bool(undone)

    def drop_outdated(self) -> None:
        """Forget the deletions that `outdated` counts."""

        def current(steps: tuple[Step, ...]) -> tuple[Step, ...]:
            return tuple(filter(None, (tuple(e for e in step if not self._is_outdated(e)) for step in steps)))

        with self._changing():
            record = self._record
            self._adopt(
                replace(record, steps=current(record.steps), undone=current(record.undone)), save=True
            )

    def refresh(self) -> bool:
        """Take in what another process has saved. Returns whether there was anything."""
        with self._lock:
            if self.folder is None or (data := storage.read_bytes(self.folder)) == self._saved:
                return False
            cameras = self._record.cameras
            record = Record(cameras) if data is None else storage.parse_record(data, self.folder)
            self._is_foreign = record.cameras != cameras
            if self._is_foreign:
                self.notes += [
                    f"Its {storage.EDITS_FILE} belongs to an earlier run with other cameras, and is not applied. "
                    "The next edit starts a new list."
                ] * bool(record.steps)
                record = Record(cameras)
            try:
                self._adopt(record, save=False)
            except InputError as error:
                raise InputError(
                    f"{self.folder / storage.EDITS_FILE} cannot be applied. {error} "
                    "Remove the file to use the run without its edits."
                ) from error
            self._saved = data
            return True

    def _rewind(self, count: int | None) -> bool:
        with self._changing():
            steps, undone = self._record.steps, self._record.undone
            if steps:
                cut = 0 if count is None else len(steps) - count
                self._adopt(replace(self._record, steps=steps[:cut], undone=steps[cut:] + undone), save=True)
            return bool(steps)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock, storage.locked(self.folder) if self.folder else nullcontext():
            self.refresh()
            if self.folder and self._is_foreign:
                present = read_run(self.folder / RUN_FILE).cameras
                if storage.cameras_fingerprint(present) != self._record.cameras:
                    raise InputError(
                        f"A new run has replaced the one that was in {self.folder}. Open it again."
                    )
            yield

    def _adopt(self, record: Record, *, save: bool) -> None:
        """Nothing changes unless the whole record applies and, if asked, is saved."""
        steps, states = [], self._states[:1]
        for index, step in enumerate(record.steps):
            known = self._record.steps[index : index + 1]
            if known and known[0] is step and states[-1] is self._states[index]:
                state = self._states[index + 1]
            else:
                step, state = self._made(step, states[-1])
            steps.append(step)
            states.append(state)
        record = replace(record, steps=tuple(steps))
        if save and self.folder:
            self._saved, self._is_foreign = storage.write_record(self.folder, record), False
        self._record, self._states = record, states

    def _made(self, edits: Sequence[Edit], state: EditState) -> tuple[Step, EditState]:
        """The edits with all that they leave open filled in, and the state after them."""
        step = []
        for edit in edits:
            step.append(edit := self._completed(edit, state))
            if self._is_outdated(edit):
                continue
            if isinstance(edit, Delete | CleanUp) and getattr(edit.rows, "shape", None) != state.kept.shape:
                raise InputError(
                    f"A selection needs a True or False for each of the trained scene's {len(state.kept):,} rows."
                )
            assert not isinstance(edit, SetHeight)
            state = edit.apply(state)
        return tuple(step), state

    def _completed(self, edit: Edit, state: EditState) -> Edit:
        if isinstance(edit, Level) and any(vector is None for vector in vars(edit).values()):
            return edit.completed(state)
        if isinstance(edit, SetHeight):
            return edit.completed(state)
        if isinstance(edit, Delete) and not edit.scene:
            return Delete(torch.as_tensor(edit.rows).to("cpu", torch.bool, copy=True), self._scene)
        if isinstance(edit, CleanUp) and edit.scene != self._scene:
            if edit.scene:
                self._is_renewed = True
                self.notes.append(f'The scene has been trained further, so "{edit}" was made anew.')
            return type(edit)(edit.judge(state, self.device), self._scene)
        return edit

    def _own_capture(self) -> Capture | None:
        if self._run is None:
            return None
        moves = self.state.trained.gaussians.motion is not None
        with suppress(InputError):  # a run outlives its capture
            return read_capture(
                self._run.capture, masks=self._run.settings.get("masks", "auto"), dynamic=moves
            )
        return None

    def _photos(self) -> TrainingPhotos | None:
        if (capture := self._capture()) and (
            photos := TrainingPhotos.of(self.state.trained, capture, self._run)
        ).views:
            return photos
        self.notes.append(
            "Without the capture's photos, only floaters of up to eight Gaussians are found."
            + " `mottle edit` takes its new place as --data." * bool(self._run)
        )
        return None

    def _is_outdated(self, edit: Edit) -> bool:
        return isinstance(edit, Delete) and edit.scene != self._scene


def read_edits(run: Path | str, *, device: torch.device | str | None = None) -> EditList:
    """The edits of a run folder, with its trained scene. Changes to the list are saved in the run."""
    file, record = locate_scene(user_path(run))
    if record is None:
        raise InputError(f"{run} is not a run, and only a run keeps edits. Give the --out of `mottle train`.")
    return EditList(read_scene(file), run=record, folder=file.parent, device=device)
