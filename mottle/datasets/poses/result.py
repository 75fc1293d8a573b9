"""The folder of solved poses. Filled from a hidden workspace, it is no capture until the last rename."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mottle.datasets.colmap.reader import PHOTOS_POINTER
from mottle.errors import InputError
from mottle.files import write_bytes, write_json

RECORD_FILE = "poses.json"
_FORMAT = "mottle poses 1"
_WORKSPACE = ".solving"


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


def read_record(out: Path) -> Record | None:
    """What is solved in `out`, or None if it is free. A folder that holds something else is refused."""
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
    has_pictures = (out / "images").is_dir() or (out / PHOTOS_POINTER).is_file()
    return record if has_pictures and (out / "sparse" / "0" / "images.bin").is_file() else None


@contextmanager
def workspace(out: Path) -> Iterator[Path]:
    """An empty folder that only this process uses. Afterwards it is gone, as is an `out` made for nothing."""
    hidden, made = out / _WORKSPACE, [folder for folder in (out, *out.parents) if not folder.exists()]
    hidden.mkdir(parents=True, exist_ok=True)
    lock = FileLock(hidden / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is solving poses into {out}. Wait for it to finish.") from None
    try:
        shutil.rmtree(hidden / "work", ignore_errors=True)  # left by a process that was killed
        (hidden / "work").mkdir()
        yield hidden / "work"
    finally:
        shutil.rmtree(hidden / "work", ignore_errors=True)
        lock.release()
        with suppress(OSError):
            (hidden / "lock").unlink(missing_ok=True)
            for folder in (hidden, *made):
                folder.rmdir()


def publish(work: Path, out: Path, record: Record) -> None:
    """Move `sparse` and perhaps `images` from `work` to `out`, in place of any earlier result."""
    write_record(work, record, pointer=not (work / "images").is_dir())  # so that a full disk stops us here
    for name in ("sparse", "images", PHOTOS_POINTER):
        if (out / name).exists():
            (out / name).rename(work / f"earlier {name}")
    for name in (RECORD_FILE, PHOTOS_POINTER, "images", "sparse"):
        if (work / name).exists():
            (work / name).replace(out / name)


def write_record(out: Path, record: Record, *, pointer: bool) -> None:
    write_json(out / RECORD_FILE, {"format": _FORMAT, **asdict(record)})
    if pointer:
        write_bytes(out / PHOTOS_POINTER, f"{record.source}\n".encode(errors="surrogateescape"))
