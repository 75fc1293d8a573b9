"""Reads cameras.bin, images.bin and points3D.bin: a count, then unpadded little-endian records."""

import mmap
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mottle.datasets.colmap.records import CAMERA_MODELS, CameraRecord, ImageRecord
from mottle.datasets.finding import refuse_too_many
from mottle.datasets.points import Points
from mottle.datasets.text_files import decode_name
from mottle.errors import InputError

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; then its parameters
_IMAGE = struct.Struct("<I7dI")  # id, pose, camera; then a NUL-ended name and counted keypoints
_KEYPOINT_BYTES = 24
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3)])
_POINT_BYTES = _POINT.itemsize + 16  # with its error and the length of its track
_TRACK_ENTRY_BYTES = 8
_WORTH_COMPILING = 500_000  # points

BLOCK = 1 << 24  # bytes of points that are read at once


def read_cameras(path: Path) -> dict[int, CameraRecord]:
    cameras, models = {}, list(CAMERA_MODELS)
    with _reading(path) as file:
        refuse_too_many(count := file.count("cameras", _CAMERA.size), path)
        for _ in range(count):
            camera_id, model, width, height = file.take(_CAMERA)
            if not 0 <= model < len(models):
                raise InputError(
                    f"Camera {camera_id} of {path} has the unknown model number {model}. If a newer COLMAP "
                    "wrote it, run `colmap image_undistorter`; otherwise export the model again."
                )
            parameters = file.take(struct.Struct(f"<{len(CAMERA_MODELS[models[model]])}d"))
            cameras[camera_id] = CameraRecord(models[model], width, height, parameters)
    return cameras


def read_images(path: Path) -> list[ImageRecord]:
    records = []
    with _reading(path) as file:
        refuse_too_many(count := file.count("images", _IMAGE.size), path)
        for _ in range(count):
            _, *pose, camera_id = file.take(_IMAGE)
            records.append(ImageRecord(file.name(), camera_id, tuple(pose)))
            file.skip(_KEYPOINT_BYTES * file.count("keypoints", _KEYPOINT_BYTES))
    return records


def point_blocks(path: Path) -> Iterator[Points]:
    with _reading(path) as file, path.open("rb") as stream:  # what is read and not mapped can be let go of
        left = file.count("points", _POINT_BYTES)
        walk = _walk if left < _WORTH_COMPILING else _compiled_walk()
        while left:
            stream.seek(file.offset)
            data = stream.read(BLOCK)
            starts = np.empty(min(left, len(data) // _POINT_BYTES), np.int64)
            count, size = walk(data, starts)
            file.skip(size or _POINT_BYTES)
            left -= count
            windows = sliding_window_view(np.frombuffer(data, np.uint8), _POINT.itemsize)
            points = windows[starts[:count]].view(_POINT)[:, 0]
            yield points["position"].copy(), points["color"].copy()


def _walk(data: bytes, starts: np.ndarray) -> tuple[int, int]:
    """Fill `starts` with the offsets of the points in `data`. Returns their count and where the last ends."""
    count = offset = 0
    while count < len(starts) and offset + _POINT_BYTES <= len(data):
        starts[count] = offset
        count, offset, track = count + 1, offset + _POINT_BYTES, 0
        for back in range(1, 9):  # capped so that it cannot overflow
            track = min(256 * track + data[offset - back], 1 << 48)
        offset += _TRACK_ENTRY_BYTES * track
    return count, offset


@cache
def _compiled_walk() -> Callable[[bytes, np.ndarray], tuple[int, int]]:
    import numba

    return numba.njit(_walk)


class _Cursor:
    """A position in a file, which refuses to pass its end."""

    def __init__(self, path: Path, data: mmap.mmap | bytes) -> None:
        self.path, self.data, self.size, self.offset = path, data, len(data), 0

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is cut short or damaged: {cause}. Copy or export the model again.")

    def skip(self, size: int) -> None:
        self.offset += size
        if self.offset > self.size:
            raise self.damaged(f"it ends inside a record, after {self.size:,} bytes")

    def take(self, layout: struct.Struct) -> tuple[Any, ...]:
        self.skip(layout.size)
        return layout.unpack_from(self.data, self.offset - layout.size)

    def count(self, what: str, least_bytes_each: int) -> int:
        (count,) = self.take(_COUNT)
        if count * least_bytes_each > self.size - self.offset:
            raise self.damaged(f"it announces {count:,} {what} with {self.size - self.offset:,} bytes left")
        return count

    def name(self) -> str:
        start, end = self.offset, self.data.find(b"\0", self.offset)
        self.skip((end if end >= 0 else self.size) + 1 - start)
        return decode_name(self.data[start : min(end, start + 4096)])


@contextmanager
def _reading(path: Path) -> Iterator[_Cursor]:
    """A cursor that must end at the end of the file. Mapped, since keypoints can fill gigabytes."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise _Cursor(path, b"").damaged("it is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(path, data)
            yield cursor
            if cursor.offset < cursor.size:
                raise cursor.damaged(f"{cursor.size - cursor.offset:,} bytes follow its last record")
