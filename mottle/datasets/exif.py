"""Reads parts of a photo's EXIF, any of which may be absent or nonsense."""

import math
import struct
import threading
import warnings
from typing import Any

from PIL import ExifTags, Image

from mottle.datasets import images

_Gps, _Tag = ExifTags.GPS, ExifTags.Base
_FILM_DIAGONAL = math.hypot(36, 24)  # mm
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_PLAUSIBLE_FOCAL = (0.2, 30.0)  # times the longer side
_QUIET = threading.Lock()  # threads that hide warnings at once would leave them hidden


def directory(image: Image.Image, which: int) -> dict[int, Any]:
    """The tags of one of `ExifTags.IFD`."""
    try:
        # The base method, since PNG's own decodes the pixels to look for tags behind them.
        if not (main := Image.Image.getexif(image)):
            return {}
        with _QUIET, warnings.catch_warnings(action="ignore"):
            return main.get_ifd(which)
    except (OSError, ValueError, TypeError, KeyError, OverflowError, SyntaxError, struct.error):
        return {}


def number(value: Any) -> float:
    """NaN if it is none."""
    try:
        return float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan


def gps_of(image: Image.Image) -> tuple[float, float, float | None] | None:
    """Latitude, longitude and, if it is known, altitude."""
    tags = directory(image, ExifTags.IFD.GPSInfo)
    latitude = _degrees(tags.get(_Gps.GPSLatitude), tags.get(_Gps.GPSLatitudeRef), "S")
    longitude = _degrees(tags.get(_Gps.GPSLongitude), tags.get(_Gps.GPSLongitudeRef), "W")
    # A receiver with no fix writes zeros.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return None
    altitude = number(tags.get(_Gps.GPSAltitude))
    if tags.get(_Gps.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    return latitude, longitude, altitude if abs(altitude) < 1e5 else None


def _degrees(parts: Any, side: Any, negative: str) -> float:
    parts = parts if isinstance(parts, tuple) else (parts,)
    degrees = sum(number(part) / 60**index for index, part in enumerate(parts[:3]))
    return -degrees if str(side).upper().startswith(negative) else degrees


def focal_of(image: Image.Image) -> float | None:
    """In pixels."""
    tags = {**Image.Image.getexif(image), **directory(image, ExifTags.IFD.Exif)}
    width, height = images.stored_size(image)
    longer = max(width, height)
    by_film = number(tags.get(_Tag.FocalLengthIn35mmFilm)) * math.hypot(width, height) / _FILM_DIAGONAL
    # The sensor's resolution is that of the photo as taken, which may have been resized since.
    taken = max(number(tags.get(tag)) for tag in (_Tag.ExifImageWidth, _Tag.ExifImageHeight))
    unit = _MM_PER_UNIT.get(tags.get(_Tag.FocalPlaneResolutionUnit, 2), math.nan)
    by_sensor = number(tags.get(_Tag.FocalLength)) * number(tags.get(_Tag.FocalPlaneXResolution)) / unit
    by_sensor *= longer / taken if taken > 0 else 1
    low, high = _PLAUSIBLE_FOCAL
    return next((focal for focal in (by_film, by_sensor) if low < focal / longer < high), None)
