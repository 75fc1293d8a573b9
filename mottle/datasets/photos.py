"""Loads the photos of views as the pinhole pictures that training compares with, and writes pictures."""

import hashlib
import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.capture import View
from mottle.datasets.lens import Calibration, undistort
from mottle.datasets.masks import decode_mask
from mottle.errors import InputError
from mottle.files import replacing
from mottle.scene.camera import Camera

MAX_THREADS = 16
PIXELS_IN_FLIGHT = 200_000_000  # bounds the memory of the threads when photos are very large
OVERSAMPLING = 2  # steps before the last resize work at this multiple of the final size, so they do not blur

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_ENCODERS: dict[str, dict[str, Any]] = {".png": {"format": "PNG"}, ".jpg": _JPEG, ".jpeg": _JPEG}


class Photo(NamedTuple):
    color: np.ndarray  # [H, W, 3] uint8, over the background
    alpha: np.ndarray | None  # [H, W] uint8; None if the photo is opaque
    keep: np.ndarray | None  # [H, W] uint8: 255 to train on and score, 0 to ignore; None if all is kept


def load_photos(
    views: Iterable[View], *, max_size: int | None, background: tuple[float, float, float]
) -> Generator[tuple[Camera, np.ndarray], None, None]:
    """As `load_layers`, with the colours alone."""
    unmasked = (replace(view, mask=None) for view in views)
    with closing(load_layers(unmasked, max_size=max_size, background=background)) as layers:
        for camera, photo in layers:
            yield camera, photo.color


def load_layers(
    views: Iterable[View], *, max_size: int | None, background: tuple[float, float, float]
) -> Generator[tuple[Camera, Photo], None, None]:
    """Each view's camera, within `max_size`, and its photo at that size, in order."""
    if max_size is not None and max_size < 1:
        raise InputError(f"--max-size {max_size} leaves no pixels; give the longest side, such as 1600.")
    views = list(views)
    largest = max((view.camera.width * view.camera.height for view in views), default=1)
    threads = max(1, min(os.cpu_count() or 1, MAX_THREADS, PIXELS_IN_FLIGHT // largest))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="photos")
    pending: deque[Future[tuple[Camera, Photo]]] = deque()
    try:
        for view in views:
            pending.append(pool.submit(_load_photo, view, max_size, background))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def fingerprint(view: View) -> str:
    """A key for caches that changes with all that the view's pixels depend on, bar size and background."""
    camera, files = view.camera, [view.path, *([view.mask.path] if view.mask else [])]
    try:
        states = [(str(path.absolute()), (s := path.stat()).st_size, s.st_mtime_ns) for path in files]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Put it back.") from error
    pinhole = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height
    facts = states, pinhole, view.lens, view.turned, view.mask and view.mask.inverted
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _load_photo(
    view: View, max_size: int | None, background: tuple[float, float, float]
) -> tuple[Camera, Photo]:
    camera = view.camera.limited_to(max_size)
    working = view.camera.limited_to(None if max_size is None else OVERSAMPLING * max_size)
    with images.opened(view.path) as file:
        stored, facing = images.stored_size(file), images.orientation(file)
        _check_size(view, stored)
        draft = None if view.turned else file.draft(None, (working.width, working.height))
        image = images.decode(file, turned=view.turned)

    def fitted(layer: Image.Image, extent: Any, how: Image.Resampling) -> Image.Image:
        if view.lens is not None:
            layer = layer.convert("RGB").resize((working.width, working.height), how, extent)
            pinhole = Calibration(
                working.fx, working.fy, working.cx, working.cy, working.width, working.height
            )
            layer, extent = Image.fromarray(undistort(np.array(layer), view.lens, pinhole)), None
        return layer.resize((camera.width, camera.height), how, extent)

    cubic, alpha, keep = Image.Resampling.BICUBIC, None, None
    color = np.array(fitted(images.over(image, background), draft[1] if draft else None, cubic))
    if image.mode == "RGBA":
        alpha = np.array(fitted(image.getchannel("A"), None, cubic).convert("L"))
    if view.mask:
        mask = decode_mask(view.mask, stored, facing, turned=view.turned)
        kept = np.array(fitted(mask, None, Image.Resampling.BOX).convert("L")) == 255
        keep = None if kept.all() else kept * np.uint8(255)
    return camera, Photo(color, alpha, keep)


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
