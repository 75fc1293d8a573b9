"""Reads the Panoptic layout of Dynamic 3D Gaussians: tables of cameras, indexed by frame and then camera."""

from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mottle.datasets.assembly import PosedPhoto, pose_from_axes, views_from_photos
from mottle.datasets.capture import Capture, View
from mottle.datasets.finding import PhotoHeader, child, find_photos, portable, refuse_too_many, view_name
from mottle.datasets.json_files import Document, Entry, read_object
from mottle.datasets.lens import Calibration
from mottle.datasets.numpy_files import point_table, read_archived
from mottle.datasets.points import Points, gather, points_beside
from mottle.datasets.timing import USUAL_RATE, timed
from mottle.errors import InputError

TRAIN_FILE, TEST_FILE, POINTS_FILE = "train_meta.json", "test_meta.json", "init_pt_cld.npz"
_TABLES = ("fn", "k", "w2c", "cam_id")  # the last may be absent
NEAR = 0.25  # of the dome's radius


@dataclass(frozen=True)
class _RigEntry(Entry):
    row: int
    rig_camera: str


def read_panoptic(main: Path) -> Capture:
    notes: list[str] = []
    held_file = child(main.parent, TEST_FILE)
    train, test = _entries(main), _entries(held_file) if held_file.is_file() else []
    if not train:
        raise InputError(f"{main} has no frames to train on. Add some or export the cameras again.")
    trained = {entry.name for entry in train}
    test = [entry for entry in test if entry.name not in trained]
    folder, times, shots = child(main.parent, "ims"), _times(train + test), []
    for entries, source in ((train, main), (test, held_file)):
        photos = find_photos(
            [entry.name for entry in entries], folder, source, notes, optional=entries is test
        )
        shots += [_shot(each, photos[each.name], times[each.name]) for each in entries if each.name in photos]
    views = _past_the_wall(views_from_photos(shots, main, notes), notes)
    held = frozenset(view_name(entry.name) for entry in test) & {view.name for view in views}
    points = _points(main.parent, views, notes)
    return timed(Capture(main.parent, "Panoptic", views, *points, held, notes), rate=None)


def _entries(path: Path) -> list[_RigEntry]:
    document = read_object(path)
    tables = _tables(document, path)
    refuse_too_many(sum(map(len, tables["fn"])), path)
    entries = []
    for row, names in enumerate(tables["fn"]):
        for column, name in enumerate(names):
            if not isinstance(name, str):
                raise InputError(
                    f'"fn" in {path} has no path at [{row}][{column}]. Export the cameras again.'
                )
            own = {key: table[row][column] for key, table in tables.items()}
            camera = own.get("cam_id", PurePosixPath(portable(name)).parent.name or column)
            entries.append(_RigEntry(portable(name), document | own, path, row, str(camera)))
    return entries


def _tables(document: Document, path: Path) -> dict[str, list[list[Any]]]:
    tables = {}
    for key in _TABLES:
        table = document.get(key)
        if table is None and key == _TABLES[-1]:
            continue
        if not isinstance(table, list) or not all(isinstance(row, list) for row in table):
            raise InputError(f'{path} has no "{key}" with a list for each frame. Export the cameras again.')
        tables[key] = table
        if list(map(len, table)) != list(map(len, tables["fn"])):
            raise InputError(
                f'"{key}" and "fn" in {path} list different numbers of frames or cameras. '
                "Give both one entry for each photo."
            )
    return tables


def _times(entries: list[_RigEntry]) -> dict[str, int]:
    """The numbers that name the photos, which outlast a lost or misplaced row, or else the rows."""
    stems = {entry.name: PurePosixPath(entry.name).stem for entry in entries}
    if all(stem.isdecimal() and len(stem) < 16 for stem in stems.values()):
        pairs = {(entry.source, entry.row, int(stems[entry.name])) for entry in entries}
        if len(pairs) == len({pair[:2] for pair in pairs}) == len({pair[::2] for pair in pairs}):
            return {name: int(stem) for name, stem in stems.items()}
    return {entry.name: entry.row for entry in entries}


def _shot(entry: _RigEntry, photo: PhotoHeader, frame: int) -> PosedPhoto:
    (fx, skew, cx), (_, fy, cy), _ = entry.array("k", (3, 3)).tolist()
    size = round(entry.number("w", photo.width)), round(entry.number("h", photo.height))
    calibration = Calibration(fx, fy, cx, cy, *size, skew=skew).checked(entry.where)
    matrix = entry.transform("w2c")
    with np.errstate(all="ignore"):
        position = -np.linalg.pinv(matrix[:, :3]) @ matrix[:, 3]
    pose = pose_from_axes(matrix[:, :3].T, position, f"{entry.where} has a w2c")
    return PosedPhoto(
        view_name(entry.name), photo, pose, calibration, time=frame / USUAL_RATE, rig_camera=entry.rig_camera
    )


def _past_the_wall(views: list[View], notes: list[str]) -> list[View]:
    """The cameras are set in a dome, whose wall, as the others see it, would veil each of them."""
    positions = np.stack([view.camera.position.numpy() for view in {v.rig_camera: v for v in views}.values()])
    near = NEAR * float(np.median(np.linalg.norm(positions - positions.mean(axis=0), axis=1)))
    if not near > 1e-9:
        return views
    notes.append(f"Nothing within {near:.2g} of a camera is drawn, since the rig's own wall may lie there.")
    return [replace(view, camera=replace(view.camera, near=near)) for view in views]


def _points(folder: Path, views: list[View], notes: list[str]) -> Points:
    """Its rows hold a position and a colour from 0 to 1, at the first frame."""
    if not (path := child(folder, POINTS_FILE)).is_file():
        return points_beside(folder, views, notes)
    table = point_table(read_archived(path, "data"), path, 6)
    colors = np.rint(255 * np.nan_to_num(table[:, 3:]).clip(0, 1)).astype(np.uint8)
    return gather([(table[:, :3], colors)], path, notes)
