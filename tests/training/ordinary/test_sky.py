import numpy as np
import pytest
import torch

from mottle import evaluate, export_scene, psnr, read_scene, render
from mottle.scene.sky import sky_rows, without_sky
from mottle.training.features.sky.masks import GROUND, SKY, find_sky
from mottle.training.init.filling import filled
from mottle.training.problem import Pixels
from tests.training.ordinary.outdoors import (
    camera_at,
    photograph,
    trained,
    trainer_for,
    truth,
    white_wall,
    write_outdoors,
)

UP, NO_POINTS = torch.tensor([0.0, 0, 1]), np.empty((0, 3))


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_outdoors(tmp_path_factory.mktemp("outdoors"))


@pytest.fixture(scope="module")
def with_sky(capture):
    return trained(capture)


def pixels(photo, keep=None):
    return Pixels((255 * photo).round().byte(), None, keep)


def test_the_mask_has_most_of_the_sky_and_nothing_of_the_scene():
    camera = camera_at(0.1)
    labels = find_sky(camera, pixels(photograph(camera)), UP, truth().means.numpy()).labels
    alpha = torch.nn.functional.avg_pool2d(render(truth(), camera).alpha[None], 2)[0]
    assert alpha[labels == SKY].max() < 0.15 and alpha[labels == GROUND].min() > 0.5
    assert (labels == SKY)[alpha < 0.01].float().mean() > 0.8


def test_a_wire_and_a_masked_out_patch_are_not_sky():
    camera = camera_at(0.1)
    photo, keep = photograph(camera), torch.full((64, 96), 255, dtype=torch.uint8)
    photo[:20, 10], keep[:8, 80:] = 0.2, 0
    labels = find_sky(camera, pixels(photo, keep), UP, NO_POINTS).labels
    assert not labels[:10, 5].any() and not labels[:4, 40:].any() and (labels[:4, 8:14] == SKY).all()


def test_a_blue_wall_with_points_on_it_is_not_sky():
    camera = camera_at(0)
    wall = np.random.default_rng(0).uniform((-3, -4, 0), (-3, 4, 4), (500, 3))
    assert not (find_sky(camera, pixels(photograph(camera)), UP, wall).labels == SKY).any()


def test_a_room_with_white_walls_gets_no_sky(tmp_path):
    assert trainer_for(write_outdoors(tmp_path, white_wall)).method.sky is None


@pytest.mark.parametrize("settings", [{"sky": "off"}, {"background": "white"}, {"surface": True}])
def test_settings_that_turn_it_off(capture, settings):
    assert not sky_rows(trainer_for(capture, **settings).gaussians).any()


def test_gaps_are_filled_from_what_is_nearest():
    weights = torch.zeros(9, 17)
    weights[4, 0], weights[4, 16] = 2, 1
    result = filled((weights * torch.arange(17.0))[None], weights)[0]
    assert result[4, 0] == 0 and result[4, 16] == 16 and (result.diff(dim=1) >= -1e-5).all()
    assert result[:, :4].max() < 8 < result[:, -2:].min()


def test_the_sky_is_a_shell_within_the_budget_that_hides_any_background(with_sky):
    scene = with_sky.gaussians
    assert len(scene) <= 4_000 and sky_rows(scene).sum() == 1_000
    for height in (0.7, -3, 6):
        black, magenta = (
            render(scene, camera_at(0.3, height), background=each).color for each in (None, (1, 0, 1))
        )
        assert (black - magenta).abs().max() < 1 / 255


def test_the_air_is_clear_and_a_raised_view_is_better_for_it(capture, with_sky):
    plain, camera, raised = trained(capture, sky="off").gaussians, camera_at(0.04), camera_at(0.2, 2.2)
    air = render(truth(), camera).alpha < 0.01
    assert render(without_sky(with_sky.gaussians), camera).alpha[air].mean() < 0.05
    assert render(plain, camera).alpha[air].mean() > 0.8
    solid = render(truth(), raised).alpha > 0.9
    ours, theirs = (
        psnr(render(each, raised).color, photograph(raised), solid) for each in (with_sky.gaussians, plain)
    )
    assert ours > theirs + 1.5
    assert evaluate(with_sky.gaussians, capture)["psnr"] > 28


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply", "a.splat", "a.spz", "a.sog", "a.glb"])
def test_every_format_draws_the_sky(with_sky, name, tmp_path):
    scene, camera = with_sky.gaussians, camera_at(0.04)
    export_scene(scene, tmp_path / name)
    air = render(truth(), camera).alpha < 0.01
    read = read_scene(tmp_path / name).in_capture_frame()
    assert psnr(render(read, camera).color, render(scene, camera).color, air) > 35


def test_a_resumed_run_ends_like_an_unbroken_one(capture, with_sky, tmp_path):
    first = trainer_for(capture)
    next(progress for progress in first.run() if progress.step >= 120)
    first.write_checkpoint(tmp_path / "checkpoint.npz")
    resumed = trained(capture, tmp_path / "checkpoint.npz").gaussians
    for name, column in with_sky.gaussians.columns().items():
        assert torch.equal(resumed.columns()[name], column), name


def test_a_run_from_a_scene_has_one_sky_if_that_had_one(capture, with_sky):
    assert sky_rows(trained(capture, with_sky.gaussians, steps=10).gaussians).sum() == 1_000
    assert trainer_for(capture, truth()).method.sky is None


def test_levenberg_marquardt_finishes_a_run_with_its_sky(capture):
    scene = trained(capture, optimizer="lm", lm_only="colors").gaussians
    assert sky_rows(scene).sum() == 1_000 and evaluate(scene, capture)["psnr"] > 28
