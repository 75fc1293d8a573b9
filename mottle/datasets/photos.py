"""Loads the photos of views as the pinhole pictures that training compares with, and writes pictures."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from mottle.datasets import images
from mottle.datasets.capture import View
from mottle.datasets.color.converting import ColorSpace, to_srgb
from mottle.datasets.color.tags import color_space_of
from mottle.datasets.lens import Calibration
from mottle.datasets.masks import decode_mask
from mottle.datasets.pinholes import Pinhole, longest_side
from mottle.datasets.warping import Warp, warps
from mottle.errors import InputError
from mottle.files import picture_mark, replacing
from mottle.scene.camera import Camera

if TYPE_CHECKING:
    from mottle.datasets.video.files import Still

MAX_THREADS = 16
PIXELS_IN_FLIGHT = 200_000_000  # bounds the memory of the threads when photos are very large
OVERSAMPLING = 2  # steps before the last resize work at this multiple of the final size, so they do not blur

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
_PNG = {"format": "PNG"}
_QUICK_PNG = {**_PNG, "compress_level": 1}  # a third of the time, and up to a third larger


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
    """Each view's camera, within `max_size`, and its photo at that size, in order.

    Frames of a video are quickest in their own order: a jump decodes onward from a key frame.
    """
    if max_size is not None and max_size < 1:
        raise InputError(f"--max-size {max_size} leaves no pixels; give the longest side, such as 1600.")
    views = list(views)
    largest = max((math.prod(view.photo_size) for view in views), default=1)
    threads = max(1, min(os.cpu_count() or 1, MAX_THREADS, PIXELS_IN_FLIGHT // largest))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="photos")
    pending: deque[Future[list[tuple[Camera, Photo]]]] = deque()
    runs = _by_photo(views)
    stills = _stills([siblings[0] for siblings in runs])
    try:
        for siblings in runs:
            still = None if siblings[0].frame is None else next(stills)
            pending.append(pool.submit(_load_photo, siblings, still, max_size, background))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        stills.close()


def _stills(views: list[View]) -> "Generator[Still, None, None]":
    """The decoded frames of those views that are in a video. PyAV is imported only if one is asked for."""
    from mottle.datasets.video.decoding import stills

    yield from stills((view.path, view.frame) for view in views if view.frame is not None)


def _by_photo(views: list[View]) -> list[list[View]]:
    """Runs of views that are cut from one photo, which is then decoded once."""
    runs: list[list[View]] = []
    for view in views:
        last = runs[-1] if runs else []
        if view.cut_from and last and all(_are_siblings(view, other) for other in last):
            last.append(view)
        else:
            runs.append([view])
    return runs


def _are_siblings(one: View, other: View) -> bool:
    source = attrgetter("path", "frame", "lens", "mask")
    return source(one) == source(other) and one.aim != other.aim


def _load_photo(
    views: list[View], still: "Still | None", max_size: int | None, background: tuple[float, float, float]
) -> list[tuple[Camera, Photo]]:
    """The views of one photo."""
    first, limit = views[0], None if max_size is None else OVERSAMPLING * max_size
    size = first.photo_size
    # Not taken from `views`, so that a view's pixels do not depend on which others are loaded with it.
    own = max(first.camera.width, first.camera.height)
    longest = longest_side(first.lens) if first.lens and first.cut_from else own
    shrink = 1.0 if limit is None else min(1.0, limit / longest)
    needed = max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))
    cameras = [view.camera.limited_to(max_size) for view in views]
    if still is None:
        with images.opened(first.path) as file:
            stored, facing = images.stored_size(file), images.orientation(file)
            _check_size(first, stored[::-1] if first.turned else stored)
            # A JPEG can be decoded at a half, a quarter or an eighth of its size, for that much less work.
            draft = file.draft(None, needed[::-1] if first.turned else needed)
            extent = draft and images.turned_box(draft[1], file.size, facing if first.turned else 1)
            # Colours are converted once there are fewer pixels, unless a background in sRGB is mixed in before.
            is_plain = file.mode == "RGB" and not file.has_transparency_data
            space = color_space_of(file) if is_plain else None
            image = images.decode(file, turned=first.turned, managed=not is_plain)
    else:
        stored, facing, extent, space = still.size, 1, None, None
        _check_size(first, stored)
        image = still.picture(needed if first.lens else (cameras[0].width, cameras[0].height))
    # Compositing is linear, so doing it first equals resizing premultiplied colours.
    layers = _Layers(
        images.over(image, background),
        image.getchannel("A") if image.mode == "RGBA" else None,
        decode_mask(first.mask, stored, facing, turned=first.turned) if first.mask else None,
        extent,
    )
    sources = [layers]
    if first.lens is not None:
        layers = layers.resized(needed)
        pinholes = tuple(_pinhole(view, limit) for view in views)
        sources = [layers.warped(warp) for warp in warps(first.lens, pinholes)]
    return [
        (camera, source.resized((camera.width, camera.height)).photo(space, background))
        for camera, source in zip(cameras, sources, strict=True)
    ]


def _pinhole(view: View, limit: int | None) -> Pinhole:
    c = view.camera.limited_to(limit)
    return Pinhole(Calibration(c.fx, c.fy, c.cx, c.cy, c.width, c.height), view.aim)


@dataclass(frozen=True)
class _Layers:
    color: Image.Image
    alpha: Image.Image | None
    keep: Image.Image | None  # below 255 wherever any of what is ignored has been mixed in
    extent: images.Box | None = None  # of `color`, if a decoder has padded it
    seen: Image.Image | None = None  # like `keep`, for where a view looks past its photo

    def resized(self, size: tuple[int, int]) -> "_Layers":
        return _Layers(
            self.color.resize(size, Image.Resampling.BICUBIC, self.extent),
            self.alpha and self.alpha.resize(size, Image.Resampling.BICUBIC),
            self.keep and self.keep.resize(size, Image.Resampling.BOX),
            seen=self.seen and self.seen.resize(size, Image.Resampling.BOX),
        )

    def warped(self, warp: Warp) -> "_Layers":
        return _Layers(
            warp.apply(self.color),
            self.alpha and warp.apply(self.alpha),
            self.keep and warp.apply(self.keep, smooth=False),
            seen=None if warp.seen is None else Image.fromarray(warp.seen * np.uint8(255)),
        )

    def photo(self, space: ColorSpace | None, background: tuple[float, float, float]) -> Photo:
        color, alpha = (
            np.array(to_srgb(self.color, space)),
            None if self.alpha is None else np.array(self.alpha),
        )
        if self.seen is not None:  # only now, or resizing would mix the background into what is kept
            color[np.asarray(self.seen) < 255] = [round(255 * channel) for channel in background]
        kept = [np.asarray(layer) == 255 for layer in (self.keep, self.seen) if layer is not None]
        keep = np.all(kept, axis=0) * np.uint8(255) if kept else None
        alpha, keep = (None if each is None or each.min() == 255 else each for each in (alpha, keep))
        return Photo(color, alpha, keep)


def _check_size(view: View, found: tuple[int, int]) -> None:
    if found != (expected := view.photo_size):
        raise InputError(
            f"{view.path} is {found[0]}x{found[1]}, but its camera is {expected[0]}x{expected[1]}. "
            "If the photo was changed, read the capture again."
        )


def write_image(path: Path, pixels: np.ndarray, *, compact: bool = False, marked: bool = False) -> None:
    """Write uint8 `pixels` [H, W, 3], or [H, W, 4] with straight alpha, as PNG or JPEG by the suffix.

    `compact` spends more time on a smaller PNG, which suits a lone picture. A `marked` picture says that Mottle
    drew it, so that it is not taken for a photo.
    """
    encoders: dict[str, Any] = {".png": _PNG if compact else _QUICK_PNG, ".jpg": _JPEG, ".jpeg": _JPEG}
    encoder = encoders.get(path.suffix.lower())
    if encoder is None:
        raise InputError(f"Cannot tell what image format {path} should have; end its name in .png or .jpg.")
    channels = (3,) if encoder is _JPEG else (3, 4)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in channels or not pixels.size:
        raise InputError(
            f"Cannot write {pixels.dtype} pixels of shape {list(pixels.shape)} to {path}; "
            "give uint8 [H, W, 3], or [H, W, 4] for a PNG."
        )
    with replacing(path) as temporary:
        Image.fromarray(pixels).save(temporary, **encoder, **(picture_mark() if marked else {}))
