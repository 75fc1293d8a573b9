"""Writes a trainer's scene, record and scores as a run folder, and nothing over the files of others."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import filelock
import torch

from mottle.datasets.capture import Capture
from mottle.datasets.solved import known_up
from mottle.errors import InputError
from mottle.files import (
    Protection,
    is_own_output,
    is_run,
    is_training_folder,
    owning,
    remove_leftovers,
    remove_recorded,
    replacing,
    user_path,
    write_bytes,
    write_json,
)
from mottle.formats.names import SCENE_FILE
from mottle.formats.ply.vertices import read_ply, write_ply
from mottle.gpu.devices import device_name
from mottle.gpu.memory import free_bytes
from mottle.metrics.evaluation import PREVIEWS, evaluate
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.scene.anchors import GAUSSIANS, Anchors
from mottle.scene.framing import estimate_frame, few_of
from mottle.scene.gaussians import Gaussians, unit_direction
from mottle.training.distributed.ranks import Ranks
from mottle.training.run.checkpoint import Checkpoint
from mottle.training.run.folder import (
    CAPTURE_FOLDER,
    CHECKPOINT_FILE,
    EARLIER_CAPTURE_FOLDER,
    LOCK_FILE,
    LOSSES_FILE,
    METRICS_FILE,
    PREVIEW_FOLDER,
    RUN_FILE,
    SHARD_FOLDER,
    Run,
)

_ROWS_AT_ONCE = 2**20  # that are checked; all at once would borrow more memory than the scene takes
_COPIES = 4  # of the scene, for which a GPU must have room to lay out its file
_SHARD = re.compile(r"[0-9a-f]{8}-\d+\.npz")


class Training(Protocol):
    """What saving needs of a `Trainer`."""

    @property
    def capture(self) -> Capture: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def ranks(self) -> Ranks: ...
    @property
    def notes(self) -> Sequence[str]: ...
    def stored(self) -> tuple[Gaussians, Anchors | None]: ...
    def record(self) -> Run: ...
    def checkpoint(self) -> Checkpoint: ...
    def wrote(self, checkpoint: Path) -> bool: ...


def save_run(trainer: Training, folder: Path | str) -> Path:
    """`Trainer.save`. A run that is in `folder` is replaced, and so is a checkpoint that is not this trainer's."""
    with _taken(user_path(folder)) as taken:
        return write_scene(trainer, taken, keep_checkpoint=trainer.wrote(taken / CHECKPOINT_FILE))


def finish_run(trainer: Training, folder: Path | str, launched: float) -> dict[str, Any]:
    """`Trainer.finish`. `total_seconds` counts from `launched`, a `time.perf_counter()`."""
    with _taken(user_path(folder)) as taken:
        peak = peak_of(trainer.device)
        write_scene(trainer, taken, keep_checkpoint=trainer.wrote(taken / CHECKPOINT_FILE))
        return write_scores(trainer, taken, launched, peak)


@contextmanager
def _taken(folder: Path) -> Iterator[Path]:
    refuse_foreign_files(folder)
    with claimed(folder):
        yield folder


def refuse_foreign_files(folder: Path) -> None:
    """Raise if a run in `folder` would take the name of something that training did not write."""
    Protection().refuse_capture_file(folder / SCENE_FILE)
    if is_training_folder(folder):
        return
    for name in (RUN_FILE, METRICS_FILE, CHECKPOINT_FILE, SHARD_FOLDER, PREVIEW_FOLDER, LOCK_FILE):
        path = folder / name
        if os.path.lexists(path) and not _is_harmless(path):
            raise InputError(
                f"{folder} is not a run, and has its own {name}, which training would replace. "
                "Choose another folder for the run."
            )


def _is_harmless(path: Path) -> bool:
    """A lock that training left, or previews that `evaluate` wrote."""
    if path.name == PREVIEW_FOLDER:
        return path.is_dir() and all(map(is_own_output, path.iterdir()))
    return path.name == LOCK_FILE and path.is_file() and path.stat().st_size == 0


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and be the only one to train in it. The system frees the lock if the process dies."""
    lock = filelock.FileLock(folder / LOCK_FILE, blocking=False)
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


def write_scene(
    trainer: Training,
    folder: Path,
    *,
    keep_checkpoint: bool,
    meanwhile: Callable[[], None] | None = None,
    written: Callable[[Path], None] = lambda _: None,
) -> Path:
    """Write the scene and run.json in a claimed folder, and return the scene file.

    Both are whole on the disk before anything of an earlier save is touched. What describes the earlier scene goes
    first, so that it is never found beside the new one. That includes the checkpoint, unless it is this trainer's.
    `meanwhile` runs while another thread writes the scene, and ends before that takes its name. That thread then
    calls `written` with the file, which is under a temporary name until the call ends.
    """
    (scene, anchors), record = trainer.stored(), trainer.record()
    stale = [folder / METRICS_FILE, *(folder / PREVIEW_FOLDER / f"{index}.png" for index in range(PREVIEWS))]
    if not keep_checkpoint:
        shards = [path for path in (folder / SHARD_FOLDER).glob("*") if _SHARD.fullmatch(path.name)]
        stale += [folder / CHECKPOINT_FILE, folder / LOSSES_FILE, *shards]
    with (
        owning(folder),
        replacing(folder / RUN_FILE) as record_file,
        replacing(folder / SCENE_FILE) as scene_file,
    ):
        if meanwhile:
            with ThreadPoolExecutor(1) as helper:
                writing = helper.submit(_write_visible, scene_file, scene, anchors, record)
                helper.submit(lambda: None if writing.exception() else written(scene_file))
                meanwhile()
                writing.result()
        else:
            _write_visible(scene_file, scene, anchors, record)
        write_json(record_file, record.to_json(folder))
        for path in stale:
            path.unlink(missing_ok=True)
    for name in (PREVIEW_FOLDER, SHARD_FOLDER):
        with suppress(OSError):  # it goes only if it is empty
            (folder / name).rmdir()
    for earlier in folder.glob(f"{EARLIER_CAPTURE_FOLDER}*"):
        if not record.capture.is_relative_to(earlier.resolve()) and not earlier.is_symlink():
            with suppress(OSError):
                remove_recorded(earlier)
                earlier.rmdir()
    return folder / SCENE_FILE


def _write_visible(path: Path, scene: Gaussians, anchors: Anchors | None, record: Run) -> None:
    size = sum(column.nbytes for column in scene.columns().values())
    if scene.device.type != "cuda" or free_bytes(scene.device) < _COPIES * size:
        scene = scene.to("cpu")
    slabs = (scene[first : first + _ROWS_AT_ONCE] for first in range(0, len(scene) + 1, _ROWS_AT_ONCE))
    kept = torch.cat([slab.finite_rows() & (slab.opacities >= MIN_ALPHA) for slab in slabs])
    if anchors:  # one stays whole if any of its Gaussians shows
        shown, finite = (each[: anchors.rows].view(-1, GAUSSIANS) for each in (kept, scene.finite_rows()))
        staying = shown.any(dim=1) & finite.all(dim=1)
        anchors, shown[:] = (
            replace(anchors, features=anchors.features.to(kept.device)[staying]),
            staying[:, None],
        )
    scene = scene[kept]
    if len(scene):  # so that the file stands upright away from its run too
        up = known_up(record.capture) or estimate_frame(few_of(scene), [*record.cameras.values()]).up
        scene = replace(scene, up=unit_direction(up))
    write_ply(path, scene, anchors=anchors)


def score_scene(trainer: Training, record: Run, scene: Gaussians, previews: Path) -> dict[str, Any]:
    return evaluate(
        scene,
        trainer.capture,
        holdout=record.settings["holdout"],
        max_size=record.settings["max_size"],
        background=record.settings["background"],
        refined=record.refined_cameras,
        previews=previews,
        device=trainer.device,
    )


def peak_of(device: torch.device) -> dict[str, int]:
    return {"peak_gpu_bytes": torch.cuda.max_memory_allocated(device)} if device.type == "cuda" else {}


def write_scores(
    trainer: Training,
    folder: Path,
    launched: float,
    peak: dict[str, int],
    begun: Callable[[Path], dict[str, Any] | None] = lambda _: None,
) -> dict[str, Any]:
    """Score the scene that was just saved, and write the previews and the metrics, which it returns.

    `begun` gives the scores, and puts the previews in a folder, if those were made during the saving.
    """
    device, total_seconds, checkpoint = trainer.device, time.perf_counter() - launched, trainer.checkpoint()
    with owning(folder):
        previews = folder / PREVIEW_FOLDER
        scores = begun(previews) or score_scene(
            trainer, trainer.record(), read_ply(folder / SCENE_FILE), previews
        )
        per_view = scores.pop("per_view")  # goes last, where it does not hide the rest from a reader
        metrics = scores | {
            "steps": checkpoint.state.step,
            "ranks": trainer.ranks.size,
            "device": device.type,
            "device_name": device_name(device),
            "train_seconds": checkpoint.train_seconds,
            "total_seconds": total_seconds,
            **peak,
            "notes": list(trainer.notes),
            "per_view": per_view,
        }
        write_json(folder / METRICS_FILE, metrics)
    return metrics


@contextmanager
def capture_set_aside(folder: Path) -> Iterator[None]:
    """Free the name `capture` in a claimed folder for a new run, while the run that is there keeps working.

    The new run's first save deletes the earlier capture. If the block fails to make a new one, all is put back.
    """
    capture = folder / CAPTURE_FOLDER
    names = (EARLIER_CAPTURE_FOLDER + f"-{number}" * (number > 1) for number in count(1))
    aside = next(folder / name for name in names if not os.path.lexists(folder / name))
    before = (folder / RUN_FILE).read_bytes() if is_run(folder) else None
    capture.rename(aside)
    try:
        if before and (fields := json.loads(before))["capture"] == CAPTURE_FOLDER:
            with owning(folder):
                write_json(folder / RUN_FILE, fields | {"capture": aside.name})
        yield
    finally:
        if not capture.exists():
            aside.rename(capture)
            if before and before != (folder / RUN_FILE).read_bytes():
                with owning(folder):
                    write_bytes(folder / RUN_FILE, before)
