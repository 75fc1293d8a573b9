"""How Mottle knows its own pictures, videos and runs. The mark is inside the file, so it survives a move or a copy."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

MARK = "Drawn by Mottle"  # the comment of a picture or a video
RUN_FILE = "run.json"
PREVIEW_FOLDER = "previews"

_MARKED_PICTURES = (".png", ".jpg", ".jpeg")
_MARKED_VIDEOS = (".mp4", ".mov", ".mkv", ".webm")
_HEADER_BYTES = (
    1024  # Pillow writes a comment before the pixels, and Mottle gives it nothing else to write there
)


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
    if suffix in _MARKED_PICTURES and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return MARK.encode() in file.read(_HEADER_BYTES)
    if suffix in _MARKED_VIDEOS and path.is_file():
        import av

        with suppress(av.FFmpegError, OSError), av.open(str(path), metadata_errors="replace") as video:
            return MARK in video.metadata.values()
    return False


def is_run(folder: Path) -> bool:
    """Whether `folder` has a run.json of Mottle's, in any version. Other programs use that name too."""
    with suppress(OSError, ValueError, RecursionError):
        if (folder / RUN_FILE).is_file():
            fields = json.loads((folder / RUN_FILE).read_bytes())
            return (
                isinstance(fields, dict) and {"version", "capture", "settings", "held_out"} <= fields.keys()
            )
    return False
