"""Opens the SCENE argument that most commands take."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.datasets.capture import Capture
    from mottle.formats.scene_file import SceneFile
    from mottle.scene.gaussians import Gaussians
    from mottle.training.run.folder import Run
    from mottle.training.settings import Masks


def open_scene(
    path: Path, *, spz_axes: Literal["rub", "rdf"] | None = None
) -> tuple["SceneFile", "Run | None"]:
    """Read a run folder or a scene file, and say on standard error what was assumed or left out.

    A command that draws the scene with a capture's cameras takes `in_capture_frame()`, not `gaussians`.
    """
    from mottle.datasets.finding import VIDEO_SUFFIXES
    from mottle.formats.reading import read_scene
    from mottle.training.run.folder import locate_scene

    file, run = locate_scene(path)
    try:
        scene = read_scene(file, spz_axes=spz_axes)
    except InputError as error:
        if file.is_dir() or file.suffix.lower() in VIDEO_SUFFIXES:
            raise InputError(f"{error} If it is a capture, first: mottle train {path} --out RUN") from error
        raise
    for note in scene.notes:
        print(f"{file}: {note}", file=sys.stderr)
    return scene, run


def capture_for(gaussians: "Gaussians", data: Path) -> "Capture":
    """The capture at `data`. If it has no times and a photo for each frame, it is read as with --dynamic."""
    from mottle.datasets.reading import read_capture
    from mottle.datasets.sequence import as_sequence

    capture = read_capture(data)
    if gaussians.motion is not None and capture.clip is None:
        with suppress(InputError):
            sequence = as_sequence(capture)
            if sequence.clip is not None and sequence.clip.frames == gaussians.clip.frames:
                return sequence
    return capture


def capture_as_trained(
    gaussians: "Gaussians", run: "Run | None", data: Path, masks: "Masks | None"
) -> "Capture":
    """The capture at `data`, with the masks and the times that the scene was trained with. Prints its notes."""
    from mottle.datasets.reading import read_capture

    trained = run.settings if run else {}
    capture = read_capture(
        data, masks=masks or trained.get("masks", "auto"), dynamic=gaussians.motion is not None
    )
    for note in capture.notes:
        print(f"{data}: {note}", file=sys.stderr)
    return capture.frozen() if trained.get("motion") == "none" else capture


def refuse_to_overwrite(scene: Path, out: Path) -> None:
    from mottle.formats.names import SCENE_FILE

    if out.resolve() in (scene.resolve(), (scene / SCENE_FILE).resolve()):
        raise InputError(f"Writing {out} would overwrite the scene that is read. Choose another name.")
