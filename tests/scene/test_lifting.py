"""Photos with depth become discs."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, InputError, render, splats_from_depths
from mottle.scene.lifting import DEVIATION
from mottle.scene.rotations import matrix_from_quaternion
from tests.traced import traced

STRAIGHT = Camera(torch.eye(4), 20, 20, 8, 8, 16, 16)
GREY = torch.full((16, 16, 3), 0.5)


@pytest.mark.parametrize(("deviation", "alpha"), [(0.5, 0.845), (0.6, 0.949), (0.7, 0.986)])
def test_a_flat_grid_has_the_known_alpha_between_its_discs(deviation, alpha):
    discs = splats_from_depths([STRAIGHT], [GREY], [torch.full((16, 16), 20.0)])
    discs = replace(discs, log_scales=discs.log_scales + math.log(deviation / DEVIATION))
    close_up = Camera(torch.eye(4), 4000, 4000, 0.5, 0.5, 1, 1)
    assert float(render(discs, close_up).alpha) == pytest.approx(alpha, abs=0.003)


def test_true_depth_renders_back_and_a_second_lift_adds_nothing():
    (camera,), (photo,), (depth,) = traced(1, size=160)
    discs = splats_from_depths([camera], [photo], [depth])
    picture = render(discs, camera, surface=True)
    near, far = (sign * torch.nn.functional.max_pool2d(sign * depth[None], 7, 1, 3)[0] for sign in (-1, 1))
    smooth = far < 1.1 * near
    assert smooth.float().mean() > 0.6 and picture.alpha[2:-2, 2:-2].min() > 0.95
    assert (picture.depth / depth - 1).abs()[smooth].quantile(0.99) < 0.01
    assert (picture.color - photo).abs()[smooth].mean() < 0.02
    assert len(splats_from_depths([camera] * 2, [photo] * 2, [depth] * 2)) == len(discs) == 160**2


def test_another_photo_adds_only_what_is_new():
    cameras, photos, depths = traced(2, size=96)
    assert 1.1 < len(splats_from_depths(cameras, photos, depths)) / 96**2 < 1.6


@pytest.mark.parametrize(("slope", "stretch"), [(1.0, math.sqrt(2)), (30.0, 4.0)])
def test_a_disc_lies_in_a_slanted_plane_and_is_stretched_at_most_four_times(slope, stretch):
    camera = replace(STRAIGHT, fx=2000, fy=2000, cx=8.5, cy=8.5)
    depth = (1 / (1 + slope * (torch.arange(16) - 8) / 2000)).expand(16, 16)
    disc = splats_from_depths([camera], [GREY], [depth])[8 * 16 + 8 : 8 * 16 + 9]
    assert float(disc.scales[0, 1] / disc.scales[0, 0]) == pytest.approx(stretch, rel=0.01)
    normal = torch.tensor([math.sqrt(stretch**2 - 1), 0, 1]) / stretch
    assert torch.allclose(matrix_from_quaternion(disc.rotations)[0, :, 2], normal, atol=0.01)


def test_unknown_depths_give_no_disc_and_wrong_shapes_are_refused():
    depth = torch.ones(16, 16)
    depth[3, :4] = torch.tensor([0, -1, torch.nan, torch.inf])
    discs = splats_from_depths([STRAIGHT], [GREY], [depth])
    assert len(discs) == 252 and discs.finite_rows().all()
    for colors, depths in (([GREY], [depth[1:]]), ([GREY.byte()], [depth]), ([], [depth])):
        with pytest.raises(InputError, match="camera"):
            splats_from_depths([STRAIGHT], colors, depths)
