"""Opens text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path
from typing import TextIO

from mottle.errors import InputError

MAX_DOCUMENT_BYTES = 256 << 20  # of a file that is parsed whole; 100,000 cameras take about half

_FORGIVING = "mottle-windows-1252"  # bytes that are no UTF-8 are most likely accents typed on Windows


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_FORGIVING, _as_windows_1252)


def decode_name(data: bytes) -> str:
    return data.decode("utf-8", _FORGIVING)


def open_text(path: Path) -> TextIO:
    """The file as text, from UTF-8, -16 or -32 with or without a mark, or Windows-1252; any line ends."""
    with path.open("rb") as file:
        start = file.read(4)
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        encoding = "utf-32"
    elif start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        encoding = "utf-16"
    else:
        zeros = [index for index, byte in enumerate(start) if byte == 0]
        encoding = "utf-16-le" if zeros == [1, 3] else "utf-16-be" if zeros == [0, 2] else "utf-8-sig"
    return path.open(encoding=encoding, errors=_FORGIVING)


def read_text(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{path} has {size >> 20:,} MiB, but a camera file may have {MAX_DOCUMENT_BYTES >> 20} at most. "
            "Export the cameras alone, or as a COLMAP model."
        )
    with open_text(path) as file:
        return file.read()


def first_line(path: Path) -> str:
    """The start of the first line that is not blank."""
    return next(iter(beginning(path).strip().splitlines()), "")


def beginning(path: Path) -> str:
    with open_text(path) as file:
        return file.read(4096)


def shown(value: object) -> str:
    """`value` for a message: quoted, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= 64 else text[:61] + "..."
