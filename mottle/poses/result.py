"""The folder of solved poses. Filled from a hidden workspace, it is no capture until the last rename."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mottle.datasets.colmap.reader import PHOTOS_POINTER
from mottle.datasets.notes import listed
from mottle.datasets.solved import RECORD_FILE, Record, read_record, write_record
from mottle.errors import InputError
from mottle.files import owning, recorded_files, write_record_of
from mottle.files.records import RECORD_FILE as FILES_RECORD

_WORKSPACE = ".solving"
_FOLDERS = ("images", "masks", "sparse")
_MODEL_FILES = ("cameras", "frames", "images", "points3D", "rigs")
_LAST_FILE = "images.bin"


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


def written_files(out: Path, record: Record | None) -> list[Path]:
    """The files of the result in `out`. It is refused if others lie among them, as they would be lost or mixed in."""
    ours = set(recorded_files(out))
    if record is not None and not ours:  # for early results, poses.json alone records the model and frames
        ours = {out / "sparse" / "0" / f"{name}.bin" for name in _MODEL_FILES}
        ours |= {out / "images" / name for name in record.times} if isinstance(record.times, dict) else set()
    present = [file for name in _FOLDERS for file in _files_of(out / name)]
    if others := [file.relative_to(out).as_posix() for file in present if file not in ours]:
        raise InputError(
            f"{out} holds {listed(others)}, which Mottle has no record of writing and never replaces. "
            f"Move {'them' if others[1:] else 'it'} away, or choose another --out."
        )
    return present


def publish(work: Path, out: Path, record: Record) -> None:
    """Move the model, and any pictures and masks, from `work` to `out`, in place of an earlier result."""
    write_record(work, record, pointer=not (work / "images").is_dir())  # so that a full disk stops us here
    files = [file for name in _FOLDERS for file in _files_of(work / name)]
    write_record_of(work, files + _descriptions(work))
    earlier = written_files(out, read_record(out))
    # Without this file neither result is a capture, so it goes first and comes last.
    for file in sorted(earlier, key=lambda file: file.name != _LAST_FILE):
        file.unlink()
    for folder in sorted(
        {each for file in earlier for each in file.relative_to(out).parents[:-1]}, reverse=True
    ):
        with suppress(OSError):
            (out / folder).rmdir()
    (out / PHOTOS_POINTER).unlink(missing_ok=True)
    files.sort(key=lambda file: file.name == _LAST_FILE)
    for file in (*_descriptions(work), work / FILES_RECORD, *files):
        target = out / file.relative_to(work)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def repoint(out: Path, record: Record) -> None:
    """Save `record`, whose source has moved, in place of the one in `out`."""
    ours = recorded_files(out)
    with owning(out):
        write_record(out, record, pointer=(out / PHOTOS_POINTER).is_file() or not (out / "images").is_dir())
    if ours:
        write_record_of(out, {*ours, *_descriptions(out)})


def _descriptions(folder: Path) -> list[Path]:
    return [folder / name for name in (RECORD_FILE, PHOTOS_POINTER) if (folder / name).is_file()]


def _files_of(folder: Path) -> list[Path]:
    """All but hidden files, such as a file manager leaves. A link counts as a file, wherever it leads."""
    if folder.is_symlink() or folder.is_file():
        return [folder]
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for entry in entries if not entry.name.startswith(".") for file in _files_of(entry)]
