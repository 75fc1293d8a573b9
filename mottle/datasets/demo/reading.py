"""The demo capture, for programs that have no photos yet."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mottle.datasets.capture import Capture
from mottle.datasets.demo.writing import write_demo_capture
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.files import user_path


def demo_capture(folder: Path | str = "demo-capture") -> Capture:
    """The toy island of `mottle demo`: 48 small photos with transparency, 6 of them held out, and 5,000 points.

    The first call ray-traces it into `folder`, and later ones read it from there. Nothing is downloaded.
    """
    folder = user_path(folder)
    if not (folder / "transforms_train.json").is_file():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists, and is not the demo capture. Remove it, or name another.")
        _write_whole(folder)
    return read_capture(folder)


def _write_whole(folder: Path) -> None:
    """Trace it in a hidden folder first, so that an interrupted call leaves nothing in the way of the next."""
    try:
        (parent := folder.resolve().parent).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=parent) as hidden:
            write_demo_capture(staged := Path(hidden, "capture"))
            folder.mkdir(exist_ok=True)
            for entry in sorted(staged.iterdir()):  # transforms_train.json comes last
                entry.rename(folder / entry.name)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror or error}. Name a writable place."
        ) from error
