"""The reference against closed forms and finite differences."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, Gaussians
from mottle.rasterizer.reference import blend_weights, render
from mottle.scene.harmonics import sh_from_colors
from tests.scenes import random_gaussians, skewed_camera

# Pixel (10, 10) is on the optical axis; at depth 2 one world unit is 10 pixels across and 15 down.
CAMERA = Camera(torch.eye(4, dtype=torch.float64), 20, 30, 10.5, 10.5, 21, 21)


def scene(*rows):
    """Each row is (mean, scales, opacity, colour), with an optional rotation."""
    means, scales, opacities, colors, rotations = (
        torch.tensor(column, dtype=torch.float64)
        for column in zip(*((*row, (1, 0, 0, 0))[:5] for row in rows), strict=True)
    )
    return Gaussians(means, scales.log(), rotations, opacities.logit(), sh_from_colors(colors))


def test_one_gaussian_on_the_axis():
    picture = render(scene(((0, 0, 2), (0.2, 0.1, 0.5), 0.8, (1.0, 0.5, 0.25))), CAMERA)
    expected = 0.8 * math.exp(-(3**2 / (2**2 + 0.3) + 1**2 / (1.5**2 + 0.3)) / 2)
    assert picture.alpha[11, 13] == pytest.approx(expected)
    assert picture.color[11, 13].tolist() == pytest.approx([expected, expected / 2, expected / 4])
    assert picture.depth[11, 13] == pytest.approx(2)
    assert (picture.alpha[0, 0], picture.depth[0, 0]) == (0, 0)  # below 1/255


def test_off_the_axis_depth_extent_shows_sideways():
    picture = render(scene(((0.5, 0, 2), (1e-9, 1e-9, 0.8), 0.5, (1, 1, 1))), CAMERA)
    assert picture.means2d.tolist() == [[15.5, 10.5]]
    sigma = 20 * 0.5 / 2**2 * 0.8  # d(fx x / z) / dz times the scale
    assert picture.alpha[10, 17] == pytest.approx(0.5 * math.exp(-(2**2) / (sigma**2 + 0.3) / 2))


def test_an_eighth_turn_about_z_takes_x_towards_y():
    turn = (math.cos(math.pi / 8), 0, 0, math.sin(math.pi / 8))
    alpha = render(scene(((0, 0, 2), (0.5, 0.01, 0.01), 0.9, (1, 1, 1), turn)), CAMERA).alpha
    assert alpha[13, 12] > 0.7 and alpha[7, 12] == 0


def test_the_nearer_layer_covers_the_farther():
    size = (0.1, 0.1, 0.1)
    picture = render(scene(((0, 0, 4), size, 0.5, (0, 1, 0)), ((0, 0, 2), size, 0.5, (1, 0, 0))), CAMERA)
    assert picture.color[10, 10].tolist() == pytest.approx([0.5, 0.25, 0])
    assert picture.depth[10, 10] == pytest.approx((0.5 * 2 + 0.25 * 4) / 0.75)


def test_alpha_has_a_ceiling():
    assert render(
        scene(((0, 0, 2), (0.1, 0.1, 0.1), 0.9999, (1, 1, 1))), CAMERA
    ).alpha.max() == pytest.approx(0.99)


def test_a_pixel_closes_below_the_least_transmittance():
    weights = blend_weights(torch.full((5,), 0.96, dtype=torch.float64))
    assert weights.tolist() == pytest.approx([0.96, 0.96 * 0.04, 0.96 * 0.04**2, 0, 0])


def test_the_near_plane_belongs_to_the_camera():
    close = scene(((0, 0, 0.1), (0.01, 0.01, 0.01), 0.5, (1, 1, 1)))
    assert render(close, CAMERA).alpha.any() and not render(close, replace(CAMERA, near=0.2)).alpha.any()


def test_antialiasing_keeps_a_small_splats_coverage():
    small = scene(((0, 0, 2), (0.05, 0.04, 0.1), 0.9, (1, 1, 1)))
    assert render(small, CAMERA, antialiased=True).alpha.sum() == pytest.approx(
        0.9 * 2 * math.pi * 0.5 * 0.6, rel=0.02
    )


@pytest.mark.parametrize("antialiased", [False, True])
def test_gradients_equal_finite_differences(antialiased):
    camera = skewed_camera(9, 7, position=(1.2, -1.0, 0.6))

    def draw(pose, *columns):
        return tuple(
            render(Gaussians(*columns), replace(camera, camera_from_world=pose), antialiased=antialiased)
        )

    inputs = [camera.camera_from_world, *random_gaussians(5, scale=0.3).to(torch.float64).columns().values()]
    assert draw(*inputs)[1].max() > 0.3
    assert torch.autograd.gradcheck(
        draw, [each.clone().requires_grad_() for each in inputs], eps=1e-7, atol=1e-6
    )
