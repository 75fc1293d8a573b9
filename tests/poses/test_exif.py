import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from mottle.datasets import images
from mottle.errors import InputError
from mottle.poses.exif import describe
from tests.poses import room


def jpeg(tags):
    Image.new("RGB", (360, 240)).save(buffer := io.BytesIO(), "JPEG", exif=tags)
    return buffer


def described(tags):
    return describe(Image.open(jpeg(tags)), "a.jpg", "a.jpg")


def test_a_phone_photo_gives_its_upright_size_focal_length_and_place():
    picture = described(room.exif(orientation=6, film_mm=28, gps=(-33.8568, -70.25, -12.5)))
    assert (picture.width, picture.height, picture.focal) == (240, 360, pytest.approx(280))
    assert picture.gps == pytest.approx((-33.8568, -70.25, -12.5))


def test_the_sensor_gives_the_focal_length_of_a_resized_photo():
    tags, tag = room.exif(film_mm=None), ExifTags.Base
    tags.get_ifd(ExifTags.IFD.Exif).update(
        {tag.FocalLength: 18.0, tag.FocalPlaneXResolution: 2000.0, tag.FocalPlaneResolutionUnit: 3}
        | {tag.ExifImageWidth: 3600, tag.ExifImageHeight: 2400}
    )
    assert described(tags).focal == pytest.approx(360)


def test_zeros_mean_unknown():
    picture = described(room.exif(film_mm=0, gps=(0, 0, 0)))
    assert (picture.focal, picture.gps) == (None, None)


def test_another_zoom_is_another_lens():
    lenses = [described(room.exif(film_mm=mm)).lens for mm in (28, 28, 50)]
    assert lenses[0] == lenses[1] != lenses[2]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_tags_give_finite_numbers_or_none(tmp_path):
    whole = jpeg(room.exif(gps=(48.1, 11.5, 520))).getvalue()
    random, places = np.random.default_rng(0), set()
    for _ in range(300):
        data = np.frombuffer(whole, np.uint8).copy()
        data[random.integers(30, 230, 4)] = random.integers(256, size=4)
        (tmp_path / "a.jpg").write_bytes(data.tobytes())
        try:
            with images.opened(tmp_path / "a.jpg") as image:
                picture = describe(image, "a.jpg", "a.jpg")
        except InputError:
            continue
        assert all(value is None or np.isfinite(value) for value in (picture.focal, *(picture.gps or ())))
        places.add(picture.gps)
    assert None in places and len(places) > 2
