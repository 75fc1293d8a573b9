"""The record of the files that Mottle wrote into a folder of its own making. It deletes no others there."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mottle.files.writing import write_json

RECORD_FILE = ".mottle-files.json"


def write_record_of(folder: Path, files: Iterable[Path], name: str = RECORD_FILE) -> None:
    """Record `files`, which lie in `folder` or below it, with their present content, in place of any earlier record.

    Paths are kept relative, so the record may be moved together with its files.
    """
    digests = {file.relative_to(folder).as_posix(): _digest(file) for file in sorted(files)}
    write_json(folder / name, {"version": 1, "sha256": digests})


def recorded_files(folder: Path, record: str = RECORD_FILE) -> list[Path]:
    """The recorded files that are still as Mottle wrote them. One that was changed or replaced is the user's."""
    try:
        digests = dict(json.loads((folder / record).read_bytes())["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return []
    home, files = folder.resolve(), []
    for name, digest in digests.items():
        with suppress(OSError, ValueError):
            # The first test fails for a link, and for a name that leads out of the folder.
            is_inside = (home / name).resolve() == home / name and (home / name).is_relative_to(home)
            if is_inside and (home / name).is_file() and _digest(home / name) == digest:
                files.append(folder / name)
    return files


def remove_recorded(folder: Path) -> None:
    """Delete the recorded files, the folders below `folder` that this leaves empty, and the record."""
    files = recorded_files(folder)
    for file in files:
        file.unlink()
    inner = {folder / parent for file in files for parent in file.relative_to(folder).parents[:-1]}
    for each in sorted(inner, reverse=True):
        with suppress(OSError):
            each.rmdir()
    (folder / RECORD_FILE).unlink(missing_ok=True)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
