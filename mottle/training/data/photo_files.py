"""Decoded photos on disk, plane after plane, so that any of their rows can be read alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import numpy as np
from torch import Tensor

from mottle.datasets.photos import Photo
from mottle.errors import InputError
from mottle.files import cache_folder
from mottle.training.problem import Pixels


class PhotoShape(NamedTuple):
    height: int
    width: int
    alpha: bool
    keep: bool

    @staticmethod
    def of(photo: Photo) -> "PhotoShape":
        return PhotoShape(
            photo.color.shape[0], photo.color.shape[1], photo.alpha is not None, photo.keep is not None
        )

    @property
    def size(self) -> int:
        return self.height * self.width * (3 + self.alpha + self.keep)

    def unpack(self, memory: Tensor) -> Pixels:
        area = self.height * self.width
        planes = iter(memory[3 * area : self.size].view(-1, self.height, self.width))
        color = memory[: 3 * area].view(self.height, self.width, 3)
        return Pixels(color, next(planes) if self.alpha else None, next(planes) if self.keep else None)


def packed(photo: Photo) -> np.ndarray:
    return np.concatenate([plane.ravel() for plane in photo if plane is not None])


def solid_share_of(photo: Photo) -> float:
    """Of its pixels, those that are neither transparent nor masked out."""
    solid = [layer[::4, ::4] > 0 for layer in (photo.alpha, photo.keep) if layer is not None]
    return float(np.all(solid, axis=0).mean())


class Filed(NamedTuple):
    shape: PhotoShape
    solid_share: float
    file: "PhotoFile"
    offset: int


class PhotoFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock, self._size = file, threading.Lock(), 0

    def append(self, photo: Photo) -> Filed:
        """Before anything is read."""
        filed = Filed(PhotoShape.of(photo), solid_share_of(photo), self, self._size)
        with writing_cache():
            self._file.write(packed(photo).data)
            self._file.flush()
        self._size += filed.shape.size
        return filed

    def read(self, offset: int, into: np.ndarray) -> None:
        with self._lock:
            self._file.seek(offset)
            size = self._file.readinto(into.data)  # type: ignore[attr-defined]
        if size != into.size:
            raise InputError(
                f"The photo cache in {cache_folder()} was cut short. Check the disk, then --resume."
            )

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()


@contextmanager
def writing_cache() -> Iterator[None]:
    folder = cache_folder()  # the system's temporary folder is often memory itself
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"The photos that do not fit in memory cannot be kept in {folder}: {error.strerror or error}. "
            "Set MOTTLE_CACHE to a folder with room, raise --photo-memory or lower --max-size."
        ) from error
