"""Keeps a run's folder safe: never replaced unasked, one writer at a time, and always ready to resume."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import filelock

from mottle.errors import InputError, MottleError
from mottle.files import remove_leftovers
from mottle.formats.names import SCENE_FILE
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.progress import Progress
from mottle.training.run.checkpoint import Checkpoint, read_checkpoint
from mottle.training.run.folder import CHECKPOINT_FILE, METRICS_FILE, RUN_FILE, Run, read_run
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer

_LOCK_FILE = ".lock"
# For the life of a run.
_FIXED_SETTINGS = (
    "holdout",
    "background",
    "sh_degree",
    "appearance",
    "views",
    "surface",
    "seed",
    "masks",
    "density",
    "dynamic",
    "motion",
    "blocks",
)
_PRESET_SETTINGS = ("steps", "max_gaussians", "max_size")  # chosen anew when the preset changes
_MACHINE_SETTINGS = ("device", "photo_memory")  # not inherited: a run may resume on another machine


def inspect_folder(folder: Path, *, resume: bool, overwrite: bool) -> Run | None:
    """The run to resume, if there is one. Raises if training here would replace work unasked. Writes nothing."""
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it; pass only one.")
    has_scene, has_checkpoint = (folder / SCENE_FILE).exists(), (folder / CHECKPOINT_FILE).exists()
    if not resume and not overwrite and (has_scene or has_checkpoint or (folder / METRICS_FILE).exists()):
        raise InputError(
            f"{folder} already holds a run. Pass --resume to go on with it or --overwrite to replace it, "
            "or choose another --out."
        )
    if resume and has_scene and not has_checkpoint and not (folder / RUN_FILE).exists():
        raise InputError(
            f"{folder} has a scene but is not a run. Go on from the scene in a new run: "
            f"--start-from {folder / SCENE_FILE} --out NEW."
        )
    return read_run(folder / RUN_FILE) if resume and (folder / RUN_FILE).exists() else None


def resumed_settings(given: TrainSettings, run: Run, typed: Collection[str] = ()) -> TrainSettings:
    """The run's settings, with those of `given` that were `typed` or differ from their defaults."""
    chosen = {each.name for each in fields(given) if getattr(given, each.name) != each.default}.union(typed)
    inherited = {}
    begun = {
        name: getattr(TrainSettings, name) for name in _FIXED_SETTINGS
    } | run.settings  # an old run has fewer
    new_preset = "preset" in chosen and given.preset != run.settings.get("preset")
    for field in fields(TrainSettings):
        name, value = field.name, getattr(given, field.name)
        if name in _MACHINE_SETTINGS or name not in begun or (new_preset and name in _PRESET_SETTINGS):
            continue
        if name.startswith("lm_") and "optimizer" in chosen and given.optimizer == "adam":
            continue
        if name not in chosen:
            inherited[name] = begun[name]
        elif name in _FIXED_SETTINGS and value != begun[name]:
            flag = f"--{name.replace('_', '-')}"
            was = f"without {flag}" if begun[name] is None else f"with {flag} {begun[name]}"
            raise InputError(
                f"This run was begun {was}, which cannot change to {value}. "
                f"Leave {flag} out, or begin a new run from its scene with --start-from."
            )
    return replace(given, **inherited)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and be the only one to train in it. The system frees the lock if the process dies."""
    lock = filelock.FileLock(folder / _LOCK_FILE, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(
            f"Another process is training in {folder}. Stop it, or choose another --out."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror or error}. Choose another --out."
        ) from error
    try:
        remove_leftovers(folder)
        yield
    finally:
        lock.release()


def last_checkpoint(folder: Path, settings: TrainSettings, ranks: Ranks = ALONE) -> Checkpoint | None:
    if not (folder / CHECKPOINT_FILE).exists():
        return None
    checkpoint = read_checkpoint(folder / CHECKPOINT_FILE, ranks)
    if settings.steps is not None and settings.steps < checkpoint.state.step:
        raise InputError(
            f"{folder} is at step {checkpoint.state.step:,} already. Give more --steps to extend it."
        )
    return checkpoint


class Keeper:
    """Writes a trainer's run to a claimed folder. Wherever the process is killed, `--resume` can go on.

    So a checkpoint goes before a scene, and a new run's settings are written only once the old run is gone.
    """

    def __init__(self, trainer: Trainer, folder: Path, *, resumed: bool) -> None:
        self._trainer, self._folder = trainer, folder
        self._saved_step = trainer.state.step if resumed else None
        self._saved_at = time.monotonic()
        if not resumed:
            stale = [METRICS_FILE, SCENE_FILE, CHECKPOINT_FILE]
            if trainer.checkpoint().beginning.from_scene:  # it may be the very scene about to be removed
                self.checkpoint()
                stale.remove(CHECKPOINT_FILE)
            for name in stale:
                (folder / name).unlink(missing_ok=True)
        trainer.record().write(folder)

    def run(self) -> Iterator[Progress]:
        """The trainer's run, with checkpoints. One that cannot be written is reported, and training goes on."""
        for progress in self._trainer.run():
            if time.monotonic() - self._saved_at >= self._trainer.settings.checkpoint_seconds:
                try:
                    self.checkpoint()
                except InputError as error:
                    progress = replace(progress, notes=(*progress.notes, f"No checkpoint was saved. {error}"))
                self._saved_at = time.monotonic()
            yield progress

    def checkpoint(self) -> None:
        if self._saved_step != self._trainer.state.step:
            self._trainer.write_checkpoint(self._folder / CHECKPOINT_FILE)
            self._saved_step = self._trainer.state.step

    def save(self) -> Path:
        """Write a checkpoint and the scene as it stands. Returns the scene file."""
        self._checkpoint_or_scene()
        return self._trainer.save(self._folder)

    def finish(self) -> dict[str, Any]:
        self._checkpoint_or_scene()
        return self._trainer.finish(self._folder)

    def _checkpoint_or_scene(self) -> None:
        try:
            self.checkpoint()
        except InputError:
            with suppress(MottleError):  # a third of the size, so it may still fit
                self._trainer.save(self._folder)
            raise
