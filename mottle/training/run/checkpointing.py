"""Saves a run while it trains, so that it is always ready to resume."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mottle.errors import DeviceError, InputError, MottleError
from mottle.files import is_training_folder
from mottle.formats.names import SCENE_FILE
from mottle.training.progress import Progress
from mottle.training.run.early_scoring import EarlyScoring
from mottle.training.run.folder import CHECKPOINT_FILE, METRICS_FILE
from mottle.training.run.logs import read_losses, write_losses
from mottle.training.run.saving import (
    peak_of,
    refuse_foreign_files,
    write_scene,
    write_scores,
)
from mottle.training.trainer import Trainer

# After a slower checkpoint, training gets so many times as long. A huge scene would otherwise do little but save.
_SLOW_SECONDS, _SPACING = 15, 4
SCORES_EARLY = ("cuda",)


def holds_work(folder: Path) -> bool:
    """A run that was killed before its first checkpoint has only its run.json, and nothing to lose."""
    return any((folder / name).exists() for name in (SCENE_FILE, CHECKPOINT_FILE, METRICS_FILE))


def check_folder(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Raise if training in `folder` would replace anything unasked. Writes nothing."""
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it; pass only one.")
    refuse_foreign_files(folder)
    if overwrite or not holds_work(folder):
        return
    if not is_training_folder(folder):
        raise InputError(
            f"{folder} has a scene but is not a run. Go on from the scene in a new run with --start-from "
            f"{folder / SCENE_FILE} and another --out, or replace it with --overwrite."
        )
    if not resume:
        raise InputError(
            f"{folder} already holds a run. Pass --resume to go on with it or --overwrite to replace it, "
            "or choose another --out."
        )


class Checkpointer:
    """Writes a trainer's run to a claimed folder. Wherever the process is killed, `--resume` can go on.

    So a checkpoint goes before a scene. The exception is the first save over an earlier run, which stays whole
    until then: the scene takes its place first, so that the folder is never without one.
    """

    def __init__(self, trainer: Trainer, folder: Path, *, resumed: bool, launched: float) -> None:
        """`resumed` says that the trainer began from the folder's checkpoint."""
        self._trainer, self._folder, self._launched = trainer, folder, launched
        self._saved_step = trainer.state.step if resumed else None
        self._due_at = time.monotonic() + trainer.settings.checkpoint_seconds
        self._losses = read_losses(folder, trainer.state.step) if resumed else []
        self.owns_folder = resumed or not holds_work(folder)  # false while an earlier run is in it
        if self.owns_folder:
            trainer.record().write(folder)
            if trainer.checkpoint().beginning.from_scene:  # --resume would not know which
                self.checkpoint()

    def run(self) -> Iterator[Progress]:
        """The trainer's run, with checkpoints. One that cannot be written is reported, and training goes on."""
        first_step = self._trainer.state.step
        try:
            for progress in self._trainer.run():
                if math.isfinite(progress.loss):
                    self._losses.append((progress.step, progress.loss))
                if (began := time.monotonic()) >= self._due_at:
                    try:
                        self.checkpoint()
                    except InputError as error:
                        note = f"No checkpoint was saved. {error}"
                        progress = replace(progress, notes=(*progress.notes, note))
                    taken, pause = time.monotonic() - began, self._trainer.settings.checkpoint_seconds
                    self._due_at = began + taken + max(pause, _SPACING * taken * (taken > _SLOW_SECONDS))
                yield progress
        except DeviceError as error:  # memory has run out, with the state whole
            # Saving needs every rank, and the others may be anywhere in their step.
            if self._trainer.ranks.size > 1 or self._trainer.state.step == first_step:
                raise
            try:
                self.save()
            except (MottleError, MemoryError, RuntimeError) as failure:
                raise DeviceError(f"{error} Saving the run failed too: {failure}") from error
            raise DeviceError(
                f"{error} The run is saved at step {self._trainer.state.step:,}, for --resume."
            ) from error

    def checkpoint(self) -> None:
        if not self.owns_folder:
            write_scene(self._trainer, self._folder, keep_checkpoint=False)
            self.owns_folder = True
        if self._saved_step != self._trainer.state.step:
            self._trainer.write_checkpoint(self._folder / CHECKPOINT_FILE)
            self._saved_step = self._trainer.state.step
            write_losses(self._folder, self._losses)

    def save(self, written: Callable[[Path], None] = lambda _: None) -> Path:
        """Write a checkpoint and the scene as it stands. Returns the scene file.

        If the two are written at once, `written` gets the scene's file as soon as that is whole.
        """
        state = self._trainer.state
        if self.owns_folder and state.ranks.size == 1 and not len(state.host_store):
            # Both at once. Where the disk or the memory is short, one after the other may still succeed.
            with suppress(MottleError, MemoryError, RuntimeError):
                return write_scene(
                    self._trainer,
                    self._folder,
                    keep_checkpoint=True,
                    meanwhile=self.checkpoint,
                    written=written,
                )
        self._checkpoint_or_scene()
        return write_scene(self._trainer, self._folder, keep_checkpoint=True)

    def finish(self) -> dict[str, Any]:
        trainer, peak = self._trainer, peak_of(self._trainer.device)
        # A CPU has no idle time to score in, and loading a kernel may wait for other ranks.
        if trainer.device.type not in SCORES_EARLY or trainer.ranks.size > 1:
            self.save()
            return write_scores(trainer, self._folder, self._launched, peak)
        with closing(EarlyScoring(trainer, trainer.state.parameters.sh_degree)) as scoring:
            self.save(scoring.begin)
            return write_scores(trainer, self._folder, self._launched, peak, scoring.result)

    def _checkpoint_or_scene(self) -> None:
        try:
            self.checkpoint()
        except InputError:
            if self.owns_folder:
                with suppress(MottleError):  # a third of the size, so it may still fit
                    write_scene(self._trainer, self._folder, keep_checkpoint=True)
            raise
