"""Opens image files, whatever their mode, and tells how their pixels are stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mottle.errors import InputError

READABLE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".avif", ".jp2"}
)
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw"})
PHOTO_SUFFIXES = READABLE_SUFFIXES | UNREADABLE_SUFFIXES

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


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The image at `path`, not yet decoded. A failure to read it, also inside the block, is an InputError."""
    try:
        with Image.open(path) as image:
            if image.mode == "F" or image.format == "EPS":  # no agreed white level; needs Ghostscript
                raise UnidentifiedImageError
            yield image
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(
            f"{path} is no image that Mottle reads; save it as an 8- or 16-bit JPEG, PNG, WebP or TIFF."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read the photo {path}: {cause}. Replace it or remove it.") from error


def orientation(image: Image.Image) -> int:
    """The EXIF orientation; 5 to 8 exchange width and height."""
    # The base method, since PNG's own decodes the pixels to look for a tag behind them.
    value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and value in _UPRIGHT else 1


def stored_size(image: Image.Image) -> tuple[int, int]:
    # TIFF is the one format that Pillow sets upright unasked.
    upright = image.format == "TIFF" and orientation(image) >= 5
    return (image.height, image.width) if upright else image.size


def decode(image: Image.Image, *, turned: bool, background: tuple[float, float, float]) -> Image.Image:
    """8-bit RGB over `background`; as stored, or upright if `turned`."""
    if image.format == "TIFF":
        turn = None if turned else _STORED.get(orientation(image))
    else:
        turn = _UPRIGHT.get(orientation(image)) if turned else None
    image.load()
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion would clip
        image = Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, tuple(round(255 * channel) for channel in background))
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return image if turn is None else image.transpose(turn)
