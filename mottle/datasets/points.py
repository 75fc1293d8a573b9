"""Gathers a capture's sparse points in bounded memory, and finds them in a PLY file beside the cameras."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.capture import View
from mottle.datasets.finding import files_in
from mottle.datasets.geodesy import DeclaredSystem
from mottle.datasets.notes import counted, listed
from mottle.datasets.registration import ENOUGH_POINTS, registered
from mottle.errors import InputError
from mottle.files import MARK
from mottle.formats.ply.vertices import point_cloud_blocks

Points = tuple[np.ndarray, np.ndarray]  # float64 positions [P, 3] and uint8 colours [P, 3]

MAX_POINTS = 10_000_000  # of a larger cloud a random sample is kept; this many take 270 MB
MAX_COORDINATE = 1e15  # the square of anything less is a finite float32
# In order of preference, if a folder has several PLY files.
CLOUD_NAMES = (
    "points3d",
    "sparse_pc",
    "points",
    "init",
    "pointcloud",
    "point_cloud",
    "sparse",
    "fused",
    "input",
)


def no_points() -> Points:
    return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)


def gather(blocks: Iterable[Points], source: Path, notes: list[str]) -> Points:
    """The finite points of `blocks`, or MAX_POINTS of them, the same ones on every run."""
    # Pages that are never touched cost nothing.
    kept: Points = np.empty((MAX_POINTS, 3)), np.empty((MAX_POINTS, 3), np.uint8)
    random, count, dropped = np.random.default_rng(0), 0, 0
    for block in blocks:
        if not (np.abs(block[0]) < MAX_COORDINATE).all():
            finite = (np.abs(block[0]) < MAX_COORDINATE).all(axis=1)
            block, dropped = (block[0][finite], block[1][finite]), dropped + int((~finite).sum())
        size = len(block[0])
        room = min(size, max(MAX_POINTS - count, 0))
        # Reservoir sampling: once it is full, the n-th point replaces one with a chance of MAX_POINTS / n.
        slots = (random.random(size - room) * np.arange(count + room + 1, count + size + 1)).astype(np.int64)
        lucky = np.flatnonzero(slots < MAX_POINTS)
        for store, values in zip(kept, block, strict=True):
            store[count : count + room] = values[:room]
            _rows(store)[slots[lucky]] = _rows(np.ascontiguousarray(values))[room + lucky]
        count += size
    if dropped:
        notes.append(f"Dropped {counted(dropped, 'point')} of {source.name} with no finite position.")
    if count > MAX_POINTS:
        notes.append(f"Kept a random {MAX_POINTS:,} of the {count:,} points of {source.name}.")
    positions, colors = (store[:count].copy() if 2 * count < MAX_POINTS else store[:count] for store in kept)
    return positions, colors


def listed_points(pairs: Any, source: Path, notes: list[str]) -> Points:
    """Those of a JSON file, as a list of positions with their colours, which may be None."""
    if not pairs:
        return no_points()
    try:
        positions = np.array([position for position, _ in pairs], np.float64).reshape(len(pairs), 3)
        colors = np.array([color or (128, 128, 128) for _, color in pairs], np.float64).reshape(len(pairs), 3)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{source} has a point without three coordinates and three colours. Export it again."
        ) from error
    return gather([(positions, np.nan_to_num(colors).clip(0, 255).round().astype(np.uint8))], source, notes)


def _rows(table: np.ndarray) -> np.ndarray:
    """Each row as one item, which NumPy moves several times faster."""
    return table.view(f"V{3 * table.itemsize}")[:, 0]


def named_cloud(path: Path, views: list[View], notes: list[str]) -> Points:
    """The points of a PLY file that belongs to the cameras, but may have been exported in another system."""
    positions, colors = gather(point_cloud_blocks(path), path, notes)
    if len(positions) < ENOUGH_POINTS:
        return positions, colors
    return (
        no_points() if (moved := registered(positions, views, path.name, notes)) is None else (moved, colors)
    )


def points_beside(
    folder: Path, views: list[View], notes: list[str], place: DeclaredSystem | None = None
) -> Points:
    """The points of a PLY file that no camera file names, if it is plain which one and the views see it."""
    clouds = {path.stem.lower(): path for path in files_in(folder, ".ply") if not _is_scene(path)}
    known = [clouds[name] for name in CLOUD_NAMES if name in clouds]
    if not known and len(clouds) != 1:
        if clouds:
            names = listed([path.name for path in clouds.values()])
            notes.append(f"Cannot tell which of {names} holds the points; name it points3D.ply.")
        return no_points()
    path = (known or list(clouds.values()))[0]
    try:
        points = gather(point_cloud_blocks(path), path, notes)
    except InputError as error:
        notes.append(f"Going on without points. {error}")
        return no_points()
    if (positions := registered(points[0], views, path.name, notes, place)) is None:
        return no_points()
    notes.append(f"The points are read from {path.name}.")
    return positions, points[1]


def _is_scene(path: Path) -> bool:
    """A trained scene, or its mesh, is never taken unasked: it may have learnt from photos that are now held out."""
    with path.open("rb") as file:
        header = file.read(1 << 14).partition(b"end_header")[0]
    return any(word in header for word in (b" scale_0", b" packed_position", MARK.encode()))
