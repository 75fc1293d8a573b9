"""Reads cameras.bin, images.bin and points3D.bin: a count, then unpadded little-endian records."""

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.assembly import Points, no_points
from mottle.datasets.colmap.records import CAMERA_MODELS, CameraRecord, ImageRecord
from mottle.errors import InputError

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # id, model, width, height; then its parameters
_IMAGE = struct.Struct("<I7dI")  # id, pose, camera; then a NUL-ended name and counted keypoints
_KEYPOINT_BYTES = 24
_POINT = np.dtype([("id", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8")])
_TRACK_ENTRY_BYTES = 8  # a counted track follows each point


def read_cameras(path: Path) -> dict[int, CameraRecord]:
    cameras, models = {}, list(CAMERA_MODELS)
    with _reading(path) as file:
        for _ in range(file.count("cameras", _CAMERA.size)):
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
        for _ in range(file.count("images", _IMAGE.size)):
            _, *pose, camera_id = file.take(_IMAGE)
            records.append(ImageRecord(file.name(), camera_id, tuple(pose)))
            file.skip(_KEYPOINT_BYTES * file.count("keypoints", _KEYPOINT_BYTES))
    return records


def read_points(path: Path) -> Points:
    packed = bytearray()
    with _reading(path) as file:
        record = struct.Struct(f"<{_POINT.itemsize}sQ")
        for _ in range(file.count("points", record.size)):
            point, track_length = file.take(record)
            packed += point
            file.skip(_TRACK_ENTRY_BYTES * track_length)
    if not packed:
        return no_points()
    points = np.frombuffer(packed, _POINT)
    return points["position"].copy(), points["color"].copy()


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
        return self.data[start:end].decode(errors="replace")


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
