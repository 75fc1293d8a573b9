"""Reads the cameras.sfm of Meshroom (AliceVision), or the same data saved as JSON."""

import posixpath
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.finding import PHOTO_FOLDERS, child, files_in, portable, refuse_too_many, view_name
from mottle.datasets.json_files import MAX_BYTES_WITH_POINTS, Document, Entry, read_json
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import counted, listed
from mottle.datasets.pairing import ListedPhoto, find_listed_photos
from mottle.datasets.points import listed_points, points_beside
from mottle.datasets.projections import Distortion, FieldOfView, Fisheye, Projection
from mottle.datasets.text_files import beginning, shown
from mottle.errors import InputError

CACHE_FOLDER = "MeshroomCache"

_REMEDY = "Give the cameras.sfm that Meshroom's StructureFromMotion node wrote."
_UNSOLVED = ("camerainit.sfm", "viewpoints.sfm")
# Before version 1.2.8 of the format, one word named both the projection and the distortion.
_OLD_TYPES = {
    "radial1": ("pinhole", "radialk1"),
    "radial3": ("pinhole", "radialk3"),
    "brown": ("pinhole", "brown"),
    "fisheye4": ("pinhole", "fisheye"),
    "fisheye1": ("pinhole", "fisheye1"),
    "equidistant_r3": ("equidistant", "radialk3pt"),
}
_COEFFICIENTS = {
    "none": 0,
    "radialk1": 1,
    "radialk3": 3,
    "radialk3pt": 3,
    "brown": 5,
    "fisheye": 4,
    "fisheye1": 1,
}


def is_meshroom(path: Path) -> bool:
    start = beginning(path).lower()
    return '"viewid"' in start or '"featuresfolders"' in start


def meshroom_files(folder: Path) -> list[Path]:
    """Those in `folder`, and then those of a project's cache, the latest first."""
    cache = folder if folder.name == CACHE_FOLDER else child(folder, CACHE_FOLDER)
    cached = sorted(cache.glob("*/*/cameras.sfm"), key=lambda path: (-path.stat().st_mtime, path))
    own = [path for path in files_in(folder, ".sfm") if path.name.lower() not in _UNSOLVED]
    return own + list(filter(is_meshroom, files_in(folder, "sfm.json"))) + cached


def read_meshroom(path: Path) -> Capture:
    notes: list[str] = []
    document = read_json(path, compact=_as_point, limit=MAX_BYTES_WITH_POINTS)
    if not isinstance(document, dict) or not (records := _records(document, "views", path)):
        raise InputError(f'{path} has no "views", so it holds no cameras. {_REMEDY}')
    refuse_too_many(len(records), path)
    version = tuple(Entry("", {"version": [1, 0, 0]} | document, path).array("version", (3,)))
    poses, lenses, rigs = (
        {str(each.get(key)): each for each in _records(document, table, path)}
        for table, key in (("poses", "poseid"), ("intrinsics", "intrinsicid"), ("rigs", "rigid"))
    )
    entries = [Entry(portable(str(each.get("path", ""))), each, path, noun="view") for each in records]
    solved = {
        index: pose for index, entry in enumerate(entries) if (pose := _pose(entry, poses, rigs)) is not None
    }
    if not solved:
        raise InputError(f"{path} lists photos, but no poses. {_REMEDY}")
    if lost := [posixpath.basename(entry.name) for index, entry in enumerate(entries) if index not in solved]:
        notes.append(
            f"Skipped {counted(len(lost), 'photo')} that Meshroom found no pose for: {listed(lost)}."
        )

    @cache
    def calibration(lens: str) -> Calibration:
        if lens not in lenses:
            raise InputError(
                f"A view in {path} has the intrinsic {shown(lens)}, which is not there. {_REMEDY}"
            )
        return _calibration(Entry(lens, lenses[lens], path, noun="intrinsic"), version)

    home = next((each.parent for each in path.absolute().parents if each.name == CACHE_FOLDER), path.parent)
    folders = [child(base, name) for base in (path.parent, home) for name in PHOTO_FOLDERS]
    found = find_listed_photos([ListedPhoto(entries[index].name) for index in solved], path, notes, folders)
    shared = posixpath.commonprefix([view_name(entry.name) for entry in entries]).rfind("/") + 1
    photos = []
    for (index, pose), each in zip(solved.items(), found, strict=True):
        if each is not None:
            name = view_name(each[0])[shared if each[0] == entries[index].name else 0 :]
            photos.append(
                PosedPhoto(name, each[1], pose, calibration(str(entries[index].fields.get("intrinsicid"))))
            )
    views = views_from_photos(photos, path, notes)
    points = listed_points(document.get("structure"), path, notes)
    if not len(points[0]):
        points = points_beside(path.parent, views, notes)
    if not len(points[0]) and child(path.parent, "sfm.abc").is_file():
        notes.append(
            "The points in sfm.abc are not read. For them, give the .sfm file of a ConvertSfMFormat node."
        )
    return Capture(home, "Meshroom", views, *points, notes=notes)


def _as_point(fields: Document) -> Any:
    """A landmark keeps its position and colour, and not its many observations."""
    return (fields.get("x"), fields.get("color")) if "landmarkid" in fields else None


def _records(document: Document, key: str, path: Path) -> list[Document]:
    records = document.get(key) or []  # an empty list is written as ""
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise InputError(f'"{key}" in {path} is not a list of records. {_REMEDY}')
    return records


def _pose(view: Entry, poses: dict[str, Document], rigs: dict[str, Document]) -> np.ndarray | None:
    """Camera from world, or None if it was not solved."""
    if (record := poses.get(str(view.fields.get("poseid")))) is None or "intrinsicid" not in view.fields:
        return None
    pose = _rigid(replace(view, fields=record).part("pose").part("transform"))
    if "rigid" in view.fields and "isposeindependant" in view.fields and not view.flag("isposeindependant"):
        offsets = _records(rigs.get(str(view.fields["rigid"]), {}), "subposes", view.source)
        if not 0 <= (number := int(view.number("subposeid"))) < len(offsets):
            raise view.error("belongs to a rig that does not say where its camera is", _REMEDY)
        if str(offsets[number].get("status")).lower() == "uninitialized":
            return None
        pose = _rigid(replace(view, fields=offsets[number]).part("pose")) @ pose
    return pose


def _rigid(transform: Entry) -> np.ndarray:
    """The rotation into the camera is listed column by column, so read by rows it has the camera's axes."""
    axes = transform.array("rotation", (9,)).reshape(3, 3)
    return pose_from_axes(axes, transform.array("center", (3,)), f"{transform.where} has a pose")


def _calibration(lens: Entry, version: tuple[float, ...]) -> Calibration:
    width, height = round(lens.number("width")), round(lens.number("height"))
    kind = str(lens.fields.get("type")).lower()
    kind, distortion = _OLD_TYPES.get(kind, (kind, str(lens.fields.get("distortiontype", "none")).lower()))
    if kind == "equirectangular":
        return Calibration.panorama(width, height).checked(lens.where)
    undistortion = str(lens.fields.get("undistortiontype", "none")).lower()
    if kind not in ("pinhole", "equidistant") or distortion not in _COEFFICIENTS or undistortion != "none":
        words = " ".join(word for word in (kind, distortion, undistortion) if word != "none")
        raise lens.error(
            f"has the lens {shown(words)}, which Mottle does not read",
            "Solve it with a radial, Brown or fisheye lens, or export undistorted photos.",
        )
    count = _COEFFICIENTS[distortion]
    k = lens.array("distortionparams", (count,)).tolist() if count else []
    fx, fy = _focal_lengths(lens, version, width)
    cx, cy = lens.array("principalpoint", (2,)) + ((width / 2, height / 2) if version >= (1, 2, 1) else 0)
    calibration = Calibration(fx, fy, float(cx), float(cy), width, height).checked(lens.where)
    # radialk3pt is divided by its own value at a radius of 1.
    gain = 1 / (1 + sum(k) or np.nan) if distortion == "radialk3pt" else 1.0
    if kind == "equidistant":
        return _equidistant(lens, calibration, k, gain).checked(lens.where)
    projection: Projection = Distortion(**dict(zip(("k1", "k2", "k3", "p1", "p2"), k, strict=False)))
    if distortion == "fisheye":
        projection = Fisheye(tuple(k))
    elif distortion == "fisheye1":
        projection = FieldOfView(k[0]) if k[0] > 0 else Distortion()
    return replace(calibration, fx=fx * gain, fy=fy * gain, projection=projection).checked(lens.where)


def _focal_lengths(lens: Entry, version: tuple[float, ...], width: int) -> tuple[float, float]:
    """In pixels. The format has changed four times how it states them."""
    if "pxfocallength" in lens.fields:
        fx, fy = np.broadcast_to(lens.array("pxfocallength", (2,), ()), 2).tolist()
        return fx, fy
    focal, ratio = (
        lens.number("focallength") * width / (lens.number("sensorwidth") or 36),
        lens.number("pixelratio") or 1,
    )
    if version < (1, 2, 5):
        return focal, focal / ratio
    return (focal, focal * ratio) if version < (1, 2, 11) else (focal / ratio, focal)


def _equidistant(lens: Entry, pinhole: Calibration, k: list[float], gain: float) -> Calibration:
    """Angles are in units of half the field of view, and radii in units of the round picture's."""
    sensor_width, sensor_height = lens.number("sensorwidth") or 36, lens.number("sensorheight") or 24
    millimetres = pinhole.fx * sensor_width / max(pinhole.width, pinhole.height)
    with np.errstate(all="ignore"):
        per_radian, radius = (
            np.float64(2 * millimetres / min(sensor_width, sensor_height)),
            lens.number("fisheyecircleradius"),
        )
        radial = tuple(float(value * per_radian ** (2 * power)) for power, value in enumerate(k, 1))
        focal = float(radius * per_radian * gain)
    return replace(pinhole, fx=focal, fy=focal, projection=Fisheye(radial), circle=radius / pinhole.width)
