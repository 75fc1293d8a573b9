"""Reads the CSV file that RealityScan (RealityCapture) calls "Internal/External camera parameters"."""

import csv
import io
import math
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import PhotoFile, find_photos_near, portable, refuse_too_many, view_name
from mottle.datasets.lens import Calibration
from mottle.datasets.points import points_beside
from mottle.datasets.projections import Distortion
from mottle.datasets.text_files import first_line, read_text, shown
from mottle.errors import InputError

REQUIRED = ("name", "x", "y", "alt", "heading", "pitch", "roll", "f")
OPTIONAL = ("px", "py", "k1", "k2", "k3", "k4", "t1", "t2")
FILM_WIDTH = 36  # millimetres; focal lengths are given as for a photo with this longest side
_ALIASES = {"z": "alt", "yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py"}
_REMEDY = 'Export the registration again, as "Internal/External camera parameters".'

_Row = dict[str, float]


def is_realityscan(path: Path) -> bool:
    """Whether a CSV file is meant to hold these cameras. A flight log has no focal length."""
    columns = set(_header(first_line(path))[0])
    return {"name", "f"} <= columns and len(columns & set(REQUIRED)) > 4


def read_realityscan(path: Path) -> Capture:
    notes: list[str] = []
    rows = _read_rows(path)
    _refuse_degrees(path, [row for _, row in rows])
    photos = find_photos_near([name for name, _ in rows], path, notes)
    shots = [_shot(path, name, row, photos[name]) for name, row in rows if name in photos]
    if any(row["k1"] and not row["k2"] for _, row in rows):
        notes.append(
            f"{path.name} gives k1 alone, which is read as a Brown lens. If it was solved with the Division "
            "model, export undistorted photos with a COLMAP model instead."
        )
    views = views_from_photos(shots, path, notes)
    return Capture(
        path.parent, "RealityScan CSV", views, *points_beside(path.parent, views, notes), notes=notes
    )


def _header(line: str) -> tuple[list[str], str]:
    """The names of the columns, and what parts them."""
    delimiter = max(",;\t", key=line.count)
    names = [name.strip(' \t"#').lower() for name in line.split(delimiter)]
    return [_ALIASES.get(name, name) for name in names], delimiter


def _read_rows(path: Path) -> list[tuple[str, _Row]]:
    columns, delimiter = _header(first_line(path))
    if lacking := [name for name in REQUIRED if name not in columns]:
        raise InputError(f"The first line of {path} lacks the columns {', '.join(lacking)}. {_REMEDY}")
    reader = csv.reader(io.StringIO(read_text(path)), delimiter=delimiter, skipinitialspace=True)
    lines, rows = (fields for fields in reader if "".join(fields).strip()), []
    try:
        next(lines, None)
        for fields in lines:
            where = f"Line {reader.line_num} of {path}"
            if len(fields) < len(columns) or "".join(fields[len(columns) :]).strip():
                raise InputError(
                    f"{where} has {len(fields)} values, but the first line names {len(columns)}. {_REMEDY}"
                )
            values = dict(zip(columns, fields, strict=False))
            row = {key: _number(values.get(key, "0"), key, where) for key in REQUIRED[1:] + OPTIONAL}
            rows.append((portable(values["name"].strip()), row))
            refuse_too_many(len(rows), path)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {path} is no CSV: {error}. {_REMEDY}") from error
    if not rows:
        raise InputError(f"{path} holds no cameras. Align the photos first. {_REMEDY}")
    return rows


def _number(text: str, key: str, where: str) -> float:
    try:
        if math.isfinite(number := float(text.replace(",", "."))):  # as spreadsheets in Europe save it
            return number
    except ValueError:
        pass
    raise InputError(f"{where} has {key} = {shown(text)}, which is not a finite number. {_REMEDY}")


def _refuse_degrees(path: Path, rows: list[_Row]) -> None:
    """Longitude and latitude show as cameras that hardly move sideways, yet do in height."""
    positions = np.array([(row["x"], row["y"], row["alt"]) for row in rows])
    if (np.abs(positions[:, :2]) <= (180, 90)).all() and np.abs(positions[:, :2]).max() > 0.5:
        *sideways, upward = np.ptp(positions.clip(-1e9, 1e9), axis=0)
        if 0 < max(sideways) < min(0.1, upward / 50):
            raise InputError(
                f"{path} gives positions as longitude and latitude. Set the project's output coordinate "
                "system to a local or projected one, in metres, and export the cameras again."
            )


def _shot(path: Path, name: str, row: _Row, photo: PhotoFile) -> PosedPhoto:
    where = f"In {path}, the camera of {name}"
    angles = np.remainder([-row["heading"], row["pitch"], row["roll"]], 360)
    from scipy.spatial.transform import Rotation  # slow to load, and every capture imports this module

    axes = Rotation.from_euler("ZXY", angles, degrees=True).as_matrix() * [1, -1, -1]  # from y up, z back
    pose = pose_from_axes(axes, np.array([row["x"], row["y"], row["alt"]]), f"{where} has a pose")
    side = max(photo.width, photo.height)
    focal = row["f"] * side / FILM_WIDTH
    center = photo.width / 2 + row["px"] * side, photo.height / 2 + row["py"] * side
    # Its tangential coefficients are OpenCV's in the other order.
    lens = Distortion(k1=row["k1"], k2=row["k2"], k3=row["k3"], r8=row["k4"], p1=row["t2"], p2=row["t1"])
    calibration = Calibration(focal, focal, *center, photo.width, photo.height, lens)
    return PosedPhoto(view_name(name), photo, pose, calibration.checked(where))
