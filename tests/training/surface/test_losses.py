import math

import pytest
import torch

from mottle import Camera, color_variance, depth_distortion, normal_consistency
from mottle.training.features.surface.losses import depth_error, inverse_depth_error

CAMERA = Camera(torch.eye(4), 9, 11, 3.0, 2.5, 8, 6)
NORMAL = torch.tensor([0.48, -0.6, -0.64])
ONES = torch.ones(6, 8)


def plane():
    """The depths of one with NORMAL."""
    x, y = (torch.arange(8) - 2.5) / 9, (torch.arange(6)[:, None] - 2.0) / 11
    return -2 / (NORMAL[0] * x + NORMAL[1] * y + NORMAL[2])


def test_normal_consistency_is_one_minus_the_cosine():
    assert normal_consistency(NORMAL.expand(6, 8, 3), plane(), ONES, CAMERA).abs().max() < 1e-6
    ahead = torch.tensor([0.0, 0, -0.8]).expand(6, 8, 3)
    errors = normal_consistency(ahead, 1000 * plane(), 0.8 * ONES, CAMERA)
    torch.testing.assert_close(errors[1:-1, 1:-1], torch.full((4, 6), 0.8 * (1 - 0.64)))


def test_empty_pixels_and_their_neighbours_have_no_normal():
    depth, alpha = plane(), ONES.clone()
    depth[2, 3] = alpha[2, 3] = 0
    errors = normal_consistency(torch.zeros(6, 8, 3), depth.requires_grad_(), alpha, CAMERA)
    errors.sum().backward()
    assert errors.count_nonzero() == 4 * 6 - 5
    assert depth.grad.isfinite().all()


def test_distortion_has_no_unit_and_spares_silhouettes():
    deviations, depth = torch.tensor([0, 0.004, 0.4]), torch.ones(3)
    losses = depth_distortion(deviations.square(), depth)
    torch.testing.assert_close(depth_distortion((50 * deviations).square(), 50 * depth), losses)
    assert losses[0] == pytest.approx(0, abs=1e-9)
    assert 0.002 < losses[1] < 0.004
    assert losses[2] < 0.04


def test_equal_parts_of_black_and_white_vary_by_a_quarter():
    half, one = torch.full((1, 1), 0.5), torch.ones(1, 1)
    assert color_variance(half[..., None], half, one) == 0.25
    assert color_variance(half[..., None], half, half) == 0  # white alone, over half the pixel


def test_depth_errors_ignore_what_the_kind_leaves_open():
    depth, known = plane(), ONES > 0
    known[0, 0] = False
    given = (3 * depth).where(known, math.nan)
    torch.testing.assert_close(depth_error(depth, given, known, scaled=False), math.log(3) * known)
    assert depth_error(depth, given, known, scaled=True).max() < 1e-6
    assert inverse_depth_error(depth, 7 / given + 2, known).max() < 1e-5
    assert inverse_depth_error(depth, -7 / given, known).mean() > 0.1
    given[3, 3] *= 2
    assert depth_error(depth, given, known, scaled=True)[3, 3] == pytest.approx(math.log(2))


def test_nothing_known_is_no_error():
    depth, known = plane().requires_grad_(), ONES < 0
    loss = (depth_error(depth, ONES, known, scaled=True) + inverse_depth_error(depth, ONES, known)).sum()
    loss.backward()
    assert loss == 0
    assert not depth.grad.any()
