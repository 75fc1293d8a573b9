"""A run folder: the trained scene, and what is needed to score it and look at it later."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mottle.datasets.few_views import RULE
from mottle.errors import InputError
from mottle.files import owning, write_json
from mottle.files.marks import CHECKPOINT_FILE as CHECKPOINT_FILE
from mottle.files.marks import PREVIEW_FOLDER as PREVIEW_FOLDER
from mottle.files.marks import RUN_FILE as RUN_FILE
from mottle.formats.names import SCENE_FILE
from mottle.scene.camera import Camera
from mottle.scene.georeference import Georeference

FORMAT_VERSION = 1

METRICS_FILE = "metrics.json"
SHARD_FOLDER = "checkpoint.shards"
CAPTURE_FOLDER = "capture"  # poses that the run solved itself
EARLIER_CAPTURE_FOLDER = "earlier-capture"  # of a run that another is about to replace
LOG_FOLDER = "tensorboard"
LOSSES_FILE = ".losses.json"
LOCK_FILE = ".lock"


@dataclass(frozen=True, eq=False)
class Run:
    capture: Path  # absolute
    settings: dict[str, Any]  # the fields of TrainSettings, with the defaults that were chosen filled in
    cameras: dict[str, Camera]  # every view by name, at the size used in training
    held_out: list[str]
    # Of training views, if poses were refined; and of all views whose focal length was.
    refined_cameras: dict[str, Camera] = field(default_factory=dict)
    # Red, green and blue, if exposure was learned.
    gains: dict[str, list[float]] = field(default_factory=dict)
    # The names of the user's own `Feature` and `Strategy` objects.
    features: list[str] = field(default_factory=list)
    strategy: str | None = None
    georeference: Georeference | None = None  # of the capture. No scene file gets it unasked

    def write(self, folder: Path) -> None:
        with owning(folder):
            write_json(folder / RUN_FILE, self.to_json(folder))

    def to_json(self, folder: Path) -> dict[str, Any]:
        home = folder.resolve()  # a capture inside the run moves with it
        capture = self.capture.relative_to(home) if self.capture.is_relative_to(home) else self.capture
        fields = {
            "version": FORMAT_VERSION,
            "capture": capture.as_posix(),
            "settings": self.settings,
            "held_out": self.held_out,
            "cameras": {name: camera.to_json() for name, camera in self.cameras.items()},
            "refined_cameras": {name: camera.to_json() for name, camera in self.refined_cameras.items()},
            "gains": self.gains,
        }
        if self.settings.get("views"):
            fields["view_rule"] = RULE
        if self.georeference is not None:
            fields["georeference"] = self.georeference.to_json()
        own = {"features": self.features, "strategy": self.strategy}
        return fields | {name: value for name, value in own.items() if value}


def locate_scene(path: Path) -> tuple[Path, Run | None]:
    """The scene file that `path` stands for, and its run if `path` is a run folder or a run's scene file."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a scene file.")
    if (path / SCENE_FILE).is_file():
        path = path / SCENE_FILE
    elif (path / RUN_FILE).is_file():
        raise InputError(f"{path} is a run without its {SCENE_FILE}. Finish it with `mottle train --resume`.")
    run_file = path.parent / RUN_FILE
    return path, read_run(run_file) if path.name == SCENE_FILE and run_file.is_file() else None


def read_run(path: Path) -> Run:
    try:
        fields = json.loads(path.read_text(encoding="utf-8"))
        version = int(fields["version"])
        if version <= FORMAT_VERSION:
            cameras, refined = (
                {name: Camera.from_json(camera) for name, camera in fields.get(key, {}).items()}
                for key in ("cameras", "refined_cameras")
            )
            capture = path.parent.resolve() / fields["capture"]
            return Run(
                capture,
                dict(fields["settings"]),
                cameras,
                list(fields["held_out"]),
                refined,
                dict(fields.get("gains", {})),
                list(fields.get("features", [])),
                fields.get("strategy"),
                Georeference.from_json(fields["georeference"]) if "georeference" in fields else None,
            )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Remove it to use {SCENE_FILE} on its own."
        ) from error
    raise InputError(f"{path} has format version {version}, from a newer Mottle. Upgrade Mottle to open it.")
