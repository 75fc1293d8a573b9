"""What a photo's header says of its lens and its place. Any part may be absent or nonsense."""

import math
from typing import Any

from PIL import ExifTags, Image

from mottle.datasets import images
from mottle.datasets.exif import directory, gps_of, number
from mottle.poses.job import SourceImage

_Tag = ExifTags.Base
_FILM_DIAGONAL = math.hypot(36, 24)  # mm
_MM_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_PLAUSIBLE_FOCAL = (0.2, 30.0)  # times the longer side


def describe(image: Image.Image, name: str, path: str) -> SourceImage:
    width, height = images.stored_size(image)
    if images.orientation(image) >= 5:
        width, height = height, width
    main = Image.Image.getexif(image)
    tags = {**main, **directory(image, ExifTags.IFD.Exif)}
    lens = (_Tag.Make, _Tag.Model, _Tag.LensModel, _Tag.FocalLength, _Tag.FocalLengthIn35mmFilm)
    return SourceImage(
        name,
        path,
        width,
        height,
        lens="|".join(str(tags.get(tag, "")) for tag in (*lens, _Tag.DigitalZoomRatio)).rstrip("|"),
        focal=_focal(tags, width, height),
        gps=gps_of(image),
    )


def _focal(tags: dict[int, Any], width: int, height: int) -> float | None:
    longer = max(width, height)
    by_film = number(tags.get(_Tag.FocalLengthIn35mmFilm)) * math.hypot(width, height) / _FILM_DIAGONAL
    # The sensor's resolution is that of the photo as taken, which may have been resized since.
    taken = max(number(tags.get(tag)) for tag in (_Tag.ExifImageWidth, _Tag.ExifImageHeight))
    unit = _MM_PER_UNIT.get(tags.get(_Tag.FocalPlaneResolutionUnit, 2), math.nan)
    by_sensor = number(tags.get(_Tag.FocalLength)) * number(tags.get(_Tag.FocalPlaneXResolution)) / unit
    by_sensor *= longer / taken if taken > 0 else 1
    low, high = _PLAUSIBLE_FOCAL
    return next((focal for focal in (by_film, by_sensor) if low < focal / longer < high), None)
