"""Decides whether files may be written, before any work is spent on them."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mottle.errors import InputError
from mottle.files.paths import user_path
from mottle.files.protection import Protection


def check_output(path: os.PathLike[str] | str) -> Path:
    """The file that a Python function is asked to write. As with `open` it may exist, unless it is protected."""
    path = user_path(path)
    Protection().refuse(path)
    _require_a_name_for_a_file(path)
    require_writable(path.parent, path)
    return path


def check_outputs(paths: Iterable[Path], *, overwrite: bool, reads: Iterable[Path] = ()) -> None:
    """For all the files that a command will write. It never replaces those that it `reads`. Nothing is created."""
    paths, protection = list(paths), Protection()
    existing = [path for path in paths if os.path.lexists(path)]
    inputs = {_identity(path) for path in reads} - {None} if existing else set()
    for path in existing:
        if _identity(path) in inputs:
            raise InputError(f"Writing {path} would overwrite what is read. Choose another name.")
    for path in paths:
        protection.refuse(path)
        protection.refuse_run_file(path)
        protection.refuse_among_photos(path)
        _require_a_name_for_a_file(path)
    if existing and not overwrite:
        which = (
            f"{existing[0]} and {len(existing) - 1:,} more exist" if existing[1:] else f"{existing[0]} exists"
        )
        raise InputError(
            f"{which} already. Choose another name, or pass --overwrite to replace {'them' if existing[1:] else 'it'}."
        )
    for folder, path in {path.parent: path for path in reversed(paths)}.items():
        require_writable(folder, path)


def require_writable(folder: Path, target: Path) -> None:
    """Raise unless a file can be made in `folder`, or `folder` itself can be made."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Choose a writable place."
        ) from error


def _require_a_name_for_a_file(path: Path) -> None:
    try:
        path.stat()
    except FileNotFoundError:
        return
    except OSError as error:  # such as a name that is too long
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name or place.") from error
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise InputError(f"Cannot write {path}: it is {kind}. Give the name of a file.")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of one file: links, and other letter cases where those do not count."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
