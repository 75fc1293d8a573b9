"""The folder of solved poses. Filled from a hidden workspace, it is no capture until the last rename."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mottle.datasets.colmap.reader import PHOTOS_POINTER
from mottle.datasets.solved import RECORD_FILE, Record, write_record
from mottle.errors import InputError

_WORKSPACE = ".solving"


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
