"""Hands the photos that were decoded for solving poses on to training, so that each is decoded once."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from PIL import Image, ImageFile

from mottle.datasets.webp import loaded
from mottle.gpu.host_memory import free_host_bytes

MEMORY_SHARE = 1 / 8  # of what is free; photos beyond it are decoded again


@dataclass
class _Cache:
    side: int
    room: float  # bytes
    images: dict[tuple[int, ...], Image.Image] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_active: list[_Cache] = []


@contextmanager
def sharing(side: int) -> Iterator[None]:
    """Within this, `load` can keep photos for a later reader, which will draft them to a longer `side` of that."""
    _active.append(_Cache(side, MEMORY_SHARE * free_host_bytes()))
    try:
        yield
    finally:
        _active.pop()


def shared_side() -> int:
    """The side that the later reader will ask for, or 0 if there is none."""
    return _active[-1].side if _active else 0


def load(image: Image.Image, *, keep: bool) -> Image.Image:
    """`image` with its pixels. They are the kept ones only if decoding would give exactly those."""
    if not _active or not isinstance(image, ImageFile.ImageFile) or not image.filename:
        return loaded(image)
    # Not by name, since frames are moved into place after solving.
    cache, file = _active[-1], os.stat(image.filename)  # noqa: PTH116 (the name may be bytes)
    key = file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, *image.size
    if (kept := cache.images.pop(key, None)) is not None:
        return kept
    image = loaded(image)
    size = 4 * image.width * image.height
    with cache.lock:
        keep = keep and size <= cache.room and file.st_ino != 0  # some file systems number no files
        cache.room -= size * keep
    if keep:
        cache.images[key] = image.copy()
    return image
