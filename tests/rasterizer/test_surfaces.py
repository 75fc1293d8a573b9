"""Median depth, normals, distortion and surfels: the reference against facts, and each back end against it."""

import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, Gaussians, InputError
from mottle.rasterizer import reference
from tests.rasterizer.test_backends import GRADIENT_TOLERANCE, IMAGE_TOLERANCE, assert_near
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

IMAGES = ("color", "alpha", "depth", "median_depth", "normal", "distortion")
KINDS = {"gaussians": {"surface": True}, "surfels": {"surfels": True}}
AHEAD = Camera(torch.eye(4, dtype=torch.float64), 30, 30, 10.5, 10.5, 21, 21)

both_kinds = pytest.mark.parametrize("kind", KINDS)


def discs(depths, opacities, *, turn=0.0, size=1.0):
    """On the axis of AHEAD, and turned about y."""
    count = len(depths)
    return Gaussians(
        means=torch.tensor([[0.0, 0, depth] for depth in depths]),
        log_scales=torch.tensor([[size, size, 1e-4]] * count).log(),
        rotations=torch.tensor([[math.cos(turn / 2), 0, math.sin(turn / 2), 0]] * count),
        opacity_logits=torch.tensor(opacities).logit(),
        sh=torch.zeros(count, 1, 3),
    )


@both_kinds
def test_three_layers_have_their_closed_forms(kind):
    picture = reference.render(discs([2, 3, 5], [0.25, 0.5, 0.8]), AHEAD, **KINDS[kind])
    first, second, third = 0.25, 0.375, 0.3
    assert picture.median_depth[10, 10] == pytest.approx(3)
    assert picture.normal[10, 10].tolist() == pytest.approx([0, 0, -(first + second + third)])
    assert picture.distortion[10, 10] == pytest.approx(
        first * second + 9 * first * third + 4 * second * third
    )
    assert not reference.render(discs([2], [0.49]), AHEAD, **KINDS[kind]).median_depth.any()


@pytest.mark.parametrize(("kind", "tolerance"), [("gaussians", 1e-3), ("surfels", 1e-6)])
def test_depth_follows_a_tilted_plane(kind, tolerance):
    """Dilation flattens a Gaussian's tilt by 0.3 px^2 over its variance."""
    picture = reference.render(discs([4], [0.99], turn=0.7, size=3), AHEAD, **KINDS[kind])
    normal = torch.tensor([math.sin(0.7), 0, math.cos(0.7)], dtype=torch.float64)
    exact = 4 * normal[2] / (normal[0] * (torch.arange(21) - 10) / 30 + normal[2])
    torch.testing.assert_close(picture.median_depth[10], exact, rtol=tolerance, atol=0)
    torch.testing.assert_close(picture.normal[10], -picture.alpha[10, :, None] * normal)


def test_a_surfel_is_exact_in_perspective_and_shows_edge_on():
    picture = reference.render(discs([4], [0.8], turn=0.7), AHEAD, surfels=True)
    along = (picture.depth[10] - 4) / math.sin(0.7)
    torch.testing.assert_close(picture.alpha[10], 0.8 * torch.exp(-along.square() / 2), rtol=1e-5, atol=0)
    edge_on = reference.render(discs([4], [0.8], turn=math.pi / 2 - 1e-3), AHEAD, surfels=True)
    assert edge_on.alpha[10, 11] == pytest.approx(0.8 / math.e)


def differentiate(draw, gaussians, camera, colors, device):
    """The picture, and for each of its images the gradients of a seeded linear loss."""
    leaves = gaussians.map(lambda column: column.detach().to(device, copy=True).requires_grad_())
    pose = camera.camera_from_world.clone().requires_grad_()
    colors = None if colors is None else colors.to(device, copy=True).requires_grad_()
    picture = draw(leaves, replace(camera, camera_from_world=pose), colors)
    inputs = {**leaves.columns(), "pose": pose, "means2d": picture.means2d}
    inputs |= {} if colors is None else {"colors": colors}

    def gradients(names):
        generator, images = torch.Generator().manual_seed(1), [getattr(picture, name) for name in names]
        loss = sum((each * torch.randn(each.shape, generator=generator).to(device)).sum() for each in images)
        grads = torch.autograd.grad(loss, list(inputs.values()), retain_graph=True, materialize_grads=True)
        return dict(zip(inputs, grads, strict=True))

    return picture, gradients


def assert_matches_reference(engine, kind, gaussians, camera, *, colors=None, apart=False, slack=1):
    def fast(leaves, camera, colors):
        if colors is not None:
            shapes = {"means": leaves.means, "scales": leaves.scales, "rotations": leaves.rotations}
            leaves = shapes | {"opacities": leaves.opacities, "colors": colors}
        return engine.render(leaves, camera, **KINDS[kind])

    def exact(leaves, camera, colors):
        return reference.render(leaves, camera, colors=colors, **KINDS[kind])

    expected, expected_grads = differentiate(exact, gaussians, camera, colors, "cpu")
    actual, actual_grads = differentiate(fast, gaussians, camera, colors, engine.device)
    for name in IMAGES:
        assert getattr(actual, name).shape == getattr(expected, name).shape
        assert_near(getattr(actual, name), getattr(expected, name).detach(), slack * IMAGE_TOLERANCE, name)
    for names in [[name] for name in IMAGES] if apart else [IMAGES]:
        found = actual_grads(names)
        for name, gradient in expected_grads(names).items():
            assert_near(found[name], gradient, slack * GRADIENT_TOLERANCE, f"gradient of {names} by {name}")
    return actual


@both_kinds
def test_the_reference_agrees_with_finite_differences(kind):
    gaussians, camera = (
        random_gaussians(4, degree=0, seed=3, scale=0.7).to(torch.float64),
        skewed_camera(6, 5),
    )

    def images(means, log_scales, rotations, opacity_logits):
        scene = Gaussians(means, log_scales, rotations, opacity_logits, gaussians.sh)
        picture = reference.render(scene, camera, **KINDS[kind])
        assert picture.median_depth.any()
        return torch.cat([getattr(picture, name).flatten() for name in IMAGES])

    leaves = [column.requires_grad_() for column in list(gaussians.columns().values())[:4]]
    assert torch.autograd.gradcheck(images, leaves, fast_mode=True)


@both_kinds
def test_each_output_and_its_gradients(engine, kind):
    picture = assert_matches_reference(
        engine, kind, random_gaussians(90, seed=2, scale=0.18), skewed_camera(), apart=True
    )
    assert (picture.median_depth > 0).float().mean() > 0.2


def test_a_surfel_that_is_nearly_edge_on(engine):
    """One is a thousandth as wide as it is long. Its gradient is the largest, and feels its centre's rounding."""
    assert_matches_reference(engine, "surfels", random_gaussians(90, scale=0.18), skewed_camera(), slack=10)


def test_surface_leaves_the_picture_as_it_is(engine):
    gaussians = random_gaussians(90).to(engine.device)
    plain, surface = (engine.render(gaussians, skewed_camera(), surface=flag) for flag in (False, True))
    assert_near(surface.color, plain.color.cpu(), IMAGE_TOLERANCE, "color")
    assert plain.median_depth is plain.normal is plain.distortion is None


@both_kinds
def test_camera_among_the_splats(engine, kind):
    """Some cross its plane, and some lie far outside the image yet reach into it."""
    camera = replace(skewed_camera(position=(0.5, -0.4, 0.2)), near=0.05)
    picture = assert_matches_reference(engine, kind, random_gaussians(120, seed=7, scale=0.2), camera)
    assert 20 < (picture.radii > 0).sum() < 110
    assert (picture.means2d[:, 0] < -0.15 * camera.width).any()


@both_kinds
def test_opaque_flat_layers(engine, kind):
    wall = replace(random_gaussians(150, seed=9, scale=0.45), opacity_logits=torch.full((150,), 7.0))
    wall.log_scales[:, 2] = -9
    picture = assert_matches_reference(engine, kind, wall, skewed_camera(33, 17))
    assert (picture.alpha > 1 - 1e-4).float().mean() > 0.3


@both_kinds
@pytest.mark.parametrize("count", [0, 40])
def test_bad_rows_are_left_out(engine, kind, count):
    gaussians = random_gaussians(40, seed=12)
    for row, column in enumerate(gaussians.columns().values()):
        column[row : row + 1].view(-1)[-1] = (math.nan, math.inf)[row % 2]
    gaussians.rotations[5] = 0
    picture = assert_matches_reference(engine, kind, gaussians[:count], skewed_camera())
    assert not picture.radii[:6].any()
    assert not picture.means2d[:6].any()


def test_moving_surfels(engine):
    camera = replace(skewed_camera(), time=0.37)
    assert_matches_reference(engine, "surfels", moving_gaussians(80, degree=1), camera)


def test_features_with_plain_scales(engine):
    colors = torch.randn(50, 19, generator=torch.Generator().manual_seed(0))
    assert_matches_reference(
        engine, "gaussians", random_gaussians(50, seed=5), skewed_camera(), colors=colors
    )


def test_surfels_exactly_edge_on_or_without_size_stay_finite(engine):
    scene = replace(discs([2, 3], [0.5, 0.5]), rotations=torch.full((2, 4), 0.5), sh=torch.zeros(2, 16, 3))
    scene.log_scales[1] = -200
    for kind in KINDS.values():
        draw = lambda leaves, camera, _, kind=kind: engine.render(leaves, camera, **kind)  # noqa: E731
        picture, gradients = differentiate(draw, scene, AHEAD, None, engine.device)
        assert picture.alpha[10, 10].item() == pytest.approx(0.75)
        assert all(each.isfinite().all() for each in gradients(IMAGES).values())


def test_two_scales_and_a_list_of_cameras(engine):
    gaussians, cameras = random_gaussians(30).to(engine.device), [skewed_camera(20, 9), skewed_camera(11, 14)]
    table = gaussians.columns() | {"log_scales": gaussians.log_scales[:, :2]}
    both = engine.render(table, cameras, surfels=True)
    alone = engine.render(gaussians, cameras[1], surfels=True)
    assert both.normal.shape == (2, 14, 20, 3)
    for name in IMAGES:
        assert getattr(both, name)[1, :, :11].equal(getattr(alone, name))
    with pytest.raises(InputError, match="leave out antialiased"):
        engine.render(gaussians, cameras, surfels=True, antialiased=True)


def test_the_surface_of_an_antialiased_scene(engine):
    gaussians = replace(random_gaussians(60, scale=0.06), antialiased=True)
    assert_matches_reference(engine, "gaussians", gaussians, skewed_camera())
