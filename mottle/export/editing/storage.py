"""edits.json, the file in which a run keeps its edits."""

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.export.editing.operations import (
    CleanUp,
    Crop,
    Delete,
    Edit,
    KeepSubject,
    Level,
    MinOpacity,
    RemoveFloaters,
    Scale,
)
from mottle.files import owning, write_bytes
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.regions import Box, Sphere
from mottle.scene.similarity import as_float64

EDITS_FILE = "edits.json"
FORMAT_VERSION = 1

_LOCK_FILE = ".edits.lock"
_LOCK_SECONDS = 30
_BY_ROW: dict[str, type[Delete] | type[CleanUp]] = {
    "delete": Delete,
    "remove_floaters": RemoveFloaters,
    "keep_subject": KeepSubject,
}

Step = tuple[Edit, ...]  # what one command or one click did, and one undo takes back


@dataclass(frozen=True, eq=False)
class Record:
    cameras: str  # the fingerprint of the run's, which stand for the frame in which it was trained
    steps: tuple[Step, ...] = ()
    undone: tuple[Step, ...] = ()  # the next to be redone is first


def scene_fingerprint(gaussians: Gaussians) -> str:
    return hashlib.sha256(gaussians.means.detach().float().cpu().numpy().tobytes()).hexdigest()[:32]


def cameras_fingerprint(cameras: Mapping[str, Camera]) -> str:
    """Of their poses alone, so that the size of the photos does not count."""
    poses = [
        as_float64(cameras[name].camera_from_world).float().numpy().tobytes() for name in sorted(cameras)
    ]
    return hashlib.sha256(b"".join(poses)).hexdigest()[:32]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only one to change the run's edits. A reader needs no lock, since the file is replaced whole."""
    lock = filelock.FileLock(folder / _LOCK_FILE, timeout=_LOCK_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another process is editing {folder}. Try again when it has finished.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write in {folder}: {error.strerror or error}. Copy the run to a writable place to edit it."
        ) from error
    try:
        yield
    finally:
        lock.release()


def read_bytes(folder: Path) -> bytes | None:
    try:
        return (folder / EDITS_FILE).read_bytes()
    except FileNotFoundError:
        return None


def write_record(folder: Path, record: Record) -> bytes:
    """Returns what it wrote."""
    lists = {"steps": record.steps, "undone": record.undone}
    fields = {name: [[_to_json(edit) for edit in step] for step in steps] for name, steps in lists.items()}
    text = json.dumps(
        {"version": FORMAT_VERSION, "cameras": record.cameras, **fields}, indent=1, allow_nan=False
    )
    with owning(folder):
        write_bytes(folder / EDITS_FILE, data := (text + "\n").encode())
    return data


def parse_record(data: bytes, folder: Path) -> Record:
    try:
        fields = json.loads(data)
        if (version := int(fields["version"])) <= FORMAT_VERSION:
            steps, undone = (
                tuple(tuple(map(_from_json, step)) for step in fields[name]) for name in ("steps", "undone")
            )
            return Record(str(fields["cameras"]), steps, undone)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, InputError, zlib.error) as error:
        raise InputError(
            f"{folder / EDITS_FILE} is damaged ({error!r}). Remove it to use the run without its edits."
        ) from error
    raise InputError(
        f"{folder / EDITS_FILE} has format version {version}, from a newer Mottle. Upgrade Mottle to open it."
    )


def _to_json(edit: Edit) -> dict[str, Any]:
    match edit:
        case Crop(Box(low, high, wxyz), invert):
            # JSON has no infinity, so an open side is null.
            ends = [[value if math.isfinite(value) else None for value in end] for end in (low, high)]
            return {"kind": "box", "low": ends[0], "high": ends[1], "wxyz": wxyz, "invert": bool(invert)}
        case Crop(Sphere(center, radius), invert):
            return {"kind": "sphere", "center": center, "radius": radius, "invert": bool(invert)}
        case MinOpacity(opacity):
            return {"kind": "min_opacity", "opacity": float(opacity)}
        case Scale(factor):
            return {"kind": "scale", "factor": float(factor)}
        case Level():
            return {
                "kind": "level",
                **{name: as_float64(vector).tolist() for name, vector in vars(edit).items()},
            }
    assert isinstance(edit, Delete | CleanUp) and edit.rows is not None
    kind = next(name for name, each in _BY_ROW.items() if type(edit) is each)
    bits = zlib.compress(np.packbits(edit.rows.numpy()).tobytes(), 1)
    return {
        "kind": kind,
        "scene": edit.scene,
        "count": len(edit.rows),
        "rows": base64.b64encode(bits).decode(),
    }


def _from_json(fields: dict[str, Any]) -> Edit:
    match fields["kind"]:
        case "box":
            low = tuple(-math.inf if value is None else value for value in fields["low"])
            high = tuple(math.inf if value is None else value for value in fields["high"])
            return Crop(Box(low, high, fields["wxyz"]), bool(fields["invert"]))
        case "sphere":
            return Crop(Sphere(fields["center"], fields["radius"]), bool(fields["invert"]))
        case "min_opacity":
            return MinOpacity(float(fields["opacity"]))
        case "scale":
            return Scale(float(fields["factor"]))
        case "level":
            return Level(*(as_float64(fields[name]) for name in ("up", "origin", "forward")))
    return _BY_ROW[fields["kind"]](_rows(fields["rows"], int(fields["count"])), str(fields["scene"]))


def _rows(text: str, count: int) -> Tensor:
    size = (count + 7) // 8
    bits = zlib.decompressobj().decompress(base64.b64decode(text, validate=True), max(size, 0) + 1)
    if len(bits) != size:
        raise ValueError("a selection has the wrong length")
    return torch.from_numpy(np.unpackbits(np.frombuffer(bits, np.uint8), count=count).astype(bool))
