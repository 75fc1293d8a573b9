"""What a photo's header says of its lens and its place. Any part may be absent or nonsense."""

import math
import struct
import warnings
from typing import Any

from PIL import ExifTags, Image

from mottle.datasets import images
from mottle.poses.job import Picture

_Tag, _Gps = ExifTags.Base, ExifTags.GPS
_FILM_DIAGONAL = math.hypot(36, 24)  # mm
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_PLAUSIBLE_FOCAL = (0.2, 30.0)  # times the longer side


def describe(image: Image.Image, name: str, path: str) -> Picture:
    width, height = images.stored_size(image)
    if images.orientation(image) >= 5:
        width, height = height, width
    main = Image.Image.getexif(image)
    tags = {**main, **_directory(main, ExifTags.IFD.Exif)}
    lens = (_Tag.Make, _Tag.Model, _Tag.LensModel, _Tag.FocalLength, _Tag.FocalLengthIn35mmFilm)
    return Picture(
        name,
        path,
        width,
        height,
        lens="|".join(str(tags.get(tag, "")) for tag in (*lens, _Tag.DigitalZoomRatio)),
        focal=_focal(tags, width, height),
        gps=_place(_directory(main, ExifTags.IFD.GPSInfo)),
    )


def _directory(exif: Image.Exif, which: int) -> dict[int, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return exif.get_ifd(which)
    except (OSError, ValueError, TypeError, KeyError, OverflowError, SyntaxError, struct.error):
        return {}


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan


def _focal(tags: dict[int, Any], width: int, height: int) -> float | None:
    longer = max(width, height)
    by_film = _number(tags.get(_Tag.FocalLengthIn35mmFilm)) * math.hypot(width, height) / _FILM_DIAGONAL
    # The sensor's resolution is that of the photo as taken, which may have been resized since.
    taken = max(_number(tags.get(tag)) for tag in (_Tag.ExifImageWidth, _Tag.ExifImageHeight))
    unit = _MM_PER_UNIT.get(tags.get(_Tag.FocalPlaneResolutionUnit, 2), math.nan)
    by_sensor = _number(tags.get(_Tag.FocalLength)) * _number(tags.get(_Tag.FocalPlaneXResolution)) / unit
    by_sensor *= longer / taken if taken > 0 else 1
    low, high = _PLAUSIBLE_FOCAL
    return next((focal for focal in (by_film, by_sensor) if low < focal / longer < high), None)


def _place(tags: dict[int, Any]) -> tuple[float, float, float | None] | None:
    latitude = _degrees(tags.get(_Gps.GPSLatitude), tags.get(_Gps.GPSLatitudeRef), "S")
    longitude = _degrees(tags.get(_Gps.GPSLongitude), tags.get(_Gps.GPSLongitudeRef), "W")
    # A receiver with no fix writes zeros.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return None
    altitude = _number(tags.get(_Gps.GPSAltitude))
    if tags.get(_Gps.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    return latitude, longitude, altitude if abs(altitude) < 1e5 else None


def _degrees(parts: Any, side: Any, negative: str) -> float:
    parts = parts if isinstance(parts, tuple) else (parts,)
    degrees = sum(_number(part) / 60**index for index, part in enumerate(parts[:3]))
    return -degrees if str(side).upper().startswith(negative) else degrees
