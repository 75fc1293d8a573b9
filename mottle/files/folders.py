"""Writes a result that is one named file and many more in the folders beside it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mottle.errors import InputError
from mottle.files.outputs import check_outputs
from mottle.files.records import recorded_files, write_record_of
from mottle.files.writing import rename, staged


@contextmanager
def replacing_folder(index: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty hidden folder, whose files move in beside `index` if the block succeeds, `index` last.

    The files of an earlier result of that name are replaced or deleted, as far as they are unchanged. Any other
    file that is in the way is refused unless `overwrite`, since the caller has named only `index`.
    """
    folder, record = index.parent, _record_of(index)
    with staged(folder) as staging:
        yield staging
        files = [file for file in sorted(staging.rglob("*")) if file.is_file()]
        names = sorted(
            (file.relative_to(staging) for file in files), key=lambda name: name.name == index.name
        )
        earlier = set(recorded_files(folder, record))
        check_beside(index, [folder / name for name in names], overwrite=overwrite)
        write_record_of(staging, files, record)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name in (Path(record), *names):
            rename(staging / name, folder / name)
        for file in earlier - {folder / name for name in names}:
            file.unlink()
            with suppress(OSError):
                file.parent.rmdir()
        for entry in sorted(staging.rglob("*"), reverse=True):
            entry.rmdir()


def check_beside(index: Path, files: list[Path], *, overwrite: bool) -> None:
    """Raise unless `replacing_folder` may write these `files`."""
    existing = [file for file in files if file != index and os.path.lexists(file)]
    # Of the thousands that may be new, one of each kind tells whether the place is protected.
    check_outputs([*existing, *{file.suffix: file for file in files}.values()], overwrite=True)
    if existing and not overwrite:
        earlier = set(recorded_files(index.parent, _record_of(index)))
        if others := [file for file in existing if file not in earlier]:
            raise InputError(
                f"{index} comes with a file {others[0]}, and one exists already that is not Mottle's. "
                "Choose an empty folder, or pass --overwrite to replace it."
            )


def _record_of(index: Path) -> str:
    return f".mottle-{index.stem}.json"
