"""Writes files so that a reader sees the old content or the new, never a part."""

import json
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mottle.errors import InputError
from mottle.files.protection import Protection

_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}(\.\w+)?")
_HELD_OPEN = (5, 32)  # Windows' codes for "access is denied" and "used by another process"
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)  # seconds


class WriteError(InputError):
    """The system refused a write."""

    def __init__(self, path: Path, cause: OSError) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        reason = self.cause.strerror or self.cause
        return f"Cannot write {self.path}: {reason}. Choose a writable place with enough free space."


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds.

    The files of captures and runs are refused. Close the file inside the block: Windows cannot rename an open one.
    """
    Protection().refuse(path)
    temporary = path.parent / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        rename(temporary, path)
    except OSError as error:
        raise WriteError(path, error) from error
    except WriteError as error:  # of a writer that was handed the temporary path
        if error.path != temporary:
            raise
        raise WriteError(path, error.cause) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty hidden folder, whose entries move into `folder` if the block succeeds.

    It is for a result of many files, so that a failure halfway leaves no mix of old and new.
    """
    staging = folder / f".{uuid.uuid4().hex}"
    try:
        staging.mkdir(parents=True)
        yield staging
        entries, protection = sorted(staging.iterdir()), Protection()
        for entry in entries:
            protection.refuse(folder / entry.name)
        for entry in entries:
            rename(entry, folder / entry.name)
    except OSError as error:
        raise WriteError(folder, error) from error
    except WriteError as error:
        if not error.path.is_relative_to(staging):
            raise
        raise WriteError(folder / error.path.relative_to(staging), error.cause) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def rename(temporary: Path, path: Path) -> None:
    """Windows refuses while any program has either file open, as a virus scanner has for a moment."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        try:
            temporary.replace(path)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _HELD_OPEN or path.is_dir():
                raise
    raise InputError(
        f"Cannot replace {path}: another program has it open, or it is read-only. Close it, or choose another name."
    )


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files of writes that were killed. Only for a folder that nobody else is writing."""
    for path in folder.glob(".*"):
        if _TEMPORARY_NAME.fullmatch(path.name) and path.is_file():
            path.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())
