import math

import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import lens_pixel, names_of, notes_of
from tests.datasets.films import POINT, check_poses
from tests.datasets.projects import write_opensfm

OF_ODM = "opensfm/reconstruction.json"


@pytest.mark.parametrize(
    ("file", "given"),
    [
        ("reconstruction.json", "."),
        (OF_ODM, "."),
        (OF_ODM, "opensfm"),
        ("opensfm/reconstruction.topocentric.json",) * 2,
    ],
)
def test_the_largest_reconstruction_is_read(tmp_path, file, given):
    (tmp_path / "cameras.json").write_text(
        '{"dji": {"projection_type": "brown"}}'
    )  # OpenDroneMap's, with no poses
    capture = read_capture(write_opensfm(tmp_path, file) / given)
    assert (capture.layout, names_of(capture)) == ("OpenSfM", ["DJI_A.png", "DJI_B.png"])
    check_poses(capture.views, [0, 1])
    assert (capture.points.tolist(), capture.point_colors.tolist()) == ([POINT.tolist()], [[10, 20, 30]])
    assert "not the 1 camera of the others" in notes_of(capture)


def test_photos_may_lie_where_the_image_list_says_and_a_rolling_shutter_is_named(tmp_path):
    (write_opensfm(tmp_path / "project", OF_ODM) / "images").rename(tmp_path / "card")
    (tmp_path / "project/opensfm/image_list.txt").write_text(f"{tmp_path / 'card/DJI_A.png'}\n")
    (tmp_path / "project/opensfm/rs_done.txt").touch()
    capture = read_capture(tmp_path / "project")
    assert capture.views[1].path == tmp_path / "card/DJI_B.png" and "rolling shutter" in notes_of(capture)


ANGLE = math.atan(0.5)
BLEND = 0.25 * 0.5 + 0.75 * ANGLE
AFFINE = {"focal_x": 1.0, "focal_y": 0.5, "c_x": 1 / 64, "c_y": -2 / 64}


@pytest.mark.parametrize(
    ("kind", "lens", "x", "y"),
    [
        ("perspective", {"k1": 0.1, "k2": 0.2}, 30 * (1 + 0.1 / 4 + 0.2 / 16), 0),
        ("simple_radial", AFFINE | {"k1": 0.1}, 1 + 32 * 1.025, -2),
        ("brown", AFFINE | {"k3": 0.64, "p1": 0.04, "p2": 0.02}, 1 + 32 * 1.01 + 64 * 0.015, -2 + 32 * 0.01),
        ("fisheye", {"k1": 0.1}, 60 * (ANGLE + 0.1 * ANGLE**3), 0),
        ("fisheye_opencv", AFFINE | {"k4": 0.1}, 1 + 64 * (ANGLE + 0.1 * ANGLE**9), -2),
        (
            "fisheye624",
            AFFINE | {"k6": 0.1, "p1": 0.01, "s2": 0.02},
            1 + 64 * (ANGLE + 0.1 * ANGLE**13),
            -2 + 32 * 0.03 * ANGLE**2,
        ),
        ("dual", {"transition": 0.25, "k1": 0.1}, 60 * (BLEND + 0.1 * BLEND**3), 0),
        ("spherical", {"height": 48}, 64 * ANGLE / math.tau, 0),
    ],
)
def test_lenses_follow_opensfms_formulas(tmp_path, kind, lens, x, y):
    view = read_capture(write_opensfm(tmp_path, projection_type=kind, **lens)).views[0]
    assert lens_pixel(view, (0.5, 0, 1)) == pytest.approx([32 + x, 24 + y])


def test_an_unusable_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="projection type 'cubic'"):
        read_capture(write_opensfm(tmp_path, projection_type="cubic"))
    (tmp_path / "reconstruction.json").write_text("[]")
    with pytest.raises(InputError, match="holds no cameras"):
        read_capture(tmp_path)
