"""Every back end against the float64 reference, in images and in every gradient."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera
from mottle.rasterizer import reference
from tests.scenes import BASES, moving_gaussians, random_gaussians, skewed_camera

# float32 rounding through a few dozen splats stays near 1e-6 of a tensor's norm. The scenes are seeded so
# that no pixel sits on the 1/255 cutoff, where one flipped decision would cost about 1e-3.
IMAGE_TOLERANCE = 2e-5
GRADIENT_TOLERANCE = 3e-4


def assert_near(actual, expected, tolerance, what):
    error = (actual.detach().cpu().double() - expected.double()).norm()
    assert error <= tolerance * expected.norm() + 1e-6, f"{what}: error {error:.3g} of {expected.norm():.3g}"


def differentiate(draw, gaussians, camera, colors, device):
    """The picture, and the gradients of a seeded linear loss on its colour, alpha and depth."""
    leaves = gaussians.map(lambda column: column.detach().to(device, copy=True).requires_grad_())
    pose = camera.camera_from_world.clone().requires_grad_()
    colors = None if colors is None else colors.to(device, copy=True).requires_grad_()
    picture = draw(leaves, replace(camera, camera_from_world=pose), colors)
    picture.means2d.retain_grad()

    generator = torch.Generator().manual_seed(1)
    outputs = (picture.color, picture.alpha, 0.2 * picture.depth)
    sum((each * torch.randn(each.shape, generator=generator).to(device)).sum() for each in outputs).backward()
    inputs = {**leaves.columns(), "pose": pose, "means2d": picture.means2d}
    if colors is not None:
        inputs["colors"] = colors
    return picture, {
        name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in inputs.items()
    }


def assert_matches_reference(
    engine, gaussians, camera, *, colors=None, antialiased=False, plain=False, degree=None, slack=1
):
    def exact(leaves, camera, colors):
        if degree is not None:
            leaves = replace(leaves, sh=leaves.sh[:, : (degree + 1) ** 2])
        return reference.render(leaves, camera, colors=colors, antialiased=antialiased)

    def fast(leaves, camera, colors):
        table = leaves.columns()
        if plain:
            del table["log_scales"], table["opacity_logits"]
            table |= {"scales": leaves.scales, "opacities": leaves.opacities}
        if colors is not None:
            del table["sh"]
            table["colors"] = colors
        scene = table if plain or colors is not None else leaves
        return engine.render(scene, camera, antialiased=antialiased, sh_degree=degree)

    expected, expected_grads = differentiate(exact, gaussians, camera, colors, "cpu")
    actual, actual_grads = differentiate(fast, gaussians, camera, colors, engine.device)
    for name in ("color", "alpha", "depth"):
        assert getattr(actual, name).shape == getattr(expected, name).shape
        assert_near(getattr(actual, name), getattr(expected, name).detach(), IMAGE_TOLERANCE, name)
    drawn = actual.radii.cpu() > 0
    assert_near(actual.means2d, expected.means2d.detach() * drawn[:, None], IMAGE_TOLERANCE, "means2d")
    for name, gradient in expected_grads.items():
        assert_near(actual_grads[name], gradient, slack * GRADIENT_TOLERANCE, f"gradient of {name}")
    return actual


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_each_sh_degree(engine, degree):
    picture = assert_matches_reference(
        engine, random_gaussians(150, degree=degree, seed=degree), skewed_camera()
    )
    assert picture.alpha.mean() > 0.3


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_fewer_degrees_than_stored(engine, degree):
    assert_matches_reference(engine, random_gaussians(60), skewed_camera(), degree=degree)


@pytest.mark.parametrize(("plain", "variance"), [(False, 0.1), (True, 0.1), (False, 0.3)])
def test_antialiased(engine, plain, variance):
    gaussians = replace(random_gaussians(200, scale=0.05), filter_variance=variance)
    assert_matches_reference(engine, gaussians, skewed_camera(), antialiased=True, plain=plain)


@pytest.mark.parametrize("basis", BASES)
def test_each_basis_of_motion(engine, basis):
    gaussians = moving_gaussians(150, basis=BASES[basis], degree=1)
    for time in (0.0, 0.37, 1.0):
        picture = assert_matches_reference(engine, gaussians, replace(skewed_camera(), time=time))
        assert 40 < (picture.radii > 0).sum() < 130


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_non_finite_motion_is_left_out(engine, bad):
    gaussians = moving_gaussians(60, basis=BASES["polynomial"], degree=1, lifetime=3.0)
    gaussians.motion.diagonal().fill_(bad)
    radii = assert_matches_reference(engine, gaussians, replace(skewed_camera(), time=0.5)).radii
    assert not radii[: gaussians.basis.width].any()
    assert radii.count_nonzero() > 30


def test_plain_scales_and_opacities(engine):
    assert_matches_reference(engine, random_gaussians(80), skewed_camera(), plain=True)


@pytest.mark.parametrize("channels", [1, 3, 6, 35])
def test_feature_channels(engine, channels):
    colors = torch.randn(70, channels, generator=torch.Generator().manual_seed(0))
    assert_matches_reference(engine, random_gaussians(70, seed=5), skewed_camera(), colors=colors)


@pytest.mark.parametrize("size", [(1, 1), (7, 50), (16, 16), (17, 33), (64, 9)])
def test_sizes_that_tiles_do_not_divide(engine, size):
    assert_matches_reference(engine, random_gaussians(50, seed=6), skewed_camera(*size))


def test_empty_scene(engine):
    picture = assert_matches_reference(engine, random_gaussians(0), skewed_camera())
    assert not picture.alpha.any()


def test_nothing_in_view(engine):
    away = Camera.look_at((3, 0, 0), (9, 0, 0), width=20, height=20)
    assert not assert_matches_reference(engine, random_gaussians(40), away).radii.any()


def test_one_huge_splat(engine):
    huge = replace(random_gaussians(1, scale=40.0), opacity_logits=torch.zeros(1))
    picture = assert_matches_reference(engine, huge, skewed_camera(150, 580))
    assert picture.alpha.min() > 0.4


def test_camera_among_the_splats(engine):
    """Some are behind it, some very near, and some far outside the image yet reaching into it."""
    camera = replace(skewed_camera(position=(0.5, -0.4, 0.2)), near=0.05)
    picture = assert_matches_reference(engine, random_gaussians(200, seed=7), camera)
    assert 20 < (picture.radii > 0).sum() < 180
    assert (picture.means2d[:, 0] < -0.15 * camera.width).any()


def test_long_thin_splats(engine):
    needles = replace(
        random_gaussians(30, seed=8), log_scales=torch.tensor([1.0, 1e-3, 1e-3]).log().repeat(30, 1)
    )
    # The gradient along a splat cancels by its squared aspect ratio, here about 10,000.
    assert_matches_reference(engine, needles, skewed_camera(120, 100), slack=10)


def test_opaque_layers_reach_the_alpha_ceiling_and_stop_the_light(engine):
    wall = replace(random_gaussians(300, seed=9, scale=0.3), opacity_logits=torch.full((300,), 7.0))
    picture = assert_matches_reference(engine, wall, skewed_camera(33, 24))
    assert (picture.alpha > 1 - 1e-4).float().mean() > 0.5


def test_long_lists_of_faint_splats(engine):
    fog = replace(random_gaussians(4000, degree=0, seed=11), opacity_logits=torch.full((4000,), -3.5))
    assert_matches_reference(engine, fog, skewed_camera(20, 12))


def test_equal_depths_keep_their_row_order(engine):
    flat = random_gaussians(60, seed=10, scale=0.3)
    flat.means[:, 2] = 3.0
    assert_matches_reference(engine, flat, Camera(torch.eye(4, dtype=torch.float64), 40, 40, 16, 16, 32, 32))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_non_finite_gaussians_are_left_out(engine, bad):
    gaussians = random_gaussians(60, seed=12)
    for row, column in enumerate(gaussians.columns().values()):
        column[row : row + 1].view(-1)[-1] = bad
    gaussians.rotations[5] = 0
    assert not assert_matches_reference(engine, gaussians, skewed_camera()).radii[:6].any()


def test_non_finite_features_are_left_out(engine):
    colors = torch.rand(40, 3, generator=torch.Generator().manual_seed(0))
    colors[0, 1], colors[1, 2] = math.nan, math.inf
    assert (
        not assert_matches_reference(engine, random_gaussians(40), skewed_camera(), colors=colors)
        .radii[:2]
        .any()
    )


def test_far_origin_loses_no_detail(engine):
    origin = (5e6, -3e6, 100.0)
    camera = skewed_camera().relative_to([-value for value in origin])
    gaussians = random_gaussians(50)
    near_home = engine.render(gaussians.to(engine.device), skewed_camera())
    far_away = engine.render(replace(gaussians, origin=origin).to(engine.device), camera)
    assert_near(far_away.color, near_home.color.cpu(), IMAGE_TOLERANCE, "color")


def test_radii_bound_the_visible_pixels(engine):
    camera = skewed_camera(90, 80)
    for seed in range(5):
        one = replace(random_gaussians(1, seed=seed), means=torch.zeros(1, 3), opacity_logits=torch.ones(1))
        picture = engine.render(one.to(engine.device), camera)
        offsets = picture.alpha.nonzero().flip(1) + 0.5 - picture.means2d
        assert picture.radii - 2.5 <= offsets.norm(dim=1).max() <= picture.radii
