"""Reads LLFF's poses_bounds.npy: a row for each photo, in the order of their names."""

import re
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import (
    MissingPhotosError,
    PhotoHeader,
    find_photos,
    photos_under,
    refuse_too_many,
)
from mottle.datasets.lens import MAX_PARAMETER, Calibration
from mottle.datasets.notes import counted
from mottle.datasets.numpy_files import map_array
from mottle.datasets.points import points_beside
from mottle.errors import InputError

POSES_FILE = "poses_bounds.npy"


def read_llff(path: Path) -> Capture:
    notes: list[str] = []
    rows = read_rows(path)
    folder, names = _photo_names(path, len(rows))
    notes.append(
        f"The rows of {path.name} are paired with the photos in {folder}, in the order of their names."
    )
    photos = find_photos(names, folder, path, notes)
    shots = [
        shot_of(row, name, photos[name], path)
        for name, row in zip(names, rows, strict=True)
        if name in photos
    ]
    views = views_from_photos(shots, path, notes)
    depths, points = depth_range(rows, path, notes), points_beside(path.parent, views, notes)
    return Capture(path.parent, "LLFF", views, *points, notes=notes, depth_range=depths)


def shot_of(row: np.ndarray, name: str, photo: PhotoHeader, path: Path) -> PosedPhoto:
    down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
    where = f"In {path}, the row of {name}"
    pose = pose_from_axes(np.c_[right, down, -back], position, f"{where} has a pose")
    calibration = Calibration(focal, focal, width / 2, height / 2, round(width), round(height))
    return PosedPhoto(name, photo, pose, calibration.checked(where))


def depth_range(rows: np.ndarray, path: Path, notes: list[str]) -> tuple[float, float] | None:
    near, far = float(rows[:, 15].min()), float(rows[:, 16].max())
    if 0 < near < far:
        return near, far
    notes.append(f"The depths in {path.name}, from {near:g} to {far:g}, are no range and are ignored.")
    return None


def read_rows(path: Path) -> np.ndarray:
    """[N, 17]: a 3x5 matrix (three axes, the position, and height, width and focal length), near and far."""
    table = map_array(path)
    if table.ndim != 2 or table.shape[1] != 17 or not len(table) or table.dtype.kind not in "fiu":
        raise InputError(
            f"{path} holds {table.dtype} of shape {list(table.shape)}, but LLFF has 17 numbers for each "
            "photo. Write it again with LLFF's imgs2poses.py."
        )
    refuse_too_many(len(table), path)
    with np.errstate(all="ignore"):
        rows = np.array(table, np.float64)
    if len(bad := np.flatnonzero(~(np.abs(rows) < MAX_PARAMETER).all(axis=1))):
        raise InputError(
            f"Row {bad[0] + 1} of {path} has a number that is not finite. Solve the cameras again."
        )
    return rows


def _photo_names(path: Path, count: int) -> tuple[Path, list[str]]:
    """The folder of the largest photos that has one for each row."""
    matches = (re.fullmatch(r"images(?:_(\d+)(x\d+)?)?", each.name.lower()) for each in path.parent.iterdir())
    shrink = {
        entry: int(match[1] or 1)
        for entry, match in zip(path.parent.iterdir(), matches, strict=True)
        if match and entry.is_dir()
    }
    found = []
    for folder in sorted(shrink, key=lambda entry: (shrink[entry], entry)) or [path.parent]:
        names = sorted(photo.relative_to(folder).as_posix() for photo in photos_under(folder))
        if len(names) == count:
            return folder, names
        found.append(f"{folder} has {len(names):,}")
    raise MissingPhotosError(
        f"{path} has cameras for {counted(count, 'photo')}, but {' and '.join(found)}. Its rows carry no "
        "names, so put exactly the photos that were solved into `images`."
    )
