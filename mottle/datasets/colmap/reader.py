"""Finds the COLMAP model of a folder and the photos that belong to it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import Points, Shot, finite_points, no_points, views_from_shots
from mottle.datasets.capture import Capture
from mottle.datasets.colmap import binary, text
from mottle.datasets.colmap.records import CameraRecord, ImageRecord
from mottle.datasets.finding import find_photos, match_photos, portable, view_name
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError
from mottle.scene.ply import read_point_cloud

# Among models with equally many images the first wins, so undistorted ones lead.
MODEL_FOLDERS = (
    *("dense/*/sparse", "dense/sparse", "dense/sparse/*"),
    *("sparse/*", "sparse", "colmap/sparse/*", "colmap/sparse", "."),
)
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8", ".")
PHOTOS_POINTER = "photos_folder.txt"  # holds the path of photos that lie elsewhere


@dataclass(frozen=True)
class Model:
    folder: Path
    suffix: str  # ".bin" or ".txt"

    def file(self, stem: str) -> Path:
        return self.folder / (stem + self.suffix)

    @cached_property
    def cameras(self) -> dict[int, CameraRecord]:
        return (binary if self.suffix == ".bin" else text).read_cameras(self.file("cameras"))

    @cached_property
    def images(self) -> list[ImageRecord]:
        return (binary if self.suffix == ".bin" else text).read_images(self.file("images"))


def model_folders(root: Path) -> list[Path]:
    """The folders where a model could be."""
    found = (sorted(root.glob(pattern)) if "*" in pattern else [root / pattern] for pattern in MODEL_FOLDERS)
    return [folder for folders in found for folder in folders if folder.is_dir()]


def find_models(root: Path) -> list[Model]:
    models = []
    for folder in model_folders(root):
        forms = [Model(folder, suffix) for suffix in (".bin", ".txt")]
        models += [
            form for form in forms if form.file("cameras").is_file() and form.file("images").is_file()
        ][:1]
    return models


def read_colmap(root: Path, models: list[Model]) -> Capture:
    """The capture of the largest of `models`."""
    notes: list[str] = []
    model = _largest(root, models, notes)
    source = model.file("images")
    if not model.images:
        raise InputError(f"{source} holds no images: no camera was solved. Solve the cameras again.")
    calibrations = {}
    for image in model.images:
        if image.camera_id not in model.cameras:
            raise InputError(
                f"{source} gives {image.name} camera {image.camera_id}, which {model.file('cameras').name} "
                "lacks. Use files of one model, or export it again."
            )
        where = f"Camera {image.camera_id} of {model.file('cameras')}"
        calibrations[image.camera_id] = model.cameras[image.camera_id].calibration(where)

    names = [portable(image.name) for image in model.images]
    folder = _photo_folder(root, model, names)
    if folder != root / "images":
        notes.append(f"The photos are read from {folder}.")
    photos = find_photos(names, folder, source, notes)
    shots = [
        Shot(view_name(name), photos[name], _pose(image, source), calibrations[image.camera_id])
        for name, image in zip(names, model.images, strict=True)
        if name in photos
    ]
    views = views_from_shots(shots, model.folder, notes)
    layout = f"COLMAP ({'binary' if model.suffix == '.bin' else 'text'})"
    return Capture(root, layout, views, *_points(model, notes), notes=notes)


def _largest(root: Path, models: list[Model], notes: list[str]) -> Model:
    # An undistorted model whose photos were deleted must not hide the one that it was made from.
    usable = [m for m in models if not _is_dense(root, m) or (_workspace(m) / "images").is_dir()] or models
    best = max(usable, key=lambda model: len(model.images))

    def described(model: Model) -> str:
        return f"{model.folder.relative_to(root).as_posix()} ({counted(len(model.images), 'image')})"

    if others := [described(model) for model in usable if model is not best]:
        notes.append(
            f"Using the model {described(best)}, not {listed(others)}; give a model's folder to choose it."
        )
    return best


def _is_dense(root: Path, model: Model) -> bool:
    return model.folder.is_relative_to(root / "dense")


def _workspace(model: Model) -> Path:
    """The folder that holds the model's `sparse` folder, or else the model."""
    for folder in (model.folder, model.folder.parent, (absolute := model.folder.resolve()), absolute.parent):
        if folder.name == "sparse":
            return folder.parent
    return model.folder


def _photo_folder(root: Path, model: Model, names: list[str]) -> Path:
    """The first of the likely folders that hold most of the photos."""
    workspace = _workspace(model)
    for pointer in (workspace / PHOTOS_POINTER, root / PHOTOS_POINTER):
        if pointer.is_file():
            return _pointed_folder(pointer)
    bases = [workspace, workspace.parent] if workspace.name == "colmap" else [workspace]
    if not _is_dense(root, model):  # a dense model describes its own undistorted photos, not the originals
        bases.append(root)
    counts = {}
    for folder in dict.fromkeys(base / name for name in PHOTO_FOLDERS for base in bases):
        counts[folder] = len(match_photos(names, folder)) if folder.is_dir() else 0
        if counts[folder] == len(set(names)):
            break
    return max(counts, key=counts.__getitem__)


def _pointed_folder(pointer: Path) -> Path:
    line = pointer.read_text(encoding="utf-8-sig", errors="surrogateescape").strip("\r\n")
    if not line or not os.path.isdir(folder := pointer.parent / line):  # noqa: PTH112 (no error if too long)
        raise InputError(
            f"{pointer} says that the photos are in {line!r}, but there is no such folder. "
            "If they were moved, write their new path into that file."
        )
    return folder


def _pose(image: ImageRecord, source: Path) -> np.ndarray:
    pose = image.camera_from_world()
    if not np.isfinite(pose).all():
        raise InputError(
            f"{source} gives {image.name} the pose {image.pose}, which is no rigid motion. "
            "Remove that image from the model or solve the cameras again."
        )
    return pose


def _points(model: Model, notes: list[str]) -> Points:
    readers = {".bin": binary.read_points, ".txt": text.read_points, ".ply": read_point_cloud}
    for suffix in dict.fromkeys([model.suffix, *readers]):
        path = model.folder / f"points3D{suffix}"
        # An empty file often stands in for points that lie beside it in another form.
        if path.is_file() and path.stat().st_size and len((points := readers[suffix](path))[0]):
            return finite_points(points, path, notes)
    return no_points()
