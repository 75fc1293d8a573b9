"""A run folder: the trained scene, and what is needed to score it and look at it later."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mottle.errors import InputError
from mottle.files import write_json
from mottle.scene.camera import Camera

FORMAT_VERSION = 1
SCENE_FILE = "scene.ply"
METRICS_FILE = "metrics.json"
RUN_FILE = "run.json"
PREVIEW_FOLDER = "previews"


@dataclass(frozen=True, eq=False)
class Run:
    capture: Path  # absolute
    settings: dict[str, Any]  # the fields of TrainSettings, with the defaults that were chosen filled in
    cameras: dict[str, Camera]  # every view by name, at the size used in training
    held_out: list[str]

    def write(self, folder: Path) -> None:
        cameras = {name: camera.to_json() for name, camera in self.cameras.items()}
        fields = {"capture": str(self.capture), "settings": self.settings, "held_out": self.held_out}
        write_json(folder / RUN_FILE, {"version": FORMAT_VERSION, **fields, "cameras": cameras})


def prepare_folder(folder: Path, *, overwrite: bool) -> None:
    """Make sure, before any training, that a run can be saved in `folder` and would replace none unasked."""
    if not overwrite and (folder / SCENE_FILE).exists():
        raise InputError(f"{folder} already holds a {SCENE_FILE}. Choose another --out, or pass --overwrite.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror or error}. Choose another --out."
        ) from error


def locate_scene(path: Path) -> tuple[Path, Run | None]:
    """The scene file that `path` stands for, and its run if `path` is a run folder or a run's scene file."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a scene file.")
    if (path / SCENE_FILE).is_file():
        path = path / SCENE_FILE
    elif (path / RUN_FILE).is_file():
        raise InputError(f"{path} is a run without its {SCENE_FILE}. Train it again, or give a scene file.")
    run_file = path.parent / RUN_FILE
    return path, _read_run(run_file) if path.name == SCENE_FILE and run_file.is_file() else None


def _read_run(path: Path) -> Run:
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        version = int(fields["version"])
        if version <= FORMAT_VERSION:
            cameras = {name: Camera.from_json(camera) for name, camera in fields["cameras"].items()}
            return Run(Path(fields["capture"]), dict(fields["settings"]), cameras, list(fields["held_out"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Remove it to use {SCENE_FILE} on its own."
        ) from error
    raise InputError(f"{path} has format version {version}, from a newer Mottle. Upgrade Mottle to open it.")
