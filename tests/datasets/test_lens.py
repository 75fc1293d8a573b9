import numpy as np
import pytest
from PIL import Image

from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import widest_pinhole
from mottle.datasets.projections import Distortion
from mottle.datasets.reading import read_capture
from tests.datasets.captures import layers, load, write_colmap, write_model


def test_distortion_matches_a_hand_computed_point():
    # r2 = 0.25, so the radial factor is (1 + 0.1 + 0.05 + 0.025) / (1 + 0.05 + 0.1 + 0.1) = 0.94.
    lens = Distortion(k1=0.4, k2=0.8, k3=1.6, k4=0.2, k5=1.6, k6=6.4, p1=0.01, p2=0.1)
    assert lens.apply(0.3, 0.4) == pytest.approx((0.282 + 0.0024 + 0.043, 0.376 + 0.024 + 0.0057))


def pattern(u, v):
    return 127.5 + 120 * np.stack([np.sin(14 * u), np.sin(14 * v), np.cos(9 * (u + v))], axis=-1)


@pytest.mark.parametrize("max_size", [None, 200, 100])
@pytest.mark.parametrize(
    ("model", "parameters", "distortion"),
    [
        ("SIMPLE_RADIAL", (600, 630, 470, 0.15), Distortion(0.15)),
        ("RADIAL", (600, 630, 470, -0.12, 0.03), Distortion(-0.12, 0.03)),
        ("OPENCV", (600, 600, 630, 470, 0.1, -0.02, 0.01, -0.02), Distortion(0.1, -0.02, 0.01, -0.02)),
        (
            "FULL_OPENCV",
            (600, 600, 630, 470, 0.1, 0.02, 0.01, 0, 0.03, 0.2, 0.01, 0.02),
            Distortion(k1=0.1, k2=0.02, p1=0.01, k3=0.03, k4=0.2, k5=0.01, k6=0.02),
        ),
    ],
)
def test_a_loaded_photo_is_what_its_pinhole_camera_sees(tmp_path, model, parameters, distortion, max_size):
    # Photograph a pattern through the lens, at a quarter of the calibrated size.
    x, y = np.meshgrid((np.arange(320) + 0.5 - 157.5) / 150, (np.arange(240) + 0.5 - 117.5) / 150)
    u, v = x, y
    for _ in range(60):
        du, dv = distortion.apply(u, v)
        u, v = u + 0.6 * (x - du), v + 0.6 * (y - dv)
    Image.fromarray(pattern(u, v).round().astype(np.uint8)).save(tmp_path / "a.png")
    write_model(tmp_path, names=["a.png"], model=model, parameters=parameters, size=(1280, 960))

    camera, photo = load(read_capture(tmp_path).views[0], max_size)
    columns, rows = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    error = np.abs(photo - pattern((columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy))
    keep = layers(read_capture(tmp_path).views[0], max_size).keep
    error = error if keep is None else error[keep > 0]
    # Being half a pixel off would give a mean of 3 or more; the border has one-sided filters.
    assert error.mean() < 0.6
    assert error.max() < 6


@pytest.mark.parametrize(("k1", "width", "empty"), [(-0.2, 67, False), (0.01, 64, False), (0.1, 64, True)])
def test_a_view_keeps_the_focal_length_by_growing_or_by_ignoring_corners(tmp_path, k1, width, empty):
    view = read_capture(write_colmap(tmp_path, model="SIMPLE_RADIAL", parameters=(50, 32, 24, k1))).views[0]
    keep = layers(view).keep
    assert (view.camera.fx, view.camera.width) == (pytest.approx(50, rel=0.01), width)
    assert (keep[0, 0], keep[24, 32]) == (0, 255) if empty else keep is None


def test_the_pinhole_view_touches_the_photos_edge_and_never_leaves_it():
    random = np.random.default_rng(0)
    for _ in range(40):
        distortion = Distortion(*random.uniform(-1, 1, 4) * (0.15, 0.02, 0.01, 0.01))
        center = random.uniform((91, 66), (109, 84))
        lens = Calibration(*random.uniform(170, 260, 2), *center, 200, 150, distortion)
        pinhole = widest_pinhole(lens)
        columns, rows = np.meshgrid(np.arange(201.0), np.arange(151.0))
        u, v = distortion.apply((columns - pinhole.cx) / pinhole.fx, (rows - pinhole.cy) / pinhole.fy)
        x, y = lens.fx * u + lens.cx, lens.fy * v + lens.cy
        assert min(x.min(), y.min(), 200 - x.max(), 150 - y.max()) == pytest.approx(0, abs=0.01)


def test_the_pinhole_view_stops_where_the_polynomial_turns_back():
    pinhole = widest_pinhole(Calibration(100, 100, 100, 75, 200, 150, Distortion(k1=-1 / 3)))
    assert np.hypot(100, 75) / pinhole.fx == pytest.approx(1, abs=0.01)  # r - r^3 / 3 peaks at 1
