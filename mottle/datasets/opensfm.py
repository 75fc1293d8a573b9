"""Reads the reconstruction.json of OpenSfM, which OpenDroneMap keeps in its folder `opensfm`."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.control_points import named_system
from mottle.datasets.finding import (
    PHOTO_FOLDERS,
    PhotoHeader,
    child,
    find_photos,
    fullest_folder,
    portable,
    refuse_too_many,
    view_name,
)
from mottle.datasets.json_files import MAX_BYTES_WITH_POINTS, Document, Entry, read_json
from mottle.datasets.lens import Calibration
from mottle.datasets.notes import ROLLING_SHUTTER, counted
from mottle.datasets.points import listed_points, points_beside
from mottle.datasets.projections import Distortion, Dual, Fisheye, Projection
from mottle.datasets.text_files import beginning, read_text, shown
from mottle.errors import InputError
from mottle.scene.georeference import Georeference, map_system
from mottle.scene.similarity import Similarity

MAIN_FILE, ODM_FOLDER = "reconstruction.json", "opensfm"
TOPOCENTRIC_FILE = "reconstruction.topocentric.json"

_REMEDY = "Solve the cameras again with OpenSfM or OpenDroneMap."
_PERSPECTIVE = ("perspective", "brown", "radial", "simple_radial")
_FISHEYE = ("fisheye", "fisheye_opencv", "fisheye62", "fisheye624")


def is_opensfm(path: Path) -> bool:
    start = beginning(path).lower()
    return path.name.lower() == MAIN_FILE or (
        '"cameras"' in start and ('"projection_type"' in start or '"shots"' in start)
    )


def opensfm_files(folder: Path) -> list[Path]:
    return [
        path for base in (folder, child(folder, ODM_FOLDER)) if (path := child(base, MAIN_FILE)).is_file()
    ]


def read_opensfm(path: Path) -> Capture:
    notes: list[str] = []
    model = _largest(path, notes)
    shots, lenses = model.part("shots").fields, model.part("cameras")
    refuse_too_many(len(shots), path)
    home = path.absolute().parent.parent if path.absolute().parent.name.lower() == ODM_FOLDER else path.parent
    names = [portable(name) for name in shots]
    folders = [child(base, name) for name in PHOTO_FOLDERS for base in (path.parent, home)]
    found = find_photos(names, fullest_folder(names, folders + _listed_folder(path)), path, notes)

    @cache
    def calibration(lens: str, size: tuple[int, int]) -> Calibration:
        return _calibration(replace(lenses.part(lens), name=lens, noun="camera"), size)

    def posed(name: str, shot: Entry, photo: PhotoHeader) -> PosedPhoto:
        lens = calibration(str(shot.fields.get("camera")), (photo.width, photo.height))
        return PosedPhoto(view_name(name), photo, _pose(shot), lens)

    photos = [
        posed(name, replace(model.part("shots").part(key), name=name, noun="shot"), found[name])
        for name, key in zip(names, shots, strict=True)
        if name in found
    ]
    views = views_from_photos(photos, path, notes)
    if child(path.parent, "rs_done.txt").is_file():  # OpenDroneMap corrected the features, and not the photos
        notes.append(ROLLING_SHUTTER)
    cloud = model.fields.get("points")
    points = listed_points(list(cloud.values()) if isinstance(cloud, dict) else cloud, path, notes)
    points = points if len(points[0]) else points_beside(path.parent, views, notes)
    return Capture(
        home, "OpenSfM", views, *points, notes=notes, georeference=_georeference(path, home, model)
    )


def _georeference(path: Path, home: Path, model: Entry) -> Georeference | None:
    """OpenSfM works east, north and up from a reference, which is zero without GPS.

    OpenDroneMap sets that file aside, and puts one in its place that is on the grid of coords.txt, less an offset.
    """
    with suppress(InputError, OSError, ValueError, IndexError):
        if path.name.lower() != TOPOCENTRIC_FILE and child(path.parent, TOPOCENTRIC_FILE).is_file():
            header, offset = beginning(home / "odm_georeferencing" / "coords.txt").splitlines()[:2]
            east, north = map(float, offset.split()[:2])
            map_system(crs := named_system(header))
            return Georeference(Similarity.from_euler((0, 0, 0), (east, north, 0)), crs)
        place = [model.part("reference_lla").number(name) for name in ("longitude", "latitude", "altitude")]
        if any(place[:2]) and abs(place[1]) <= 90:
            return Georeference.east_north_up(*place)
    return None


def _largest(path: Path, notes: list[str]) -> Entry:
    """Of the file's reconstructions, which need not share a frame."""
    document = read_json(path, compact=_as_point, limit=MAX_BYTES_WITH_POINTS, keep_names=True)
    parts = [
        each
        for each in (document if isinstance(document, list) else [document])
        if isinstance(each, dict) and isinstance(each.get("shots"), dict) and each["shots"]
    ]
    if not parts:
        raise InputError(f'{path} has no reconstruction with "shots", so it holds no cameras. {_REMEDY}')
    best = max(parts, key=lambda part: len(part["shots"]))
    if others := sum(len(part["shots"]) for part in parts if part is not best):
        notes.append(
            f"Using the largest reconstruction, and not the {counted(others, 'camera')} of the others."
        )
    return Entry("", best, path)


def _as_point(fields: Document) -> Any:
    return (fields["coordinates"], fields.get("color")) if "coordinates" in fields else None


def _listed_folder(path: Path) -> list[Path]:
    """Where image_list.txt has the photos."""
    if (listing := child(path.parent, "image_list.txt")).is_file():
        with suppress(InputError, IndexError):
            folder = (path.parent / portable(read_text(listing).strip().splitlines()[0])).parent
            with suppress(OSError, ValueError):
                return [folder] if folder.is_dir() else []
    return []


def _pose(shot: Entry) -> np.ndarray:
    """Of a rig's cameras too, each shot has its whole pose."""
    from scipy.spatial.transform import Rotation  # slow to load, and every capture imports this module

    with np.errstate(all="ignore"):
        axes = Rotation.from_rotvec(shot.array("rotation", (3,))).as_matrix().T
        return pose_from_axes(axes, -axes @ shot.array("translation", (3,)), f"{shot.where} has a pose")


def _calibration(lens: Entry, photo_size: tuple[int, int]) -> Calibration:
    """Lengths are in units of the photo's longer side, from its centre."""
    width, height = (
        round(lens.number("width")) or photo_size[0],
        round(lens.number("height")) or photo_size[1],
    )
    kind, side = str(lens.fields.get("projection_type", "perspective")).lower(), max(width, height)

    def take(names: str) -> tuple[float, ...]:
        return tuple(map(lens.number, names.split()))

    projection: Projection
    if kind in ("spherical", "equirectangular"):
        return Calibration.panorama(width, height).checked(lens.where)
    if kind in _PERSPECTIVE:
        projection = Distortion(*take("k1 k2 p1 p2 k3"))
    elif kind in _FISHEYE:
        p1, p2 = take("p1 p2")
        projection = Fisheye(take("k1 k2 k3 k4 k5 k6"), p1, p2, take("s0 s1 s2 s3"))
    elif kind == "dual":
        projection = Dual(lens.number("transition", 0.5), take("k1 k2"))
    else:
        raise lens.error(
            f"has the projection type {shown(kind)}, which Mottle does not read",
            "Solve it with a Brown or fisheye lens.",
        )
    fx = lens.number("focal_x", lens.number("focal"))
    fy, (cx, cy) = lens.number("focal_y", fx), take("c_x c_y")
    center = width / 2 + side * cx, height / 2 + side * cy
    return Calibration(side * fx, side * fy, *center, width, height, projection).checked(lens.where)
