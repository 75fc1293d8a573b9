"""TensoIR's layout: a folder train_N or test_N for each view, with metadata.json and a picture for each light."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import find_photos, refuse_too_many
from mottle.datasets.json_files import Entry, read_object
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError

CAMERA_FILE = "metadata.json"
_USUAL = ("rgba_sunset_000.png", "rgba.png")  # what its own training reads


def view_folders(path: Path, part: str) -> list[Path]:
    return sorted(
        file.parent for file in path.glob(f"{part}*/{CAMERA_FILE}") if any(file.parent.glob("rgba*.png"))
    )


def read_tensoir(path: Path) -> Capture:
    """The pictures of one light that every training view has. The test views that have it too are held out."""
    train, notes = view_folders(path, "train"), list[str]()
    refuse_too_many(len(train), path)
    if not (shared := set.intersection(*({file.name for file in each.glob("rgba*.png")} for each in train))):
        raise InputError(
            f"The views of {path} have no light in common. Give each a picture of the same name, rgba*.png."
        )
    light = next((name for name in _USUAL if name in shared), min(shared))
    if others := sorted(shared - {light}):
        notes.append(
            f"Reading each view's {light}, and not its {counted(len(others), 'other light')}: {listed(others)}."
        )
    test = [each for each in view_folders(path, "test") if (each / light).is_file()]
    folders = {f"{each.name}/{light}": each for each in (*train, *test)}
    shots = []
    for name, photo in find_photos([*folders], path, path, notes).items():
        file = folders[name] / CAMERA_FILE
        shots.append(
            PosedPhoto(name, photo, *_camera(Entry("", read_object(file), file), photo.width, photo.height))
        )
    held_out = frozenset(shot.name for shot in shots if folders[shot.name] in test)
    views = views_from_photos(shots, path, notes)
    return Capture(path, "TensoIR", views, np.empty((0, 3)), np.empty((0, 3), np.uint8), held_out, notes)


def _camera(entry: Entry, width: int, height: int) -> tuple[np.ndarray, Calibration]:
    """Its matrix is world from camera, in Blender's axes, as 16 numbers in one string."""
    key = "cam_transform_mat"
    if isinstance(text := entry.fields.get(key), str):
        entry = replace(entry, fields={**entry.fields, key: text.split(",")})
    matrix, angle = entry.transform(key), entry.number("cam_angle_x")
    if not 1e-9 < angle < math.pi:
        raise entry.error("has no cam_angle_x between 0 and pi")
    width, height = round(entry.number("imw", width)), round(entry.number("imh", height))
    focal = width / 2 / math.tan(angle / 2)
    pose = pose_from_axes(matrix[:, :3] * [1, -1, -1], matrix[:, 3], f"{entry.where} has a {key}")
    return pose, Calibration(focal, focal, width / 2, height / 2, width, height).checked(entry.where)
