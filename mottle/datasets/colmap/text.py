"""Reads cameras.txt, images.txt and points3D.txt. Fields are parted by spaces or commas."""

import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from mottle.datasets.colmap.records import CAMERA_MODELS, CameraRecord, ImageRecord
from mottle.datasets.finding import refuse_too_many
from mottle.datasets.points import Points
from mottle.datasets.text_files import beginning, open_text, shown, unescaped
from mottle.errors import InputError

BLOCK = 1 << 22  # characters that are read at once
MAX_LINE = 1 << 26  # a million keypoints take less

_SEPARATOR = re.compile(r"[\s,]+")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_REMEDY = "Correct the line or export the model again."


def read_cameras(path: Path) -> dict[int, CameraRecord]:
    cameras = {}
    for number, line in _lines(path):
        try:
            camera_id, model, width, height, *parameters = _fields(line.partition("#")[0])
            model = model.upper()
            camera = CameraRecord(model, _whole(width), _whole(height), tuple(map(float, parameters)))
            cameras[_whole(camera_id)] = camera
        except ValueError:
            raise _malformed(path, number, line, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS...") from None
        if model not in CAMERA_MODELS:
            raise InputError(
                f"Line {number} of {path} has the unknown camera model {model[:40]}. If a newer COLMAP wrote "
                "it, run `colmap image_undistorter`; otherwise export the model again."
            )
        if len(parameters) != len(names := CAMERA_MODELS[model]):
            raise InputError(
                f"Line {number} of {path} gives {len(parameters)} parameters, but {model} takes "
                f"{len(names)} ({' '.join(names)}). {_REMEDY}"
            )
        refuse_too_many(len(cameras), path)
    return cameras


def read_images(path: Path) -> list[ImageRecord]:
    """Each image has a second line, of keypoints, which exporters also leave empty or leave out."""
    records, after_image = [], False
    for number, line in _lines(path):
        if after_image and _holds_keypoints(line):
            after_image = False
            continue
        try:
            image_id, *pose, camera_id, name = (
                each.strip('"') for each in _SEPARATOR.split(line, maxsplit=9)
            )
            if len(pose) != 7 or not image_id.isdigit():
                raise ValueError
            records.append(ImageRecord(name, _whole(camera_id), tuple(map(float, pose))))
        except ValueError:
            expected = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
            if after_image:
                expected = f"triples of X Y POINT3D_ID, or {expected}"
            raise _malformed(path, number, line, expected) from None
        refuse_too_many(len(records), path)
        after_image = True
    return records


def announced_images(path: Path) -> int:
    """How many images the comment at the top of the file speaks of; 0 if there is none."""
    match = re.search(r"^# Number of images: (\d{1,9})", beginning(path), re.MULTILINE)
    return int(match[1]) if match else 0


def _holds_keypoints(line: str) -> bool:
    fields = _fields(line)
    return len(fields) % 3 == 0 and re.fullmatch(r"[-+.\deE]+", "".join(fields[-3:])) is not None


def point_blocks(path: Path) -> Iterator[Points]:
    for first, lines in _blocks(path):
        try:
            with warnings.catch_warnings(action="ignore"):  # about a block of comments
                table = np.loadtxt(lines, usecols=range(1, 7), ndmin=2)
            if not ((table[:, 3:] >= 0) & (table[:, 3:] <= 255)).all():
                raise ValueError
        except ValueError:  # line by line is slower, but takes commas and quotes, and can name a fault
            rows = [_point(path, number, line) for number, line in _with_data(path, first, lines)]
            table = np.array(rows).reshape(-1, 6)
        yield table[:, :3], table[:, 3:].round().astype(np.uint8)


def _point(path: Path, number: int, line: str) -> list[float]:
    try:
        values = [float(field) for field in _fields(line)[1:7]]
        if len(values) == 6 and all(0 <= value <= 255 for value in values[3:]):
            return values
    except ValueError:
        pass
    raise _malformed(path, number, line, "POINT3D_ID X Y Z R G B (0 to 255) ...")


def _blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Runs of whole lines, each with the number of its first."""
    number = 1
    with open_text(path) as file:
        while block := file.read(BLOCK):
            lines = (block + (rest := file.readline(MAX_LINE))).split("\n")
            if len(rest) == MAX_LINE:
                raise InputError(f"Line {number + len(lines) - 1} of {path} has no end. Export it again.")
            yield number, lines
            number += len(lines) - 1


def _lines(path: Path) -> Iterable[tuple[int, str]]:
    return (each for first, lines in _blocks(path) for each in _with_data(path, first, lines))


def _with_data(path: Path, first: int, lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    for number, line in enumerate(map(str.strip, lines), start=first):
        if line and not line.startswith("#"):
            line = unescaped(line)
            words = line.split(maxsplit=8)[:8] if "," in line else []
            if len(words) > 4 and any(map(_DECIMAL_COMMA.fullmatch, words)):
                raise InputError(
                    f"Line {number} of {path} has decimal commas: {shown(line)}. Write 0.5 for 0,5."
                )
            yield number, line


def _fields(line: str) -> list[str]:
    return line.replace(",", " ").replace('"', " ").split()


def _whole(text: str) -> int:
    if not (value := float(text)).is_integer():
        raise ValueError
    return int(value)


def _malformed(path: Path, number: int, line: str, expected: str) -> InputError:
    return InputError(f"Line {number} of {path} should read {expected}, but is {shown(line)}. {_REMEDY}")
