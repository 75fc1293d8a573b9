"""PLY files as tables of rows, whatever those hold.

This is the only module that imports plyfile, which is under the GPL.
"""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError

from mottle.errors import InputError
from mottle.files import replacing
from mottle.scene.gaussians import Origin

MAX_HEADER_BYTES = 1 << 20
POSITION = ["x", "y", "z"]

_ELEMENT_LINE = re.compile(rb"^([ \t]*element[ \t]+\S+[ \t]+)(\S+)", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class PlyFile:
    path: Path
    tables: dict[str, np.ndarray]  # one structured array per element
    comments: list[str]
    leading_comments: int = 0  # how many of them stand before the first element

    def properties(self, element: str) -> tuple[str, ...]:
        return (self.tables[element].dtype.names or ()) if element in self.tables else ()

    def columns(self, element: str, names: Sequence[str], dtype: type = np.float32) -> np.ndarray:
        """[N, len(names)] values of the named properties. It may be a view of the table."""
        for name in names:
            if name not in self.properties(element) or self.tables[element].dtype[name].hasobject:
                raise InputError(
                    f"{self.path} lacks the {element} property '{name}'. "
                    "Export it again from the tool that made it."
                )
        if not names:
            return np.empty((len(self.tables[element]), 0), dtype)
        with np.errstate(all="ignore"):
            if self.tables[element].dtype.hasobject:  # a table with lists has no plain view
                return np.stack([self.tables[element][name] for name in names], axis=1).astype(dtype)
            return structured_to_unstructured(self.tables[element][list(names)], dtype=dtype)

    def versioned_comments(self, start: str) -> list[str]:
        """The comments of one kind. `start` ends in the version that can be read."""
        comments = [each for each in self.comments if each.startswith(start.rsplit(" ", 1)[0] + " ")]
        for comment in comments:
            if not comment.startswith(start):
                raise InputError(
                    f"{self.path} has '{comment}', from a newer Mottle. Upgrade Mottle to open it."
                )
        return comments

    @property
    def origin(self) -> Origin:
        """The point that positions are measured from."""
        for comment in self.comments:
            if comment.lower().startswith("offset:"):
                try:
                    x, y, z = map(float, comment[len("offset:") :].replace(",", " ").split())
                except ValueError:
                    continue  # some other tool's use of the word
                if all(map(math.isfinite, (x, y, z))):
                    return x, y, z
        return 0.0, 0.0, 0.0


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def origin_comments(origin: Origin) -> list[str]:
    return ["Offset: " + " ".join(repr(float(value)) for value in origin)] if any(origin) else []


def as_table(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """`values` [N, len(names)] seen as a structured array."""
    return np.ascontiguousarray(values).reshape(-1).view([(name, values.dtype) for name in names])


def write_tables(path: Path, tables: dict[str, np.ndarray], comments: Sequence[str] = ()) -> None:
    elements = [PlyElement.describe(table, name) for name, table in tables.items()]
    with replacing(Path(path)) as temporary, temporary.open("wb") as stream:
        PlyData(elements, byte_order="<", comments=list(comments)).write(stream)


def read_tables(path: Path) -> PlyFile:
    """The elements of a PLY file, except a mesh's faces and what follows them."""
    path = Path(path)
    with _opened(path) as (stream, header, counts):
        size = path.stat().st_size
        tables: dict[str, np.ndarray] = {}
        for element, count in zip(header.elements, counts, strict=True):
            if _has_lists(element):
                if "vertex" not in tables:
                    tables = _read_ragged(path, header, counts, size)
                break
            _check_count(element, count, header.text, size - stream.tell())
            tables[element.name] = _read_element(stream, header, element, count)
    return PlyFile(path, tables, _comments(header), len(header.comments))


def vertex_blocks(path: Path, rows: int) -> Iterator[PlyFile]:
    """Files of `rows` vertices each, and at least one. Only an unusual layout is read in one piece."""
    with _opened(path) as (stream, header, counts):
        if counts and (element := header.elements[0]).name == "vertex" and not _has_lists(element):
            _check_count(element, counts[0], header.text, path.stat().st_size - stream.tell())
            for start in range(0, max(counts[0], 1), rows):
                table = _read_element(stream, header, element, min(rows, counts[0] - start))
                yield PlyFile(path, {"vertex": table}, _comments(header))
            return
    yield read_tables(path)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, PlyData, list[int]]]:
    try:
        with path.open("rb") as stream:
            yield stream, *_read_header(stream)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (PlyParseError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a whole PLY file: {error}. Copy or export it again.") from error


def _comments(header: PlyData) -> list[str]:
    return [comment.strip() for owner in (header, *header.elements) for comment in owner.comments]


def _read_header(stream: BinaryIO) -> tuple[PlyData, list[int]]:
    """The header with empty elements, and the counts that it claims.

    plyfile would allocate whatever a count asks for, so it sees the counts only once they are checked.
    """
    start = stream.read(MAX_HEADER_BYTES)
    if not start.startswith(b"ply"):
        raise ValueError("it does not start with 'ply'")
    end = re.search(rb"^end_header[ \t]*\r?\n", start, re.MULTILINE)
    if end is None:
        raise ValueError("its header has no end")
    stream.seek(end.end())
    text = start[: end.start()].decode("ascii", "ignore").encode().replace(b"\r", b"") + b"end_header\n"
    counts = [int(count) for _, count in _ELEMENT_LINE.findall(text)]
    return PlyData.read(io.BytesIO(_ELEMENT_LINE.sub(rb"\g<1>0", text)), mmap=False), counts


def _has_lists(element: PlyElement) -> bool:
    return any(isinstance(each, PlyListProperty) for each in element.properties)


def _check_count(element: PlyElement, count: int, text: bool, bytes_left: int) -> None:
    least_row = len(element.properties) if text or _has_lists(element) else element.dtype().itemsize
    if count < 0 or count * max(least_row, 1) > bytes_left:
        raise ValueError(
            f"its header claims {count:,} {element.name} rows, but the file ends after "
            f"{bytes_left // max(least_row, 1):,} at most"
        )


def _read_element(stream: BinaryIO, header: PlyData, element: PlyElement, count: int) -> np.ndarray:
    if count == 0 or not element.properties:
        return element.data
    if not header.text:
        # Mapped, since every column is copied anyway. Windows can replace the file once the table is gone.
        start = stream.tell()
        mapped = np.memmap(stream, element.dtype(header.byte_order), "r", start, count)
        stream.seek(start + mapped.nbytes)
        return np.asarray(mapped)
    with warnings.catch_warnings(action="ignore"):  # about blank lines
        table = np.loadtxt(iter(stream.readline, b""), element.dtype(), max_rows=count, ndmin=1)
    if len(table) < count:
        raise ValueError(f"it ends before its last {element.name} row")
    return table


def _read_ragged(path: Path, header: PlyData, counts: list[int], size: int) -> dict[str, np.ndarray]:
    """Every element of a file whose rows differ in length, which only plyfile's slow loop can follow."""
    for element, count in zip(header.elements, counts, strict=True):
        _check_count(element, count, header.text, size)
    return {element.name: element.data for element in PlyData.read(str(path), mmap=False)}
