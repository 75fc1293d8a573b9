"""How Mottle knows its own pictures, videos and runs. The mark is inside the file, so it survives a move or a copy."""

import json
import struct
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

MARK = "Drawn by Mottle"  # the comment of a picture or a video
RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.npz"
PREVIEW_FOLDER = "previews"
TIFF_SUFFIXES = (".tif", ".tiff")

_MARKED = (".png", ".jpg", ".jpeg", ".mp4", ".mov", ".mkv", ".webm")
_INDEXED_AT_THE_END = (".mp4", ".mov")  # FFmpeg puts their comment last; the others have it before any pixel
_SEARCHED_BYTES = 2048


def picture_mark() -> dict[str, Any]:
    """The arguments of Pillow's `save` that mark a PNG or JPEG file."""
    from PIL.PngImagePlugin import PngInfo

    text = PngInfo()
    text.add_text("Comment", MARK)
    return {"pnginfo": text, "comment": MARK}


def is_own_output(path: Path) -> bool:
    """Whether `path` is a picture or a video that Mottle drew, or a run's folder of previews."""
    if path.name == PREVIEW_FOLDER:  # early runs did not mark their pictures
        return is_run(path.parent)
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES:
        return _description_of(path) == MARK
    with suppress(OSError):
        if suffix in _MARKED and path.is_file():
            with path.open("rb") as file:
                file.seek(
                    max(path.stat().st_size - _SEARCHED_BYTES, 0) if suffix in _INDEXED_AT_THE_END else 0
                )
                return MARK.encode() in file.read(_SEARCHED_BYTES)
    return False


def _description_of(tiff: Path) -> object:
    """Its tags may lie anywhere in the file. Pillow cannot open every kind of pixels, so only they are read."""
    from PIL import ExifTags
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with suppress(OSError, SyntaxError, ValueError, OverflowError, struct.error):
        if tiff.is_file():
            with tiff.open("rb") as file, warnings.catch_warnings(action="ignore"):
                header = file.read(16)
                tags = ImageFileDirectory_v2(header if header[2:3] == b"+" else header[:8])  # + is BigTIFF
                file.seek(tags.next)
                tags.load(file)
                return tags.get(ExifTags.Base.ImageDescription)
    return None


def is_run(folder: Path) -> bool:
    """Whether `folder` has a run.json of Mottle's, in any version. Other programs use that name too."""
    with suppress(OSError, ValueError, RecursionError):
        if (folder / RUN_FILE).is_file():
            fields = json.loads((folder / RUN_FILE).read_bytes())
            return (
                isinstance(fields, dict) and {"version", "capture", "settings", "held_out"} <= fields.keys()
            )
    return False


def is_training_folder(folder: Path) -> bool:
    """Whether training has written here. A checkpoint still shows that when run.json is lost or damaged."""
    if is_run(folder):
        return True
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(folder / CHECKPOINT_FILE) as archive:
        return "header.json" in archive.namelist()  # which no archive that NumPy writes has
    return False
