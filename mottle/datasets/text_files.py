"""Opens text files as editors and spreadsheets save them. chardet tells their encoding."""

from pathlib import Path
from typing import TextIO

import chardet

from mottle.errors import InputError

MAX_DOCUMENT_BYTES = 256 << 20  # of a file that is parsed whole; 100,000 cameras take about half

_OF_FILES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_OF_LINES = ("utf-8", "cp1252")  # a file that was joined from two may have both


def _encoding(data: bytes, choices: tuple[str, ...]) -> str:
    guess = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=choices, no_match_encoding="utf-8"
    )
    return guess["encoding"] or "utf-8"


def open_text(path: Path) -> TextIO:
    """The file as Unicode with any line ends. Other bytes are escaped as in file names; see `unescaped`."""
    with path.open("rb") as file:
        encoding = _encoding(file.read(4096), _OF_FILES).lower()
    return path.open(
        encoding=encoding, errors="surrogateescape" if encoding.startswith("utf-8") else "replace"
    )


def unescaped(text: str) -> str:
    """A line of `open_text`, or a file's name, with the bytes that were no Unicode decoded."""
    return text if text.isascii() else decode_name(text.encode(errors="surrogateescape"))


def decode_name(data: bytes) -> str:
    # The line's end tells chardet that a last accent is no UTF-8 character cut short.
    return data.decode("ascii" if data.isascii() else _encoding(data + b"\n", _OF_LINES), "replace")


def read_text(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> str:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"{path} has {size >> 20:,} MiB, but a camera file may have {limit >> 20:,} at most. "
            "Export the cameras alone, or as a COLMAP model."
        )
    with open_text(path) as file:
        return "".join(map(unescaped, file))


def beginning(path: Path) -> str:
    """Enough to recognise the file by."""
    with open_text(path) as file:
        return file.read(1 << 14)


def shown(value: object) -> str:
    """`value` for a message: quoted, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= 64 else text[:61] + "..."
