"""Opens the SCENE argument that most commands take, and the capture that goes with it."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    import torch

    from mottle.datasets.capture import Capture
    from mottle.export.editing.edit_list import EditList
    from mottle.export.editing.operations import Edit
    from mottle.formats.scene_file import SceneFile
    from mottle.scene.gaussians import Gaussians
    from mottle.training.run.folder import Run
    from mottle.training.settings import Masks


def open_scene(
    path: Path, *, spz_axes: Literal["rub", "rdf"] | None = None, level: int | None = None
) -> tuple["SceneFile", "Run | None"]:
    """Read a run folder or a scene file, and say on standard error what was assumed or left out.

    A command that draws the scene with a capture's cameras takes `in_capture_frame()`, not `gaussians`, and first
    passes the file through `restore_location`.
    """
    from mottle.datasets.finding import VIDEO_SUFFIXES
    from mottle.datasets.solved import known_up
    from mottle.formats.reading import read_scene
    from mottle.formats.recognition import holds_scene
    from mottle.training.run.folder import locate_scene

    file, run = locate_scene(path)
    try:
        scene = read_scene(file, spz_axes=spz_axes, level=level)
    except InputError as error:
        if (file.is_dir() or file.suffix.lower() in VIDEO_SUFFIXES) and not holds_scene(file):
            raise InputError(f"{error} If it is a capture, first: mottle train {path} --out RUN") from error
        raise
    for note in scene.notes:
        print(f"{file}: {note}", file=sys.stderr)
    if run and scene.gaussians.up is None and (up := known_up(run.capture)):  # early runs recorded none
        scene = replace(scene, gaussians=replace(scene.gaussians, up=up))
    return scene, run


def open_edits(
    path: Path,
    *,
    no_edits: bool = False,
    spz_axes: Literal["rub", "rdf"] | None = None,
    level: int | None = None,
    data: Path | None = None,
    device: "torch.device | None" = None,
) -> tuple["EditList", "Run | None"]:
    """As `open_scene`, with a run's edits. A scene file, or `no_edits`, gets an empty list that is never saved."""
    from mottle.export.editing.edit_list import EditList

    scene, run = open_scene(path, spz_axes=spz_axes, level=level)
    folder = None if run is None or no_edits else path if path.is_dir() else path.parent
    capture = None if data is None else partial(capture_as_trained, scene.gaussians, run, data, None)
    edits = EditList(scene, run=run, folder=folder, capture=capture, device=device)
    _print_notes(edits)
    return edits, run


def open_edited(
    path: Path, *, no_edits: bool = False, device: "torch.device | None" = None
) -> tuple["SceneFile", "Run | None"]:
    """As `open_scene`, with a run's edits applied. The run's cameras need the scene's `cameras_in_file_frame`."""
    edits, run = open_edits(path, no_edits=no_edits, device=device)
    return applied(edits), run


def applied(edits: "EditList", *more: "Edit") -> "SceneFile":
    """`edits.edited`, and a word on standard error, since the command line does not show a run's edits."""
    told = len(edits.notes)
    scene = edits.edited(*more)
    _print_notes(edits, told)
    if count := len(edits.history):
        print(
            f"{edits.folder}: Applied {count} edit{'s' * (count > 1)}, which `mottle edit` lists.",
            file=sys.stderr,
        )
    return scene


def _print_notes(edits: "EditList", first: int = 0) -> None:
    for note in edits.notes[first:]:
        print(f"{edits.folder}: {note}" if edits.folder else note, file=sys.stderr)


def scene_files(scene: Path) -> list[Path]:
    """What the SCENE argument may stand for, which no output may replace."""
    from mottle.formats.recognition import scene_file_in

    return [(scene.is_dir() and scene_file_in(scene)) or scene]


def read_run_capture(
    run: "Run | None", data: Path, *, masks: "Masks" = "auto", dynamic: bool = False
) -> "Capture":
    """The capture at `data`. That may also be the bare photos or video from which the run's poses were solved."""
    from mottle.datasets.reading import NoPosesError, read_capture

    read = partial(read_capture, data, masks=masks, dynamic=dynamic)
    try:
        capture = read()
    except NoPosesError:
        if run is None or data == run.capture:
            raise
        _require_the_solved_source(run, data)
        read = partial(read_capture, run.capture, masks=masks, dynamic=dynamic, photos=data)
        capture = read()
    if run and not run.cameras.keys() <= {view.name for view in capture.views}:
        with_copies = read(keep_copies=True)  # early runs trained on a photo's identical copies too
        if run.cameras.keys() <= {view.name for view in with_copies.views}:
            return with_copies
    return capture


def _require_the_solved_source(run: "Run", data: Path) -> None:
    from mottle.datasets.solved import is_solved, read_record
    from mottle.datasets.source import list_source

    record = read_record(run.capture) if is_solved(run.capture) else None
    if record is None:
        raise InputError(
            f"{data} has no camera poses, and solving them again would not give those of the run. "
            f"Give the capture that it was trained on, which was at {run.capture}."
        )
    if list_source(data.resolve(), run.capture).fingerprint() != record.fingerprint:
        raise InputError(
            f"{data} does not hold the same photos or video as {record.source} did when the run's poses were "
            "solved. Give those files, or train a new run."
        )


def lost_capture(run: "Run") -> Path | None:
    """The place from which the run's capture has gone, or the photos that it points to; None if they are there."""
    from mottle.datasets.colmap.reader import PHOTOS_POINTER
    from mottle.datasets.text_files import read_text

    place = run.capture
    if (place / PHOTOS_POINTER).is_file():
        place = place / read_text(place / PHOTOS_POINTER).strip("\n").strip('"')
    return None if os.path.exists(place) else place  # noqa: PTH110 (no error if too long)


def capture_for(gaussians: "Gaussians", data: Path, run: "Run | None" = None) -> "Capture":
    """The capture at `data`. If it has no times and a photo for each frame, it is read as with --dynamic."""
    from mottle.datasets.sequence import as_sequence

    capture = read_run_capture(run, data)
    if gaussians.motion is not None and capture.clip is None:
        with suppress(InputError):
            sequence = as_sequence(capture)
            if sequence.clip is not None and sequence.clip.frames == gaussians.clip.frames:
                return sequence
    return capture


def capture_as_trained(
    gaussians: "Gaussians", run: "Run | None", data: Path | None, masks: "Masks | None"
) -> "Capture":
    """The capture at `data`, or else the run's, with the masks and times of the training. Prints its notes."""
    from mottle.training.run.resuming import changed_cameras

    trained, place = run.settings if run else {}, data or (run.capture if run else None)
    assert place is not None
    capture = read_run_capture(
        run, place, masks=masks or trained.get("masks", "auto"), dynamic=gaussians.motion is not None
    )
    if run and (changed := changed_cameras(run, capture)):
        fact = f"{len(changed):,} cameras of {place} are not those that the run was trained with, such as {changed[0]}."
        if data is None:
            raise InputError(f"{fact} Give the capture as it was, or name this one to use it all the same.")
        print(fact, file=sys.stderr)
    for note in capture.notes:
        print(f"{place}: {note}", file=sys.stderr)
    return capture.frozen() if trained.get("motion") == "none" else capture


def footage_of(capture: Path | None) -> Iterator[Path]:
    """The photos, masks and videos that a capture was made from, as far as they can still be found."""
    from mottle.datasets.reading import read_capture
    from mottle.datasets.solved import is_solved, read_record
    from mottle.datasets.source import list_source

    if capture is None:
        return
    with suppress(InputError, OSError):  # a run outlives its capture
        for view in read_capture(capture).views:
            yield from [view.path, view.mask.path] if view.mask else [view.path]
    with suppress(InputError, OSError):
        if is_solved(capture) and (record := read_record(capture)):
            source = list_source(Path(record.source), capture.resolve())
            yield from (*source.photos, *source.clips)
