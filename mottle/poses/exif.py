"""What a photo's header says of its lens and its place. Any part may be absent or nonsense."""

from PIL import ExifTags, Image

from mottle.datasets import images
from mottle.datasets.exif import directory, focal_of, gps_of
from mottle.poses.job import SourceImage

_Tag = ExifTags.Base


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
        focal=focal_of(image),
        gps=gps_of(image),
    )
