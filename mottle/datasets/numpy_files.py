"""Opens NumPy's files without unpickling anything."""

import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mottle.errors import InputError

_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError),
    *(KeyError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def map_array(path: Path) -> np.ndarray:
    """Of an .npy file. Mapping refuses a shape that the file is too short for."""
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")


def read_archived(path: Path, name: str) -> np.ndarray:
    """One array of an .npz file."""
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def point_table(array: np.ndarray, path: Path, columns: int) -> np.ndarray:
    """The first `columns` of `array`, which has a row for each point."""
    if array.ndim != 2 or array.shape[1] < columns or array.dtype.kind not in "fiu":
        raise InputError(
            f"{path} holds {array.dtype} of shape {list(array.shape)}, not {columns} numbers for each point. "
            "Export it again, or remove it to go on without points."
        )
    with np.errstate(all="ignore"):
        return np.array(array[:, :columns], np.float64)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except _DAMAGE as error:
        raise InputError(f"{path} is no whole NumPy array of numbers: {error}. Copy it again.") from error
