"""Reads Nerfies and HyperNeRF: a camera file for each photo, and lists of their times and their split."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture, View
from mottle.datasets.finding import (
    PhotoHeader,
    child,
    find_photos,
    fullest_folder,
    portable,
    refuse_too_many,
    view_name,
)
from mottle.datasets.json_files import Document, Entry, read_object
from mottle.datasets.lens import MAX_PARAMETER, Calibration
from mottle.datasets.notes import most_of
from mottle.datasets.numpy_files import map_array, point_table
from mottle.datasets.points import Points, gather, points_beside
from mottle.datasets.projections import Distortion
from mottle.datasets.timing import MAX_TIME, USUAL_RATE, timed
from mottle.errors import InputError

MAIN_FILE = "dataset.json"
INTERVAL = 4  # HyperNeRF's test of interpolation trains on every fourth photo


@dataclass(frozen=True)
class _World:
    """What scene.json says: positions are centred and then scaled, and the depths are those after that."""

    center: np.ndarray
    scale: float = 1.0
    depths: tuple[float, float] | None = None

    def placed(self, positions: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (positions - self.center) * self.scale


def read_nerfies(main: Path) -> Capture:
    notes: list[str] = []
    folder, document = main.parent, read_object(main)
    train, test = _split(document, main, notes)
    world, records = _world(folder, notes), _records(folder, _ids(document, "ids", main), train + test, notes)
    source = _photo_folder(folder, [f"{name}.png" for name in train], notes)
    shots: list[PosedPhoto] = []
    for ids in (train, test):
        photos = find_photos([f"{name}.png" for name in ids], source, main, notes, optional=ids is test)
        found = {name: (records[name], photos[f"{name}.png"]) for name in ids if f"{name}.png" in photos}
        read = most_of(found, lambda pair: _shot(*pair, folder, world), "frame", notes, optional=ids is test)
        shots += read.values()
    views = views_from_photos(shots, main, notes)
    held_photos = {view_name(f"{name}.png") for name in test}
    held = frozenset(view.name for view in views if view.photo in held_photos)
    points = _points(folder, world, views, notes)
    return timed(Capture(folder, "Nerfies", views, *points, held, notes, world.depths), rate=None)


def _ids(document: Document, key: str, main: Path) -> list[str]:
    ids = document.get(key, [])
    if not isinstance(ids, list) or not all(isinstance(name, str | int) for name in ids):
        raise InputError(f'"{key}" in {main} is not a list of names. Correct it or export it again.')
    refuse_too_many(len(ids), main)
    return list(dict.fromkeys(portable(str(name)) for name in ids))


def _split(document: Document, main: Path, notes: list[str]) -> tuple[list[str], list[str]]:
    ids, train, test = (_ids(document, key, main) for key in ("ids", "train_ids", "val_ids"))
    if not train and not test and len(ids) > INTERVAL:
        notes.append(
            f"{main.name} lists no split, so one photo in {INTERVAL} is trained on and those halfway between "
            'are held out, as in HyperNeRF. List "train_ids" to use more.'
        )
        train = ids[::INTERVAL]
        return train, ids[INTERVAL // 2 :: INTERVAL][: len(train) - 1]
    held = set(test)
    if not (train := train or [name for name in ids if name not in held]):
        raise InputError(f'{main} has no "train_ids" or "ids" to train on. List some or export it again.')
    trained = set(train)
    return train, [name for name in test if name not in trained]


def _records(folder: Path, order: list[str], ids: list[str], notes: list[str]) -> dict[str, Entry]:
    """What metadata.json says of each photo."""
    if (path := child(folder, "metadata.json")).is_file():
        document = read_object(path)
    else:
        notes.append(f"There is no {path.name}, so the photos are taken to be evenly spaced in their order.")
        document = {name.lower(): {"time_id": time} for time, name in enumerate(order or sorted(ids))}
    found = {name: document.get(name.lower()) for name in ids}
    return {name: Entry(name, own if isinstance(own, dict) else {}, path) for name, own in found.items()}


def _world(folder: Path, notes: list[str]) -> _World:
    if not (path := child(folder, "scene.json")).is_file():
        return _World(np.zeros(3))
    scene = Entry("", {"center": [0, 0, 0]} | read_object(path), path)
    if not 1 / MAX_PARAMETER < (scale := scene.number("scale", 1)) < MAX_PARAMETER:
        raise scene.error(f"has scale = {scale:g}, which is no size")
    near, far = scene.number("near"), scene.number("far")
    notes.append(f"Positions are centred and scaled as {path.name} says.")
    return _World(scene.array("center", (3,)), scale, (near, far) if 0 < near < far < MAX_PARAMETER else None)


def _photo_folder(folder: Path, names: list[str], notes: list[str]) -> Path:
    """Of rgb/1x, rgb/2x and so on, that with the largest photos."""
    rgb = child(folder, "rgb")
    sizes = [size for size in os.listdir(rgb) if re.fullmatch(r"\d+x", size.lower())] if rgb.is_dir() else []  # noqa: PTH208
    best = fullest_folder(names, [rgb / size for size in sorted(sizes, key=lambda s: int(s[:-1]))] or [rgb])
    notes.append(f"The photos are read from {best}.")
    return best


def _shot(record: Entry, photo: PhotoHeader, folder: Path, world: _World) -> PosedPhoto:
    key = "time_id" if "time_id" in record.fields else "warp_id"
    if key not in record.fields or not abs(time := record.number(key)) < MAX_TIME:
        raise record.error("has no time_id or warp_id that could be a time")
    path = child(child(folder, "camera"), f"{record.name}.json")
    if not path.is_file():
        raise InputError(f"The camera {path} is missing. Copy the whole capture.")
    camera = Entry("", read_object(path), path)
    position = world.placed(camera.array("position", (3,)))
    pose = pose_from_axes(camera.array("orientation", (3, 3)).T, position, f"{path} has a pose")
    name, rig_camera = view_name(f"{record.name}.png"), str(record.fields.get("camera_id", 0))
    return PosedPhoto(name, photo, pose, _calibration(camera), time=time / USUAL_RATE, rig_camera=rig_camera)


def _calibration(camera: Entry) -> Calibration:
    def coefficients(count: int, *keys: str) -> list[float]:
        given = [camera.array(key, (count,)).tolist() for key in keys if key in camera.fields]
        return given[0] if given else [0.0] * count

    k1, k2, k3 = coefficients(3, "radial_distortion")
    p1, p2 = coefficients(2, "tangential_distortion", "tangential")
    (cx, cy), (width, height) = (
        camera.array(key, (2,)).tolist() for key in ("principal_point", "image_size")
    )
    fx, lens = camera.number("focal_length"), Distortion(k1, k2, p1, p2, k3)
    fy, skew = fx * camera.number("pixel_aspect_ratio", 1), camera.number("skew")
    return Calibration(fx, fy, cx, cy, round(width), round(height), lens, skew).checked(camera.where)


def _points(folder: Path, world: _World, views: list[View], notes: list[str]) -> Points:
    if not (path := child(folder, "points.npy")).is_file():
        return points_beside(folder, views, notes)
    positions = world.placed(point_table(map_array(path), path, 3))
    return gather([(positions, np.full(positions.shape, 128, np.uint8))], path, notes)
