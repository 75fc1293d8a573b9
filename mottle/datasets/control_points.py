"""Reads ground control points from OpenDroneMap's gcp_list.txt.

The first line names the coordinate system. Each further one marks a point in a photo: its x, y and height, the
pixel's column and row, the photo's name, and perhaps the point's own.
"""

import hashlib
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from mottle.datasets.colmap.reader import PHOTOS_POINTER
from mottle.datasets.finding import child, portable
from mottle.datasets.notes import counted, listed
from mottle.datasets.solved import is_solved, read_record
from mottle.datasets.text_files import read_text, shown
from mottle.errors import InputError
from mottle.scene.georeference import to_geodetic

CONTROL_FILE = "gcp_list.txt"
CHECK_PREFIX = "CHK-"  # of the name of a point that is scored and not fitted

_MAX_BYTES = 16 << 20
_UTM = re.compile(r"WGS84\s+UTM\s+0?([1-9]|[1-5]\d|60)([NS])", re.IGNORECASE)
_ROW = "x y height column row photo [name]"


class Mark(NamedTuple):
    photo: str
    x: float  # with pixel centres at +0.5; the file has them at whole numbers
    y: float


@dataclass(frozen=True, eq=False)
class ControlPoint:
    name: str
    geodetic: np.ndarray  # [3] longitude, latitude and height; the last may be NaN
    marks: list[Mark]

    @property
    def is_check(self) -> bool:
        return self.name.upper().startswith(CHECK_PREFIX)


def control_file(folder: Path) -> Path | None:
    """The file of a capture or of a folder of photos: among the photos, or beside their folder `images`."""
    places = [folder, child(folder, "images")]
    with suppress(OSError, ValueError):
        if (pointer := folder / PHOTOS_POINTER).is_file():
            places.append(folder / read_text(pointer).strip("\n").strip('"'))
        elif is_solved(folder) and (record := read_record(folder)):  # its pictures are copies
            places.append(Path(record.source))
    places += [place.parent for place in places if place.name.lower() == "images"]
    with suppress(OSError, ValueError):
        return next((file for place in places if (file := child(place, CONTROL_FILE)).is_file()), None)
    return None


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def read_control_points(file: Path, photos: Collection[str], notes: list[str]) -> list[ControlPoint]:
    """The points of `file`, with their marks in those `photos`. Lines with the same coordinates are one point."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(file, _MAX_BYTES).split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    if not lines:
        raise InputError(f"{file} is empty. Give a coordinate system, and then lines of: {_ROW}.")
    crs, known = named_system(lines[0][1]), _by_any_name(photos)
    points: dict[str, ControlPoint] = {}
    unknown: list[str] = []
    for number, line in lines[1:]:
        fields = line.split()
        try:
            x, y, height, column, row = map(float, fields[:5])
        except ValueError:
            x = y = height = column = row = math.nan
        if len(fields) < 6 or not math.isfinite(x + y + column + row) or math.isinf(height):
            raise InputError(f"Line {number} of {file} is {shown(line)}. Write it as: {_ROW}.")
        # A photo's name may have spaces in it.
        names = [portable(" ".join(fields[5:end])).lower() for end in range(6, len(fields) + 1)]
        last = next((index for index, name in enumerate(names) if name in known), 0)
        if (key := f"{x} {y} {height}") not in points:
            name = fields[6 + last] if len(fields) > 6 + last else f"line {number}"
            points[key] = ControlPoint(name, _geodetic(file, number, (x, y, height), crs), [])
        if (photo := known.get(names[last])) is None:
            unknown.append(fields[5])
        elif all(mark.photo != photo for mark in points[key].marks):
            points[key].marks.append(Mark(photo, column + 0.5, row + 0.5))
    if unknown:
        notes.append(
            f"Skipped {counted(len(unknown), 'mark')} of {file.name} in photos that have no camera: "
            f"{listed(sorted(set(unknown)))}."
        )
    return list(points.values())


def named_system(header: str) -> str:
    """The coordinate system in the first line of one of OpenDroneMap's files, as pyproj names it."""
    if utm := _UTM.fullmatch(header.strip()):
        return f"EPSG:{(32600 if utm[2].upper() == 'N' else 32700) + int(utm[1])}"
    return "EPSG:4326" if header.upper() == "WGS84" else header.strip("'\"")


def _geodetic(file: Path, line: int, position: tuple[float, float, float], crs: str) -> np.ndarray:
    try:
        geodetic = to_geodetic(np.array(position), crs)
    except InputError as error:
        raise InputError(f"In the first line of {file}, {error}") from None
    if not (abs(geodetic[0]) <= 360 and abs(geodetic[1]) <= 90) or abs(geodetic[2]) > 1e5:
        raise InputError(
            f"Line {line} of {file} is no place on the Earth in {shown(crs)}. Give the easting or longitude first."
        )
    return geodetic


def _by_any_name(photos: Collection[str]) -> dict[str, str]:
    """Each photo by its whole name, and by its last part where no other shares that, in lower case."""
    by_last: dict[str, list[str]] = {}
    for photo in photos:
        by_last.setdefault(PurePosixPath(photo).name.lower(), []).append(photo)
    unique = {name: same[0] for name, same in by_last.items() if len(same) == 1}
    return unique | {photo.lower(): photo for photo in photos}
