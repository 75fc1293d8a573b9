"""Opens the SCENE argument that most commands take."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mottle.errors import InputError

if TYPE_CHECKING:
    from mottle.compression.scene_file import SceneFile
    from mottle.training.run_folder import Run


def open_scene(
    path: Path, *, spz_axes: Literal["rub", "rdf"] | None = None
) -> tuple["SceneFile", "Run | None"]:
    """Read a run folder or a scene file, and say on standard error what was assumed or left out.

    A command that draws the scene with a capture's cameras takes `in_capture_frame()`, not `gaussians`.
    """
    from mottle.compression.reading import read_scene
    from mottle.training.run_folder import locate_scene

    file, run = locate_scene(path)
    scene = read_scene(file, spz_axes=spz_axes)
    for note in scene.notes:
        print(f"{file}: {note}", file=sys.stderr)
    return scene, run


def refuse_to_overwrite(scene: Path, out: Path) -> None:
    from mottle.training.run_folder import SCENE_FILE

    if out.resolve() in (scene.resolve(), (scene / SCENE_FILE).resolve()):
        raise InputError(f"Writing {out} would overwrite the scene that is read. Choose another name.")
