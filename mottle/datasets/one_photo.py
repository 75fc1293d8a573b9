"""One photo as a capture. Its camera stands at the origin and looks along y, with z up."""

import math
from pathlib import Path

import numpy as np

from mottle.datasets import images
from mottle.datasets.assembly import PosedPhoto, views_from_photos
from mottle.datasets.capture import Capture
from mottle.datasets.exif import focal_of
from mottle.datasets.finding import find_photos
from mottle.datasets.lens import Calibration

ONE_PHOTO = "one photo"
_FIELD_OF_VIEW = 60.0  # degrees across the longer side
_UPSIDE_DOWN = 3  # an EXIF orientation
_LEVEL = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def read_one_photo(path: Path) -> Capture:
    notes = [f"This is one photo. To use those beside it too, give its folder, {path.parent}."]
    photo = find_photos([path.name], path.parent, path, notes)[path.name]
    width, height = (photo.height, photo.width) if photo.sideways else (photo.width, photo.height)
    with images.opened(path) as image:
        focal, orientation = focal_of(image), images.orientation(image)
    if focal is None:
        focal = max(width, height) / 2 / math.tan(math.radians(_FIELD_OF_VIEW) / 2)
        notes.append(f"Its EXIF gives no focal length, so it is taken to span {_FIELD_OF_VIEW:.0f} degrees.")
    lens = Calibration(focal, focal, width / 2, height / 2, width, height)
    pose = np.diag([-1, -1, 1, 1]) @ _LEVEL if orientation == _UPSIDE_DOWN else _LEVEL
    views = views_from_photos([PosedPhoto(path.name, photo, pose, lens)], path, notes)
    return Capture(path, ONE_PHOTO, views, np.empty((0, 3)), np.empty((0, 3), np.uint8), notes=notes)
