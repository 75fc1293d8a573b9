"""Reads the CSV file that RealityScan (RealityCapture) calls "Internal/External camera parameters"."""

import csv
import io
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mottle.datasets import geodesy
from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.exif import number
from mottle.datasets.finding import PhotoHeader, gps_in, portable, refuse_too_many, view_name
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted, listed
from mottle.datasets.pairing import ListedPhoto, find_listed_photos
from mottle.datasets.points import MAX_COORDINATE, points_beside
from mottle.datasets.projections import Distortion
from mottle.datasets.text_files import beginning, read_text, shown
from mottle.errors import InputError
from mottle.scene.georeference import local_axes

REQUIRED = ("name", "x", "y", "alt", "heading", "pitch", "roll", "f")
OPTIONAL = ("px", "py", "k1", "k2", "k3", "k4", "t1", "t2")
FILM_WIDTH = 36  # millimetres; focal lengths are given as for a photo with this longest side
_GEOGRAPHIC = {"lon": "x", "longitude": "x", "lat": "y", "latitude": "y"}
_ALIASES = {"z": "alt", "altitude": "alt", "yaw": "heading", "f_35mm": "f", "px_norm": "px", "py_norm": "py"}
_ALIASES |= _GEOGRAPHIC
_REMEDY = 'Export the registration again, as "Internal/External camera parameters".'
_IN_METRES = "Export the cameras again, with a local or projected output coordinate system in metres."
_GROUPED = re.compile(r"[-+]?\d{1,3}(?P<group>[ ',.])\d{3}((?P=group)\d{3})*(?!(?P=group))[.,]\d+")
_SAME_PLACE = 0.01  # degrees between a camera and the GPS fix of its photo; about a kilometre

_Row = dict[str, float]


class _Header(NamedTuple):
    line: int  # from 0
    columns: list[str]
    delimiter: str
    is_geographic: bool


def is_realityscan(path: Path) -> bool:
    """Whether a CSV file is meant to hold these cameras. A flight log has no focal length."""
    columns = set(_header(path).columns)
    return "f" in columns and len(columns & set(REQUIRED)) > 4


def read_realityscan(path: Path) -> Capture:
    notes: list[str] = []
    header = _header(path)
    names, rows = _read_rows(path, header, notes)
    positions = np.array([(row["x"], row["y"], row["alt"]) for row in rows])
    in_degrees = header.is_geographic or geodesy.are_degrees(positions)
    places = geodesy.geocentric(positions) if in_degrees else positions
    listings = [ListedPhoto(name, position=place) for name, place in zip(names, places, strict=True)]
    found = find_listed_photos(listings, path, notes)
    axes, place = _axes(rows), None
    if (
        degrees := _as_degrees(path, positions, in_degrees, [each[1] if each else None for each in found])
    ) is not None:
        _refuse_collapsed_angles(path, rows)
        positions, axes, place = _in_metres(degrees, axes, notes)
    photos = [
        _posed(path, *each, row, own_axes, position)
        for each, row, own_axes, position in zip(found, rows, axes, positions, strict=True)
        if each is not None
    ]
    if any(row["k1"] and not row["k2"] for row in rows):
        notes.append(
            f"{path.name} gives k1 alone, which is read as a Brown lens. If it was solved with the Division "
            "model, export undistorted photos with a COLMAP model instead."
        )
    views = views_from_photos(photos, path, notes)
    points = points_beside(path.parent, views, notes, place)
    return Capture(
        path.parent,
        "RealityScan CSV",
        views,
        *points,
        notes=notes,
        georeference=place.georeference if place else None,
    )


def _header(path: Path) -> _Header:
    """The line that names most of the columns. A spreadsheet may put a title or `sep=;` above it."""
    headers = []
    for index, line in enumerate(beginning(path).split("\n")):
        delimiter = max(",;\t|", key=line.count) if re.search(r"[,;\t|]", line.strip()) else " "
        names = _column_names((line.strip() if delimiter == " " else line).split(delimiter))
        columns = [_ALIASES.get(name, name) for name in names]
        headers.append(_Header(index, columns, delimiter, not _GEOGRAPHIC.keys().isdisjoint(names)))
    return max(headers, key=lambda header: len(set(header.columns) & set(REQUIRED)))


def _column_names(fields: list[str]) -> list[str]:
    return [
        re.sub(r"[\s-]+", "_", re.sub(r"^[\s\"'#\ufeff]+|[\s\"']+$", "", field)).lower() for field in fields
    ]


def _is_remark(cells: list[str]) -> bool:
    """A title or a row of units, as opposed to a camera's row that is damaged or has ended up in one cell."""
    if len(cells) > 1:
        return not any(re.search(r"\d", cell) for cell in cells)
    return len(re.findall(r"[,;\t ][-+]?\d", cells[0])) < 5


def _read_rows(path: Path, header: _Header, notes: list[str]) -> tuple[list[str], list[_Row]]:
    columns = header.columns
    if lacking := [name for name in REQUIRED if name not in columns]:
        raise InputError(f"The header of {path} lacks the columns {', '.join(lacking)}. {_REMEDY}")
    if repeated := [name for name in REQUIRED + OPTIONAL if columns.count(name) > 1]:
        raise InputError(f"The header of {path} has the column {repeated[0]} twice. Remove one.")
    body = read_text(path).split("\n", header.line + 1)[header.line + 1 :]
    reader = csv.reader(io.StringIO("".join(body)), delimiter=header.delimiter, skipinitialspace=True)
    needed = max(columns.index(name) for name in REQUIRED + OPTIONAL if name in columns) + 1
    names, rows, remarks, marks = [], [], [], dict[str, str]()
    try:
        for fields in reader:
            line, cells = header.line + 1 + reader.line_num, [each for each in fields if each.strip()]
            if not cells or [_ALIASES.get(each, each) for each in _column_names(fields)] == columns:
                continue
            if _is_remark(cells):
                remarks.append(f"{line} ({shown(' '.join(cells))})")
                continue
            where = f"Line {line} of {path}"
            if len(fields) < needed or "".join(fields[len(columns) :]).strip():
                raise InputError(
                    f"{where} has {len(fields)} values, but the header names {len(columns)}. {_REMEDY}"
                )
            values = dict(zip(columns, fields, strict=False))
            rows.append(
                {key: _number(values.get(key, "0"), key, where, marks) for key in REQUIRED[1:] + OPTIONAL}
            )
            if not (name := values["name"].strip()):
                raise InputError(f"{where} has no photo's name. {_REMEDY}")
            names.append(portable(name))
            refuse_too_many(len(rows), path)
    except csv.Error as error:
        raise InputError(
            f"Line {header.line + 1 + reader.line_num} of {path} is no CSV: {error}. {_REMEDY}"
        ) from error
    if not rows:
        raise InputError(f"{path} holds no cameras. Align the photos first. {_REMEDY}")
    if remarks:
        notes.append(
            f"Skipped {counted(len(remarks), 'line')} of {path.name} with no camera: {listed(remarks)}."
        )
    return names, rows


def _number(text: str, key: str, where: str, marks: dict[str, str]) -> float:
    """With a decimal point or comma, and perhaps in groups of three digits. `marks` gathers where each was seen."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()
    if grouped := _GROUPED.fullmatch(plain):
        plain = plain.replace(grouped["group"], "")
    for mark in {".", ","}.intersection(plain):
        marks.setdefault(mark, f"{where} has {key} = {shown(text)}")
    if not abs(value := number(plain.replace(",", "."))) < MAX_COORDINATE:
        raise InputError(f"{where} has {key} = {shown(text)}, which is not a finite number. {_REMEDY}")
    if len(marks) > 1:  # then 1.234 or 1,234 may be over a thousand
        raise InputError(f"{', but '.join(marks.values())}. Write all numbers with a decimal point alone.")
    return value


def _as_degrees(
    path: Path, positions: np.ndarray, likely: bool | None, photos: list[PhotoHeader | None]
) -> np.ndarray | None:
    """Longitudes, latitudes and heights, or None if the positions are lengths. The photos' GPS decides, if any."""
    sample = list(zip(positions, photos, strict=True))[:: len(photos) // 5 + 1]
    could_be = geodesy.within_degrees(positions) or geodesy.within_degrees(positions[:, [1, 0]])
    pairs = [
        (own, fix) for own, photo in sample if could_be and photo and (fix := gps_in(photo.path)) is not None
    ]
    if pairs:
        for order in ([0, 1, 2], [1, 0, 2]):
            if np.median([np.abs(own[order] - fix)[:2].max() for own, fix in pairs]) < _SAME_PLACE:
                return positions[:, order]
        likely = None if likely else False
    if likely is None:
        raise InputError(
            f"{path} gives positions that could be longitude and latitude or lengths, and the photos have no GPS "
            f"that agrees with them. {_IN_METRES} Keep the origin of a local one near the cameras."
        )
    return positions if likely else None


def _refuse_collapsed_angles(path: Path, rows: list[_Row]) -> None:
    """Some exports mix degrees and metres in working out the angles, which leaves one pitch and roll for all."""
    if 2 * sum(abs(row["pitch"]) < 0.1 and abs(abs(row["roll"]) - 90) < 0.1 for row in rows) > len(rows):
        raise InputError(
            f"{path} gives positions as longitude and latitude, with a pitch of 0 and a roll of 90 that do not "
            f"tell where the cameras look. {_IN_METRES}"
        )


def _in_metres(
    degrees: np.ndarray, axes: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, geodesy.DeclaredSystem]:
    """East, north and up from the first camera. Each camera's angles are from its own north and up."""
    local = geodesy.local_from_geocentric(degrees[0])
    notes.append(
        "The positions are longitudes and latitudes, and are converted to metres east, north and up from "
        f"longitude {degrees[0, 0]:.8f}, latitude {degrees[0, 1]:.8f} and height {degrees[0, 2]:.3f}."
    )
    with np.errstate(all="ignore"):  # a latitude beyond a pole is refused with its camera
        positions = geodesy.transformed(local, geodesy.geocentric(degrees))
    return (
        positions,
        local[:3, :3] @ local_axes(degrees).swapaxes(1, 2) @ axes,
        geodesy.DeclaredSystem(local),
    )


def _axes(rows: list[_Row]) -> np.ndarray:
    """[N, 3, 3] whose columns are each camera's right, down and forward."""
    from scipy.spatial.transform import Rotation  # slow to load, and every capture imports this module

    angles = np.remainder([[-row["heading"], row["pitch"], row["roll"]] for row in rows], 360)
    return Rotation.from_euler("ZXY", angles, degrees=True).as_matrix() * [1, -1, -1]  # from y up, z back


def _posed(
    path: Path, name: str, photo: PhotoHeader, row: _Row, axes: np.ndarray, position: np.ndarray
) -> PosedPhoto:
    where = f"In {path}, the camera of {name}"
    pose = pose_from_axes(axes, position, f"{where} has a pose")
    side = max(photo.width, photo.height)
    focal = row["f"] * side / FILM_WIDTH
    center = photo.width / 2 + row["px"] * side, photo.height / 2 + row["py"] * side
    # Its tangential coefficients are OpenCV's in the other order.
    lens = Distortion(k1=row["k1"], k2=row["k2"], k3=row["k3"], r8=row["k4"], p1=row["t2"], p2=row["t1"])
    calibration = Calibration(focal, focal, *center, photo.width, photo.height, lens)
    return PosedPhoto(view_name(name), photo, pose, calibration.checked(where))
