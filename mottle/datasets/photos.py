"""Loads the photos of views as the pinhole pictures that training compares with, and writes pictures."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.capture import View
from mottle.datasets.lens import Calibration, undistort
from mottle.errors import InputError
from mottle.files import replacing
from mottle.scene.camera import Camera

MAX_THREADS = 16
PIXELS_IN_FLIGHT = 200_000_000  # bounds the memory of the threads when photos are very large
OVERSAMPLING = 2  # steps before the last resize work at this multiple of the final size, so they do not blur

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_ENCODERS: dict[str, dict[str, Any]] = {".png": {"format": "PNG"}, ".jpg": _JPEG, ".jpeg": _JPEG}


def load_photos(
    views: Iterable[View], *, max_size: int | None, background: tuple[float, float, float]
) -> Iterator[tuple[Camera, np.ndarray]]:
    """Each view's camera, within `max_size`, and its uint8 photo [H, W, 3] over `background`, in order."""
    if max_size is not None and max_size < 1:
        raise InputError(f"--max-size {max_size} leaves no pixels; give the longest side, such as 1600.")
    views = list(views)
    largest = max((view.camera.width * view.camera.height for view in views), default=1)
    threads = max(1, min(os.cpu_count() or 1, MAX_THREADS, PIXELS_IN_FLIGHT // largest))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="photos")
    pending: deque[Future[tuple[Camera, np.ndarray]]] = deque()
    try:
        for view in views:
            pending.append(pool.submit(_load_photo, view, max_size, background))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _load_photo(
    view: View, max_size: int | None, background: tuple[float, float, float]
) -> tuple[Camera, np.ndarray]:
    camera = view.camera.limited_to(max_size)
    working = view.camera.limited_to(None if max_size is None else OVERSAMPLING * max_size)
    with images.opened(view.path) as file:
        _check_size(view, images.stored_size(file))
        # A JPEG can be decoded at a half, a quarter or an eighth of its size, for that much less work.
        draft = None if view.turned else file.draft(None, (working.width, working.height))
        # Compositing is linear, so doing it first equals resizing premultiplied colours.
        image = images.decode(file, turned=view.turned, background=background)
    extent = draft[1] if draft else None  # a draft's last row and column may be partly padding
    if view.lens is not None:
        image = image.resize((working.width, working.height), Image.Resampling.BICUBIC, extent)
        pinhole = Calibration(working.fx, working.fy, working.cx, working.cy, working.width, working.height)
        image, extent = Image.fromarray(undistort(np.array(image), view.lens, pinhole)), None
    return camera, np.array(image.resize((camera.width, camera.height), Image.Resampling.BICUBIC, extent))


def _check_size(view: View, stored: tuple[int, int]) -> None:
    width, height = stored[::-1] if view.turned else stored
    if (width, height) != (view.camera.width, view.camera.height):
        raise InputError(
            f"{view.path} is {width}x{height}, but its camera is {view.camera.width}x{view.camera.height}. "
            "If the photo was changed, read the capture again."
        )


def write_image(path: Path, pixels: np.ndarray) -> None:
    """Write uint8 `pixels` [H, W, 3], or [H, W, 4] with straight alpha, as PNG or JPEG by the suffix."""
    encoder = _ENCODERS.get(path.suffix.lower())
    if encoder is None:
        raise InputError(f"Cannot tell what image format {path} should have; end its name in .png or .jpg.")
    channels = (3,) if encoder is _JPEG else (3, 4)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in channels or not pixels.size:
        raise InputError(
            f"Cannot write {pixels.dtype} pixels of shape {list(pixels.shape)} to {path}; "
            "give uint8 [H, W, 3], or [H, W, 4] for a PNG."
        )
    with replacing(path) as temporary:
        Image.fromarray(pixels).save(temporary, **encoder)
