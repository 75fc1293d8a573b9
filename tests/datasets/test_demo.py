import numpy as np
import pytest
from PIL import Image

from mottle.datasets.demo import write_demo_capture, writing
from mottle.datasets.demo.lighting import SUN, Lighting
from mottle.datasets.demo.paints import plain
from mottle.datasets.demo.shapes import ball, block, cone, torus
from mottle.datasets.demo.tracing import Tracer
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.scene.camera import Camera
from tests.datasets.captures import load, project

GREY = plain(0x808080)
TINY = {"views": 3, "width": 32, "height": 24, "points": 50}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_capture(folder, views=16, width=120, height=90, points=2800)
    return read_capture(folder)


def alpha_of(view):
    with Image.open(view.path) as image:
        return np.array(image)[..., 3]


def test_the_demo_is_an_ordinary_capture_with_its_own_split(capture):
    assert [len(part) for part in capture.split(None)] == [14, 2]
    assert (len(capture.points), capture.notes) == (2800, [])


def test_every_photo_shows_the_whole_island_and_every_point_lies_on_it(capture):
    for view in capture.views:
        alpha = alpha_of(view)
        assert not alpha[[0, -1]].any() and not alpha[:, [0, -1]].any()
        assert ((alpha > 0) & (alpha < 255)).sum() > 100  # a smooth outline
        x, y = project(view.camera, capture.points).T.astype(int)
        assert (alpha[y, x] > 0).all()


def test_points_fit_held_out_photos_better_than_half_a_pixel_aside(capture):
    def error(shift):
        differences = []
        for view in capture.split(None)[1]:
            camera, photo = load(view, background=(1, 1, 1))
            x, y = (project(camera, capture.points) + shift).T.astype(int)
            difference = np.abs(photo[y, x] - capture.point_colors.astype(float)).sum(1)
            differences.append(difference.clip(0, 40))  # hidden points count as plainly wrong
        return np.mean(differences)

    assert error(0) < min(map(error, [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]))


def test_points_come_from_training_views_only(tmp_path, monkeypatch):
    def marked(tracer, lighting, camera, k1, samples, seed):
        return writing._Picture(np.zeros((24, 32, 4), np.uint8), np.ones((1, 3)) * seed, np.ones((1, 3)))

    monkeypatch.setattr(writing, "_photograph", marked)
    write_demo_capture(tmp_path, **TINY)
    capture = read_capture(tmp_path)
    assert (capture.points[:, 0].tolist(), capture.test_names) == ([0, 2], {"images/001.png"})


def test_the_demo_is_the_same_every_time(tmp_path):
    contents = []
    for folder in (tmp_path / "a", tmp_path / "b"):
        write_demo_capture(folder, **TINY)
        contents.append({path.name: path.read_bytes() for path in folder.rglob("*.*")})
    assert len(contents[0]) == 7
    assert contents[0] == contents[1]


def test_a_demo_too_small_to_split_is_refused(tmp_path):
    with pytest.raises(InputError, match="at least 2 views"):
        write_demo_capture(tmp_path, views=1)


@pytest.mark.parametrize(
    ("shape", "area", "top"),
    [
        (ball(GREY, 0.5).stretched(1, 1.5, 0.5), np.pi * 0.5 * 0.75, 0.25),
        (torus(GREY, 0.6, 0.2), np.pi * (0.8**2 - 0.4**2), 0.2),
        (block(GREY, (1, 0.6, 0.3), 0.1).turned(30), 0.6 - (4 - np.pi) * 0.1**2, 0.3),
        (cone(GREY, 0.7, 0.3, 0.4), np.pi * 0.7**2, 0.4),
    ],
)
def test_shapes_seen_from_far_above_have_their_area_and_height(shape, area, top):
    camera = Camera.look_at((0, 0, 1000), (0, 0, 0), up=(0, 1, 0), width=300, height=300, fov_degrees=0.12)
    hits = Tracer([shape]).trace(camera)
    assert (hits.shape == 0).sum() * (1000 / camera.fx) ** 2 == pytest.approx(area, rel=0.005)
    assert 1000 - hits.depth.min() == pytest.approx(top, abs=1e-3)


def test_a_ball_casts_its_shadow_away_from_the_sun():
    tracer = Tracer([block(GREY, (1.6, 1.6, 0.1)).at(0, 0, -0.1), ball(GREY, 0.15).at(0, 0, 0.4)])
    shadow = np.array([0, 0, 0.4]) - SUN * 0.4 / SUN[2]
    points, up = np.float32([shadow, -shadow]), np.float32([[0, 0, 1]] * 2)
    shaded, lit = Lighting(tracer, 1.2, 128).shade(points, up, np.full((2, 3), 0.8), np.zeros(2), up[0])
    assert (shaded < 0.85 * lit).all()
