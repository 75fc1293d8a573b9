"""Opens image files, whatever their mode, and tells how their pixels are stored."""

import importlib
import posixpath
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mottle.datasets import decoded
from mottle.datasets.color.converting import to_srgb
from mottle.datasets.color.tags import color_space_of
from mottle.errors import InputError

READABLE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".avif", ".jp2"}
)
HEIC_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
RAW_SUFFIXES = frozenset({".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"})
PHOTO_SUFFIXES = READABLE_SUFFIXES | HEIC_SUFFIXES | RAW_SUFFIXES | {".exr"}
MAX_PIXELS = 250_000_000  # phones take 200 million; a photo of this size takes 1 GB to decode whole

Box = tuple[float, float, float, float]  # left, top, right and bottom

_Turn = Image.Transpose
# By EXIF orientation: what sets stored pixels upright, and what undoes that.
_UPRIGHT = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_270,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_90,
}
_STORED = {**_UPRIGHT, 6: _Turn.ROTATE_90, 8: _Turn.ROTATE_270}
# Pillow's plug-ins let all of these out of a damaged file.
_DECODER_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError),
    *(TypeError, LookupError, OverflowError, struct.error),
)


class _PillowLimit:
    """Pillow warns of photos over 89 megapixels and refuses those over 179, by a setting of the whole process.

    MAX_PIXELS takes its place while any thread has a photo open, and the program's own setting then returns.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._saved = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    @contextmanager
    def lifted(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._saved, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    Image.MAX_IMAGE_PIXELS = self._saved


_PILLOW_LIMIT = _PillowLimit()


def has_image_suffix(name: str) -> bool:
    return not name.startswith(".") and posixpath.splitext(name)[1].lower() in PHOTO_SUFFIXES


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The image at `path`, not yet decoded. A failure to read it, also inside the block, is an InputError."""
    suffix = path.suffix.lower()
    try:
        if suffix in RAW_SUFFIXES:  # many are TIFF files, of which Pillow would show the thumbnail
            raise UnidentifiedImageError
        with _PILLOW_LIMIT.lifted(), _open(path) as image:
            if image.mode == "F" or image.format == "EPS":  # no agreed white level; needs Ghostscript
                raise UnidentifiedImageError
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{path} {_why_unreadable(suffix)}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has over {MAX_PIXELS // 10**6} megapixels. Shrink it first.") from error
    except _DECODER_ERRORS as error:
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise InputError(f"Cannot read the photo {path}: {cause}. Replace it or remove it.") from error


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError:  # phones also hand out HEIC under the name .jpg
        if not _can_read_heic():
            raise
        return Image.open(path)


@cache
def _can_read_heic() -> bool:
    for name in ("pi_heif", "pillow_heif"):  # one library, without and with its encoder
        with suppress(ImportError):
            importlib.import_module(name).register_heif_opener()
            return True
    return False


def _why_unreadable(suffix: str) -> str:
    if suffix in HEIC_SUFFIXES and not _can_read_heic():
        return 'is a HEIC photo, which needs a decoder. Install it with `pip install "mottle[heic]"`.'
    if suffix in RAW_SUFFIXES:
        return (
            "is a RAW photo. Develop all photos with one setting into JPEG or 16-bit TIFF, "
            "with darktable or RawTherapee, say."
        )
    if suffix == ".exr":
        return (
            "is an EXR image, whose linear light has no agreed white. Convert it: "
            "`pip install OpenImageIO`, then `oiiotool IN.exr --colorconvert linear sRGB -o OUT.png`."
        )
    return "is no image that Mottle reads; save it as an 8- or 16-bit JPEG, PNG, WebP or TIFF."


def orientation(image: Image.Image) -> int:
    """The EXIF orientation; 5 to 8 exchange width and height."""
    # The base method, since PNG's own decodes the pixels to look for a tag behind them.
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and value in _UPRIGHT else 1


def stored_size(image: Image.Image) -> tuple[int, int]:
    # TIFF is the one format that Pillow sets upright unasked.
    upright = image.format == "TIFF" and orientation(image) >= 5
    return (image.height, image.width) if upright else image.size


def same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one scale factor gives both sides, each rounded up or down at the smaller size."""
    (w, h), (big_w, big_h) = sorted([one, other])
    return abs(w * big_h - h * big_w) < big_w + big_h


def turn(image: Image.Image, exif_orientation: int, *, upright: bool) -> Image.Image:
    """Stored pixels set upright, or upright ones as they would be stored."""
    method = (_UPRIGHT if upright else _STORED).get(exif_orientation)
    return image if method is None else image.transpose(method)


def turned_box(box: Box, size: tuple[int, int], exif_orientation: int) -> Box:
    """Where a box in stored pixels of `size` lies once they are set upright."""
    left, top, right, bottom = box
    if exif_orientation in (2, 3, 7, 8):
        left, right = size[0] - right, size[0] - left
    if exif_orientation in (3, 4, 6, 7):
        top, bottom = size[1] - bottom, size[1] - top
    return (top, left, bottom, right) if exif_orientation >= 5 else (left, top, right, bottom)


def decode(image: Image.Image, *, turned: bool, managed: bool = True, keep: bool = False) -> Image.Image:
    """8-bit RGB, or RGBA if any pixel is not opaque; as stored, or upright if `turned`.

    It is converted to sRGB, unless it is not to be `managed`: a mask, say, holds no colours.
    `keep` saves the next reader the decoding, within `decoded.sharing`.
    """
    space = color_space_of(image) if managed else None
    facing, upright = orientation(image), image.format == "TIFF"
    image = decoded.load(image, keep=keep)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion would clip
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / np.float32(257)).astype(np.uint8))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        alpha = image.getchannel("A")
    image = to_srgb(image, space)
    if alpha is not None and alpha.getextrema()[0] != 255:
        image.putalpha(alpha)
    for key in ("icc_profile", "nclx_profile"):  # or Pillow would save them with the converted pixels
        image.info.pop(key, None)
    return image if upright == turned else turn(image, facing, upright=turned)


def over(image: Image.Image, background: tuple[float, float, float]) -> Image.Image:
    """A decoded image as RGB, in front of a plain colour."""
    if image.mode == "RGB":
        return image
    result = Image.new("RGB", image.size, tuple(round(255 * channel) for channel in background))
    result.paste(image, mask=image)
    return result
