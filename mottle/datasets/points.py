"""Gathers a capture's sparse points in bounded memory, and finds them in a PLY file beside the cameras."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mottle.datasets.capture import View
from mottle.datasets.finding import files_in
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError
from mottle.files import MARK
from mottle.formats.ply.vertices import point_cloud_blocks

Points = tuple[np.ndarray, np.ndarray]  # float64 positions [P, 3] and uint8 colours [P, 3]

MAX_POINTS = 10_000_000  # of a larger cloud a random sample is kept; this many take 270 MB
MAX_COORDINATE = 1e15  # the square of anything less is a finite float32
# In order of preference, if a folder has several PLY files.
CLOUD_NAMES = ("points3d", "sparse_pc", "points", "init", "pointcloud", "point_cloud", "sparse", "fused")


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


def _rows(table: np.ndarray) -> np.ndarray:
    """Each row as one item, which NumPy moves several times faster."""
    return table.view(f"V{3 * table.itemsize}")[:, 0]


def points_beside(folder: Path, views: list[View], notes: list[str]) -> Points:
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
    if not in_sight(points[0], views):
        notes.append(
            f"Left out {path.name}, since the cameras see hardly any of its points. "
            "Export it in the same coordinate system as the cameras."
        )
        return no_points()
    notes.append(f"The points are read from {path.name}.")
    return points


def _is_scene(path: Path) -> bool:
    """A trained scene, or its mesh, is never taken unasked: it may have learnt from photos that are now held out."""
    with path.open("rb") as file:
        header = file.read(1 << 14).partition(b"end_header")[0]
    return any(word in header for word in (b" scale_0", b" packed_position", MARK.encode()))


def in_sight(positions: np.ndarray, views: list[View]) -> bool:
    """Whether some view shows at least one in fifty of the points, going by a sample of both."""
    sample = positions[:: len(positions) // 2000 + 1]
    seen = np.zeros(len(sample), bool)
    for view in views[:: len(views) // 500 + 1]:
        camera, pose = view.camera, view.camera.camera_from_world.numpy()
        x, y, z = (sample @ pose[:3, :3].T + pose[:3, 3]).T
        x, y = camera.fx * x + camera.cx * z, camera.fy * y + camera.cy * z
        seen |= (x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z)
        if 50 * seen.sum() > len(sample):
            return True
    return False
