"""Reads cameras.txt, images.txt and points3D.txt. Fields are parted by spaces or commas."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import Points
from mottle.datasets.colmap.records import CAMERA_MODELS, CameraRecord, ImageRecord
from mottle.errors import InputError

_SEPARATOR = re.compile(r"[\s,]+")


def read_cameras(path: Path) -> dict[int, CameraRecord]:
    cameras = {}
    for number, line in _lines(path):
        try:
            camera_id, model, width, height, *parameters = _fields(line)
            camera = CameraRecord(model, int(width), int(height), tuple(map(float, parameters)))
            cameras[int(camera_id)] = camera
        except ValueError:
            raise _malformed(path, number, line, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS...") from None
        if model not in CAMERA_MODELS:
            raise InputError(
                f"Line {number} of {path} has the unknown camera model {model}. If a newer COLMAP wrote it, "
                "run `colmap image_undistorter`; otherwise export the model again."
            )
        if len(parameters) != len(names := CAMERA_MODELS[model]):
            raise InputError(
                f"Line {number} of {path} gives {len(parameters)} parameters, but {model} takes "
                f"{len(names)} ({' '.join(names)}). Correct the line or export the model again."
            )
    return cameras


def read_images(path: Path) -> list[ImageRecord]:
    """Each image has a second line, of keypoints, which exporters also leave empty or leave out."""
    records, after_image = [], False
    for number, line in _lines(path):
        if after_image and _holds_keypoints(line):
            after_image = False
            continue
        try:
            image_id, *pose, camera_id, name = _SEPARATOR.split(line, maxsplit=9)
            if len(pose) != 7 or not image_id.isdigit():
                raise ValueError
            records.append(ImageRecord(name, int(camera_id), tuple(map(float, pose))))
        except ValueError:
            expected = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
            if after_image:
                expected = f"triples of X Y POINT3D_ID, or {expected}"
            raise _malformed(path, number, line, expected) from None
        after_image = True
    return records


def _holds_keypoints(line: str) -> bool:
    fields = _fields(line)
    return len(fields) % 3 == 0 and re.fullmatch(r"[-+.\deE]+", "".join(fields[-3:])) is not None


def read_points(path: Path) -> Points:
    positions, colors = array("d"), array("B")
    for number, line in _lines(path):
        try:
            _, x, y, z, red, green, blue, *_ = line.replace(",", " ").split(maxsplit=7)
            positions.extend((float(x), float(y), float(z)))
            colors.extend((int(red), int(green), int(blue)))
        except (ValueError, OverflowError):
            raise _malformed(path, number, line, "POINT3D_ID X Y Z R G B (0 to 255) ...") from None
    return np.array(positions, np.float64).reshape(-1, 3), np.array(colors, np.uint8).reshape(-1, 3)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold data, with their numbers."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), start=1):
            if line and not line.startswith("#"):
                yield number, line


def _fields(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _malformed(path: Path, number: int, line: str, expected: str) -> InputError:
    shown = line if len(line) <= 60 else line[:57] + "..."
    return InputError(
        f"Line {number} of {path} should read {expected}, but is {shown!r}. "
        "Correct the line or export the model again."
    )
