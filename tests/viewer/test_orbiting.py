import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, InputError
from mottle.scene.paths import orbit
from mottle.viewer.orbiting import orbit_of
from mottle.viewer.pictures import Style, draw
from mottle.viewer.viewpoint import viewing_frame
from tests.viewer.subjects import ring, subject


def box(*half_sides):
    gaussians = subject(2000, degree=0)
    means = (2 * torch.rand(2000, 3, generator=torch.Generator().manual_seed(0)) - 1) * torch.tensor(
        half_sides
    )
    return replace(gaussians, means=means, log_scales=torch.full_like(means, math.log(0.03)))


@pytest.mark.parametrize("size", [(96, 54), (40, 78)])
@pytest.mark.parametrize("elevation", [None, 45])
def test_a_statue_that_the_photos_cut_off_is_shown_whole(size, elevation):
    statue = box(0.5, 0.5, 3.0)
    assert draw(statue, ring()[0], Style("alpha"))[0].max() > 128
    for view in orbit_of(statue, ring(), None, 5, size, elevation=elevation):
        rows, columns = (torch.from_numpy(draw(statue, view, Style("alpha"))[..., 0]) > 128).nonzero().T
        assert 0 < rows.min() < rows.max() < size[1] - 1 and 0 < columns.min() < columns.max() < size[0] - 1
        assert rows.max() - rows.min() > 0.6 * size[1]


@pytest.mark.parametrize("kind", ["an object that fits", "a wall that fills the photos"])
def test_other_scenes_keep_the_distance_of_their_photos(kind):
    scene, cameras = box(0.9, 0.9, 0.9), ring()
    if "wall" in kind:
        scene = box(0.1, 4.0, 3.0)
        cameras = [Camera.look_at((4, y, 0), (0, y / 2, 0), width=64, height=48) for y in (-1, 0, 1)]
    expected = orbit(viewing_frame(scene, cameras), cameras, count=3, width=96, height=54)
    for view, usual in zip(orbit_of(scene, cameras, None, 3, (96, 54)), expected, strict=True):
        assert torch.equal(view.camera_from_world, usual.camera_from_world)


def test_distance_and_elevation_move_the_orbit():
    for view in orbit_of(box(0.9, 0.9, 0.9), ring(), None, 3, (96, 54), distance=2, elevation=-30):
        length = 2 * math.hypot(4, 1.5)
        assert (view.position.norm(), view.position[2]) == pytest.approx((length, -length / 2), abs=1e-3)


@pytest.mark.parametrize("given", [{"distance": 0}, {"distance": math.nan}, {"elevation": 90}])
def test_an_impossible_orbit_is_refused(given):
    with pytest.raises(InputError, match=f"--{next(iter(given))}"):
        orbit_of(subject(), [], None, 3, (96, 54), **given)
