"""The record that marks a folder as poses that Mottle solved."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mottle.datasets.colmap.reader import PHOTOS_POINTER
from mottle.errors import InputError
from mottle.files import write_bytes, write_json

RECORD_FILE = "poses.json"
_FORMAT = "mottle poses 1"


class OtherPosesError(InputError):
    """The folder holds poses that were solved from other files, or with other options."""


@dataclass(frozen=True)
class Record:
    source: str
    fingerprint: str
    frames: int | None
    seed: int
    registered: int
    total: int
    notes: list[str]
    reference: dict[str, Any] | None
    times: dict[str, Any] | None = None  # each video frame's clip number and second; not in older files
    masks: str | None = None  # the fingerprint of the source's masks, if it had any; not in older files
    options: dict[str, str] | None = None  # further flags, where not at their defaults; not in older files
    control: str | None = None  # the digest of the source's ground control points; not in older files


def read_record(out: Path) -> Record | None:
    """What was solved into `out`, or None if it is free. A folder that holds something else is refused."""
    if not out.exists():
        return None
    if not out.is_dir():
        raise InputError(f"{out} is a file. Give a new or empty folder for the poses.")
    if all(entry.name.startswith(".") for entry in out.iterdir()):
        return None
    try:
        fields = json.loads((out / RECORD_FILE).read_bytes())
        record = Record(**fields) if fields.pop("format") == _FORMAT else None
    except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
        record = None
    if record is None:
        raise InputError(f"{out} holds other files than solved poses. Give a new or empty folder for them.")
    return record


def is_solved(folder: Path) -> bool:
    """Whether `folder` has a poses.json of Mottle's. Other programs use that name too."""
    try:
        return (folder / RECORD_FILE).is_file() and read_record(folder) is not None
    except InputError:
        return False


def known_up(capture: Path) -> tuple[float, float, float] | None:
    """+Z if `capture` is a folder of poses that were set on the Earth, whose axes are east, north and up."""
    record = read_record(capture) if is_solved(capture) else None
    return (0.0, 0.0, 1.0) if record and record.reference else None


def is_whole(out: Path) -> bool:
    """Whether the model and the pictures that the record in `out` describes are there."""
    has_pictures = (out / "images").is_dir() or (out / PHOTOS_POINTER).is_file()
    return has_pictures and (out / "sparse" / "0" / "images.bin").is_file()


def write_record(out: Path, record: Record, *, pointer: bool) -> None:
    write_json(out / RECORD_FILE, {"format": _FORMAT, **asdict(record)})
    if pointer:
        write_bytes(out / PHOTOS_POINTER, f"{record.source}\n".encode(errors="surrogateescape"))
