"""Parallel rays: the reference against facts, and each back end against it."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Camera, InputError, Similarity, View
from mottle.rasterizer import reference
from mottle.rasterizer.stages import Options, pack_view
from mottle.scene.decoder import Decoder
from tests.rasterizer import test_backends, test_surfaces
from tests.rasterizer.test_surfaces import KINDS, both_kinds, discs
from tests.scenes import random_gaussians, skewed_camera

AHEAD = Camera(torch.eye(4, dtype=torch.float64), 5, 5, 10.5, 10.5, 21, 21, orthographic=True)
SKEWED = replace(skewed_camera(), fx=14.0, fy=17.0, orthographic=True)


def test_a_splat_has_one_size_at_any_depth():
    near, far = (reference.render(discs([depth], [0.8]), AHEAD).alpha for depth in (2, 200))
    torch.testing.assert_close(near, far)
    assert near[10, 15] == pytest.approx(0.8 * math.exp(-25 / (25 + 0.3) / 2))


@pytest.mark.parametrize("options", [{}, *KINDS.values()])
def test_it_is_the_limit_of_a_receding_pinhole(options):
    scene, back = random_gaussians(20, scale=0.3), 1e6
    pose = SKEWED.camera_from_world.clone()
    pose[2, 3] += back
    pinhole = replace(SKEWED, camera_from_world=pose, fx=14 * back, fy=17 * back, orthographic=False)
    ours, limit = (reference.render(scene, camera, **options) for camera in (SKEWED, pinhole))
    assert ours.alpha.mean() > 0.3
    assert (ours.color - limit.color).abs().mean() < 1e-4
    assert (ours.depth - limit.depth + back)[ours.alpha > 0.1].abs().median() < 1e-3


@both_kinds
def test_depth_is_linear_along_a_tilted_plane(kind):
    picture = reference.render(discs([4], [0.99], turn=0.7, size=4), AHEAD, **KINDS[kind])
    exact = 4 - math.tan(0.7) * (torch.arange(21.0).double() - 10) / 5
    torch.testing.assert_close(picture.median_depth[10], exact, rtol=0, atol=3e-3)


@pytest.mark.parametrize("antialiased", [False, True])
def test_images_and_gradients(engine, antialiased):
    scene = random_gaussians(100, seed=2)
    assert (
        test_backends.assert_matches_reference(engine, scene, SKEWED, antialiased=antialiased).alpha.mean()
        > 0.2
    )


@both_kinds
def test_surfaces_and_their_gradients(engine, kind):
    test_surfaces.assert_matches_reference(engine, kind, random_gaussians(60, scale=0.2), SKEWED, apart=True)


def test_every_way_to_draw_takes_it(engine):
    scene, pinhole = random_gaussians(100, seed=2).to(engine.device), skewed_camera()
    both = engine.render(scene, [SKEWED, pinhole]).color
    torch.testing.assert_close(both[1], engine.render(scene, pinhole).color)
    torch.testing.assert_close(both[0], engine.render(scene, SKEWED).color)
    torch.testing.assert_close(mottle.Renderer(scene, backend=engine.backend).draw(SKEWED), both[0])
    slabs = mottle.render_in_slabs(scene, SKEWED, device=engine.device, slab_size=30, backend=engine.backend)
    torch.testing.assert_close(slabs.color, both[0], atol=2e-4, rtol=0)


def test_it_survives_a_transform_and_json():
    scene, move = random_gaussians(20), Similarity.from_euler((10, 50, -20), (1, 2, 3), 2.5)
    camera = Camera.from_json(mottle.transform_camera(SKEWED, move).to_json())
    moved = reference.render(mottle.transform(scene, move), camera).color
    torch.testing.assert_close(moved, reference.render(scene, SKEWED).color, atol=1e-4, rtol=0)
    assert "orthographic" not in skewed_camera().to_json()


def test_look_at_shows_as_much_as_a_pinhole_does_at_the_target():
    camera = Camera.look_at((0, -8, 0), (0, 0, 0), width=40, height=32, fov_degrees=90, orthographic=True)
    assert camera.orthographic and camera.height / camera.fy == pytest.approx(16)


def test_what_assumes_a_pinhole_refuses_it(tmp_path):
    for use in (pack_view, lambda camera: View("a", tmp_path, camera)):
        with pytest.raises(InputError, match="serves only to draw"):
            use(SKEWED)


def test_a_decoder_is_told_one_direction_for_all_pixels():
    decoder = Decoder.untrained(torch.eye(3), torch.Generator().manual_seed(0))
    for camera, is_same in ((SKEWED, True), (skewed_camera(), False)):
        gates = decoder.row_gates(pack_view(camera, Options(0, orthographic=True)), None, 4)
        assert torch.allclose(gates, gates[0, 0], atol=1e-5) == is_same
