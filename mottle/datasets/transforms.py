"""Reads transforms.json in the dialects of NeRF's Blender scenes, instant-ngp and nerfstudio."""

import json
import math
import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.assembly import Points, Shot, finite_points, no_points, views_from_shots
from mottle.datasets.capture import Capture
from mottle.datasets.colmap.records import OPENCV_MODELS
from mottle.datasets.finding import PhotoFile, find_photos, portable, view_name
from mottle.datasets.images import PHOTO_SUFFIXES
from mottle.datasets.lens import Calibration, Distortion
from mottle.datasets.notes import counted
from mottle.errors import InputError
from mottle.scene.ply import read_point_cloud

MAIN_FILES = ("transforms_train.json", "transforms.json")  # the first that exists is read
MAX_SKEW = 0.01  # how far a pose may be from a scaled rotation; enough for three printed decimals
_OTHER_PROJECTIONS = ("is_fisheye", "latlong", "equirectangular", "orthographic", "ftheta_p0")
_FOCAL_KEYS = ("x_fov", "fl_x", "camera_angle_x", "y_fov", "fl_y", "camera_angle_y")


@dataclass(frozen=True)
class _Frame:
    name: str
    fields: dict[str, Any]  # its own, over those at the top of its file
    source: Path

    def error(self, cause: str, remedy: str = "Correct it or export the cameras again.") -> InputError:
        return InputError(f"In {self.source}, the frame {self.name} {cause}. {remedy}")

    def number(self, key: str, default: float = 0.0) -> float:
        value = self.fields.get(key, default)
        try:
            if math.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"has {key} = {value!r}, which is not a finite number")


def read_transforms(main: Path) -> Capture:
    """The capture whose training frames, or all of whose frames, are in the file `main`."""
    notes: list[str] = []
    document = _read_document(main)
    train, test = _split(main, document, notes)
    if shared := {frame.name for frame in train} & {frame.name for frame in test}:
        notes.append(f"Not holding out {counted(len(shared), 'photo')} also listed for training.")
        test = [frame for frame in test if frame.name not in shared]

    train_shots, test_shots = _shots(train, notes), _shots(test, notes, optional=True)
    views = views_from_shots(train_shots + test_shots, main, notes)
    if any("time" in frame.fields for frame in train):
        notes.append("The frames have times, which are ignored: whatever moves will be blurred.")
    if any("mask_path" in frame.fields for frame in train):
        notes.append("The frames have masks, which are ignored.")
    layout = "Blender" if main.name == MAIN_FILES[0] else "transforms.json"
    test_names = frozenset(shot.name for shot in test_shots)
    return Capture(main.parent, layout, views, *_points(main, document, notes), test_names, notes)


def _read_document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Copy or export it again.") from error
    if not isinstance(document, dict) or not isinstance(document.get("frames"), list):
        raise InputError(f'{path} has no list of "frames", so it holds no cameras. Export it again.')
    return document


def _frames(path: Path, document: dict[str, Any]) -> list[_Frame]:
    frames = []
    for index, own in enumerate(document["frames"]):
        if not isinstance(own, dict) or not isinstance(own.get("file_path"), str):
            raise InputError(f'Frame {index} of {path} has no "file_path". Name its photo or remove it.')
        own = _without_nulls(own)
        shared = _without_nulls(document)
        if own.keys() & _FOCAL_KEYS:  # a frame's focal length wins in whichever way it is written
            shared = {key: value for key, value in shared.items() if key not in _FOCAL_KEYS}
        frames.append(_Frame(_photo_name(own["file_path"]), shared | own, path))
    return frames


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _photo_name(file_path: str) -> str:
    name = portable(file_path)
    return name if posixpath.splitext(name)[1].lower() in PHOTO_SUFFIXES else name + ".png"


def _split(main: Path, document: dict[str, Any], notes: list[str]) -> tuple[list[_Frame], list[_Frame]]:
    """Training and held-out frames. The test frames are held out, or failing those the validation frames."""
    frames, parts = _frames(main, document), {}
    for part in ("train", "test", "val"):
        path, names = main.with_name(f"transforms_{part}.json"), document.get(f"{part}_filenames")
        if part != "train" and path.is_file():
            parts[part] = _frames(path, _read_document(path))
        elif names is not None:
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise InputError(
                    f'"{part}_filenames" in {main} is not a list of paths. Correct or remove it.'
                )
            wanted = set(map(_photo_name, names))
            parts[part] = [frame for frame in frames if frame.name in wanted]
    test, val = parts.get("test", []), parts.get("val", [])
    # Beside transforms_train.json the other files add frames; in transforms.json they pick some out.
    reserved = set() if main.name == MAIN_FILES[0] else {frame.name for frame in test + val}
    train = parts.get("train", [frame for frame in frames if frame.name not in reserved])
    if not train:
        raise InputError(f"{main} has no frames to train on. Add some or export the cameras again.")
    if test and (unused := {frame.name for frame in val} - {frame.name for frame in train + test}):
        notes.append(f"Left out {counted(len(unused), 'validation view')}; the test views are held out.")
    return train, test or val


def _shots(frames: list[_Frame], notes: list[str], *, optional: bool = False) -> list[Shot]:
    if not frames:
        return []
    source = frames[0].source
    for frame in frames:
        _check_projection(frame)
    photos = find_photos([frame.name for frame in frames], source.parent, source, notes, optional=optional)
    return [
        Shot(view_name(frame.name), photos[frame.name], _pose(frame), _calibration(frame, photos[frame.name]))
        for frame in frames
        if frame.name in photos
    ]


def _pose(frame: _Frame) -> np.ndarray:
    """Camera from world with OpenCV axes. The file has world from camera, with y up and z backward."""
    try:
        matrix = np.array(frame.fields.get("transform_matrix"), dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0)
    if matrix.shape not in ((4, 4), (3, 4)) or not np.isfinite(matrix).all():
        raise frame.error("has no transform_matrix of 4x4 or 3x4 finite numbers")
    if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-6:
        raise frame.error("has a transform_matrix whose last row is not 0 0 0 1", "It may be transposed.")
    # A scaled camera object sees the same picture, so keep the rotation nearest to its axes.
    left, scales, right = np.linalg.svd(matrix[:3, :3] * [1, -1, -1])
    rotation = left @ right
    if not scales[2] > (1 - MAX_SKEW) * scales[0] or np.linalg.det(rotation) < 0:
        raise frame.error(
            "has a transform_matrix that is mirrored, sheared or unevenly scaled",
            "Export the cameras with a rotation and a translation only.",
        )
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.T, -rotation.T @ matrix[:3, 3]
    return pose


def _check_projection(frame: _Frame) -> None:
    model = frame.fields.get("camera_model", "OPENCV")
    others = [key for key in _OTHER_PROJECTIONS if frame.fields.get(key)]
    if others or model not in OPENCV_MODELS:
        raise frame.error(
            f"has a camera that Mottle cannot undistort ({others[0] if others else model})",
            "Make pinhole photos from its COLMAP model with `colmap image_undistorter`, and use those.",
        )


def _calibration(frame: _Frame, photo: PhotoFile) -> Calibration:
    width, height = round(frame.number("w", photo.width)), round(frame.number("h", photo.height))
    fx, fy = _focal_length(frame, "x", width), _focal_length(frame, "y", height)
    fx, fy = fy if fx is None else fx, fx if fy is None else fy
    if fx is None or fy is None:
        raise frame.error("has no focal length", "Give fl_x in pixels or camera_angle_x in radians.")
    cx, cy = frame.number("cx", width / 2), frame.number("cy", height / 2)
    where = f"In {frame.source}, the frame {frame.name}"
    return Calibration(fx, fy, cx, cy, width, height, _distortion(frame)).checked(where)


def _focal_length(frame: _Frame, axis: str, size: int) -> float | None:
    if f"{axis}_fov" in frame.fields:
        angle = math.radians(frame.number(key := f"{axis}_fov"))
    elif f"fl_{axis}" in frame.fields:
        return frame.number(f"fl_{axis}")
    elif f"camera_angle_{axis}" in frame.fields:
        angle = frame.number(key := f"camera_angle_{axis}")
    else:
        return None
    if not 1e-9 < angle < math.pi:
        raise frame.error(
            f"has {key} = {frame.fields[key]}, which is no field of view",
            f"Give camera_angle_{axis} in radians, between 0 and pi.",
        )
    return size / 2 / math.tan(angle / 2)


def _distortion(frame: _Frame) -> Distortion:
    if "distortion_params" in frame.fields:
        values, keys = frame.fields["distortion_params"], ("k1", "k2", "k3", "k4", "p1", "p2")
        if not isinstance(values, list) or len(values) != len(keys):
            raise frame.error(f"has distortion_params that are not the six numbers {' '.join(keys)}")
        frame = _Frame(frame.name, frame.fields | dict(zip(keys, values, strict=True)), frame.source)
    distortion = Distortion(*map(frame.number, Distortion._fields))
    if any(distortion[5:]) and frame.fields.get("camera_model") != "FULL_OPENCV":
        raise frame.error(
            "has distortion coefficients beyond k3, whose meaning differs between tools",
            'If they are OpenCV\'s, add "camera_model": "FULL_OPENCV"; otherwise undistort the photos first.',
        )
    return distortion


def _points(main: Path, document: dict[str, Any], notes: list[str]) -> Points:
    name = document.get("ply_file_path")
    if not name:
        return no_points()
    path = main.parent / portable(str(name))
    if not path.is_file():
        notes.append(f"{main.name} names the points {name}, which are missing; going on without points.")
        return no_points()
    return finite_points(read_point_cloud(path), path, notes)
