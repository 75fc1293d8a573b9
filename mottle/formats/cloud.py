"""Point clouds, which are read as splats. Formats other than PLY go through Open3D."""

import re
from pathlib import Path

import numpy as np

from mottle.errors import InputError
from mottle.formats.limits import check_count
from mottle.formats.ply.tables import PlyFile
from mottle.formats.ply.vertices import color_names, read_point_cloud
from mottle.formats.scene_file import SceneFile
from mottle.scene.clouds import splats_from_points
from mottle.scene.open3d_extra import import_open3d, quietly

TEXT_SUFFIXES = (".xyz", ".xyzn", ".xyzrgb", ".pts")  # rows of numbers, which only their name tells apart
UNREAD_SUFFIXES = (".las", ".laz", ".e57")

_PCD_HEADER = re.compile(rb"\A(#[^\n]*\n)*\s*(VERSION|FIELDS|COLUMNS)\s")
_PCD_DATA = re.compile(rb"^DATA\s+(\w+)", re.MULTILINE)
_PCD_COUNT = re.compile(rb"^\s*(POINTS|WIDTH|HEIGHT)\s+(\S+)", re.MULTILINE)
_START_BYTES = 1 << 16


def read_ply(ply: PlyFile) -> SceneFile:
    points, colors = read_point_cloud(ply.path)
    return _scene(ply.path, "PLY", points, colors if color_names(ply) else None)


def kind_of(path: Path, start: bytes) -> str | None:
    """Open3D's name for the format of a file that begins with `start`, if it is a cloud."""
    if _PCD_HEADER.match(start):
        return "pcd"
    return path.suffix.lower()[1:] if start and path.suffix.lower() in TEXT_SUFFIXES else None


def read(path: Path, kind: str) -> SceneFile:
    with path.open("rb") as stream:
        start = stream.read(_START_BYTES)
    _check_length(path, kind, start)
    open3d = import_open3d(f"Reading the point cloud {path}")
    with quietly(open3d):
        if kind == "pcd":  # only this reader takes doubles, and only the other keeps them in text
            columns = open3d.t.io.read_point_cloud(path, format=kind).point
            points, colors = (
                columns[name].numpy() if name in columns else () for name in ("positions", "colors")
            )
        else:
            has_colors = kind == "xyz" and _ends_in_colors(start)
            cloud = open3d.io.read_point_cloud(path, format="xyzrgb" if has_colors else kind)
            points, colors = np.asarray(cloud.points), np.asarray(cloud.colors)
    if len(points) == 0:
        raise ValueError(
            "Open3D finds no points in it" + ", as rows of numbers between spaces" * (kind != "pcd")
        )
    paint = np.asarray(colors) if len(colors) else None
    if paint is not None and paint.dtype != np.uint8 and (paint >= 2).any():
        paint = paint / 255
    return _scene(path, kind.upper(), np.asarray(points), paint)


def _check_length(path: Path, kind: str, start: bytes) -> None:
    """Open3D makes room for as many points as a file claims, and leaves those that it lacks undefined."""
    if kind == "pcd":
        if not (data := _PCD_DATA.search(start)):
            raise EOFError
        header, is_text = start[: data.end()], data[1] == b"ascii"
        claims = {name: int(count) for name, count in _PCD_COUNT.findall(header)}
        count = max(claims.get(b"POINTS", 0), claims.get(b"WIDTH", 0) * claims.get(b"HEIGHT", 1))
    elif kind == "pts":
        header, is_text = start.split(b"\n")[0], True
        count = int(header)
    else:
        return
    check_count(path, count, path.stat().st_size)
    if is_text:
        with path.open("rb") as stream:
            stream.seek(len(header))
            if sum(not line.isspace() for line in stream) < count:
                raise EOFError


def _ends_in_colors(start: bytes) -> bool:
    """Whether the rows of an .xyz file go on with three bytes, as many programs write them."""
    rows = [line.split()[3:] for line in start.splitlines()[1:-1]]
    return bool(rows) and all(len(row) == 3 and all(map(bytes.isdigit, row)) for row in rows)


def _scene(path: Path, name: str, points: np.ndarray, colors: np.ndarray | None) -> SceneFile:
    try:
        gaussians = splats_from_points(points, colors)
    except InputError as error:
        raise InputError(f"{path} is a point cloud with too few points. {error}") from error
    notes = [f"It is a point cloud, and its {len(gaussians):,} points became discs that cover the gaps."]
    if dropped := len(points) - len(gaussians):
        notes.append(f"Dropped {dropped:,} points that repeat another or are not finite.")
    if colors is None:
        notes.append("It has no colours, so it is shaded grey.")
    return SceneFile(gaussians, f"{name} point cloud", notes)
