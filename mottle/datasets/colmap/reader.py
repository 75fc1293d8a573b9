"""Finds the COLMAP model of a folder and the photos that belong to it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.colmap import binary, text
from mottle.datasets.colmap.records import CameraRecord, ImageRecord
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    child,
    find_photos,
    fullest_folder,
    images_under,
    photos_under,
    portable,
    view_name,
)
from mottle.datasets.notes import counted, listed
from mottle.datasets.points import MAX_COORDINATE, Points, gather, no_points, points_beside
from mottle.datasets.text_files import read_text
from mottle.errors import InputError
from mottle.formats.ply.vertices import point_cloud_blocks

# Among models with equally many images the first wins, so undistorted ones lead.
MODEL_FOLDERS = (
    *("dense/*/sparse", "dense/sparse", "dense/sparse/*"),
    *("sparse/*", "sparse", "colmap/sparse/*", "colmap/sparse", "."),
)
PHOTOS_POINTER = "photos_folder.txt"  # holds the path of photos that lie elsewhere


@dataclass(frozen=True)
class Model:
    folder: Path
    suffix: str  # ".bin" or ".txt"

    def file(self, stem: str) -> Path:
        return child(self.folder, stem + self.suffix)

    @cached_property
    def cameras(self) -> dict[int, CameraRecord]:
        return (binary if self.suffix == ".bin" else text).read_cameras(self.file("cameras"))

    @cached_property
    def images(self) -> list[ImageRecord]:
        return (binary if self.suffix == ".bin" else text).read_images(self.file("images"))


def model_folders(root: Path) -> list[Path]:
    """The folders where a model could be."""
    found = []
    for pattern in MODEL_FOLDERS:
        folders = [root]
        for part in pattern.split("/"):
            inner = (sorted(folder.iterdir()) if part == "*" else [child(folder, part)] for folder in folders)
            folders = [entry for entries in inner for entry in entries if entry.is_dir()]
        found += folders
    return found


def find_models(root: Path) -> list[Model]:
    models = []
    for folder in model_folders(root):
        forms = [Model(folder, suffix) for suffix in (".bin", ".txt")]
        models += [
            form for form in forms if form.file("cameras").is_file() and form.file("images").is_file()
        ][:1]
    return models


def read_colmap(root: Path, models: list[Model], moved: Path | None = None) -> Capture:
    """The capture of the largest of `models`. Its photos may have `moved` to another folder."""
    notes: list[str] = []
    model = _largest(root, models, notes)
    source, cameras_file = model.file("images"), model.file("cameras")
    if not model.images:
        raise InputError(f"{source} holds no images: no camera was solved. Solve the cameras again.")
    if model.suffix == ".txt" and (announced := text.announced_images(source)) > len(model.images):
        notes.append(
            f"{source} announces {announced:,} images but holds {len(model.images):,}. Is it cut short?"
        )
    calibrations = {}
    for image in model.images:
        if image.camera_id not in model.cameras:
            raise InputError(
                f"{source} gives {image.name} camera {image.camera_id}, which {model.file('cameras').name} "
                "lacks. Use files of one model, or export it again."
            )
        if image.camera_id not in calibrations:
            where = f"Camera {image.camera_id} of {cameras_file}"
            calibrations[image.camera_id] = model.cameras[image.camera_id].calibration(where)

    names = [portable(image.name) for image in model.images]
    folder = moved or _photo_folder(root, model, names)
    if folder != root / "images":
        notes.append(f"The photos are read from {folder}.")
    photos = find_photos(names, folder, source, notes)
    shots = [
        PosedPhoto(view_name(name), photos[name], _pose(image, source), calibrations[image.camera_id])
        for name, image in zip(names, model.images, strict=True)
        if name in photos
    ]
    # Telling photos from renders takes a look into each file, so the files are merely counted first.
    has_more = folder != root and len(shots) < 0.9 * sum(1 for _ in images_under(folder))
    if has_more and len(shots) < 0.9 * (present := sum(1 for _ in photos_under(folder))):
        notes.append(f"The model has cameras for only {len(shots):,} of the {present:,} photos in {folder}.")
    views = views_from_photos(shots, model.folder, notes)
    points = read_points(model, notes)
    for place in dict.fromkeys([model.folder, _workspace(model), root]):
        points = points if len(points[0]) else points_beside(place, views, notes)
    layout = f"COLMAP ({'binary' if model.suffix == '.bin' else 'text'})"
    return Capture(root, layout, views, *points, notes=notes)


def _largest(root: Path, models: list[Model], notes: list[str]) -> Model:
    # An undistorted model whose photos were deleted must not hide the one that it was made from.
    usable = [
        m for m in models if not _is_dense(root, m) or child(_workspace(m), "images").is_dir()
    ] or models
    damaged = {}
    for model in usable:
        try:
            _ = model.cameras, model.images
        except InputError as error:
            damaged[model] = error
    usable = [model for model in usable if model not in damaged]
    if not usable:
        raise next(iter(damaged.values()))
    best = max(usable, key=lambda model: len(model.images))
    for model, cause in damaged.items():
        # Going on with a fragment, when the main model is the damaged one, would waste a whole run.
        if model.file("images").stat().st_size > 2 * best.file("images").stat().st_size:
            raise InputError(f"{cause} Or give the much smaller model {best.folder}.") from cause
        notes.append(f"Skipped a damaged model. {cause}")

    def described(model: Model) -> str:
        return f"{model.folder.relative_to(root).as_posix()} ({counted(len(model.images), 'image')})"

    if others := [described(model) for model in usable if model is not best]:
        notes.append(
            f"Using the model {described(best)}, not {listed(others)}; give a model's folder to choose it."
        )
    return best


def _is_dense(root: Path, model: Model) -> bool:
    return model.folder.is_relative_to(child(root, "dense"))


def _workspace(model: Model) -> Path:
    """The folder that holds the model's `sparse` folder, or else the model."""
    for folder in (model.folder, model.folder.parent, (absolute := model.folder.resolve()), absolute.parent):
        if folder.name.lower() == "sparse":
            return folder.parent
    return model.folder


def _photo_folder(root: Path, model: Model, names: list[str]) -> Path:
    """The first of the likely folders that hold most of the photos."""
    workspace = _workspace(model)
    for pointer in (workspace / PHOTOS_POINTER, root / PHOTOS_POINTER):
        if pointer.is_file():
            return _pointed_folder(pointer)
    bases = [workspace, workspace.parent] if workspace.name.lower() == "colmap" else [workspace]
    if not _is_dense(root, model):  # a dense model describes its own undistorted photos, not the originals
        bases.append(root)
    return fullest_folder(names, [child(base, name) for name in PHOTO_FOLDERS for base in bases])


def _pointed_folder(pointer: Path) -> Path:
    line = read_text(pointer).strip("\n").strip('"')
    if not line or not os.path.isdir(folder := pointer.parent / line):  # noqa: PTH112 (no error if too long)
        raise InputError(
            f"{pointer} says that the photos are in {line[:999]}, but there is no such folder. "
            "If they were moved, write their new path into that file."
        )
    return folder


def _pose(image: ImageRecord, source: Path) -> np.ndarray:
    pose = image.camera_from_world()
    if not (np.abs(pose) < MAX_COORDINATE).all() or abs(np.linalg.det(pose[:3, :3]) - 1) > 1e-6:
        raise InputError(
            f"{source} gives {image.name} the pose {image.pose}, which is no rigid motion. "
            "Remove that image from the model or solve the cameras again."
        )
    return pose


def read_points(model: Model, notes: list[str]) -> Points:
    readers = {".bin": binary.point_blocks, ".txt": text.point_blocks, ".ply": point_cloud_blocks}
    for suffix in dict.fromkeys([model.suffix, *readers]):
        path = child(model.folder, f"points3D{suffix}")
        # An empty file often stands in for points that lie beside it in another form.
        if path.is_file() and path.stat().st_size:
            points = gather(readers[suffix](path), path, notes)
            if len(points[0]):
                return points
    return no_points()
