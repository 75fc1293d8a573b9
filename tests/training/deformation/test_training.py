"""Training on one moving camera, from the capture to the saved scene."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation

from mottle import InputError, evaluate, read_capture, render
from mottle.datasets.photos import load_layers, write_image
from mottle.formats.ply.vertices import read_ply
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import trained
from tests.training.deformation.film import ball_centre, write_film

FILM = {"steps": 700, "max_gaussians": 2500, "sh_degree": 0, "background": "black", "device": "cpu"}
BRIEF = FILM | {"steps": 30}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return read_capture(write_film(tmp_path_factory.mktemp("film")))


@pytest.fixture(scope="module")
def plain(capture):
    return trained(capture, **FILM)


def psnr_of(scene, capture):
    return evaluate(scene, capture)["psnr"]


def assert_follows_the_ball(scene):
    """A pixel is 0.05 wide at the ball, which travels 0.9."""
    ball = scene[~scene.still_rows() & (scene.sliced(0.5).means[:, 2] > 0.25) & (scene.opacities > 0.3)]
    assert len(ball) > 30
    for time in np.linspace(0.1, 0.9, 9).tolist():
        moved = (ball.sliced(time).means - ball.sliced(0.5).means).median(dim=0).values.cpu()
        assert (moved - (ball_centre(time) - ball_centre(0.5))).norm() < 0.08


def test_a_known_motion_is_recovered_without_seed_points_on_it(plain):
    assert_follows_the_ball(plain.gaussians)


def test_the_saved_scene_beats_a_static_fit(capture, plain, tmp_path):
    static = trained(capture, **FILM | {"steps": 300}, motion="none")
    assert plain.finish(tmp_path)["psnr"] > psnr_of(static.gaussians, capture) + 5
    saved = read_ply(tmp_path / "scene.ply")
    assert saved.basis.kind == "fourier" and saved.clip == capture.clip


def test_the_floor_is_still_and_identical_across_time(plain):
    scene, camera = plain.gaussians, plain.held_out[0].camera
    floor = (scene.means[:, 2].abs() < 0.1) & (scene.opacities > 0.3)
    pictures = torch.stack([render(scene, camera, time=time).color for time in (0, 0.25, 0.6, 0.75)])
    assert scene.still_rows()[floor].float().mean() > 0.95
    assert (pictures == pictures[0]).all(dim=0).float().mean() > 0.6


def test_resuming_is_exact(capture, tmp_path):
    settings = TrainSettings(**FILM | {"steps": 100}, exposure="on", refine_poses="on")
    whole, broken = trained(capture, **vars(settings)), Trainer(capture, settings)
    for stop in (8, 50, 70):  # at the search, at a density event, and between settlings
        next(progress for progress in broken.run() if progress.step >= stop)
        write_checkpoint(tmp_path / "checkpoint", broken.checkpoint())
        broken = Trainer(capture, settings, start=read_checkpoint(tmp_path / "checkpoint"))
    *_, last = broken.run()
    assert whole.gaussians.moves.travel.any() and torch.equal(
        whole.state.camera_parameters, broken.state.camera_parameters
    )
    for name, column in whole.gaussians.columns().items():
        assert torch.equal(column, getattr(last.gaussians, name)), name


def test_a_run_from_a_moving_scene_keeps_its_motion_and_its_still_rows(capture, plain):
    again = trained(capture, start=plain.gaussians, **FILM | {"steps": 100})
    assert psnr_of(again.gaussians, capture) > psnr_of(plain.gaussians, capture) - 1
    assert again.gaussians.still_rows().sum() >= plain.gaussians.still_rows().sum()
    assert_follows_the_ball(again.gaussians)


def test_a_static_scene_that_fills_the_budget_makes_room_for_what_it_lacks(capture, plain):
    floor = plain.gaussians[plain.gaussians.still_rows() & (plain.gaussians.means[:, 2] < 0.2)].at(0)
    scene = trained(capture, start=floor, **BRIEF | {"max_gaussians": len(floor)}).gaussians
    assert len(scene) == len(floor) and (scene.means[:, 2] > 0.3).sum() > 20


def test_a_scene_that_shows_nothing_in_mid_clip_is_refused(capture, plain):
    brief = replace(plain.gaussians, motion=plain.gaussians.motion.clone())
    brief.motion[:, 0], brief.motion[:, 1] = 0, -5
    with pytest.raises(InputError, match="nothing in the middle"):
        trained(capture, start=brief, **BRIEF)


@pytest.mark.parametrize(
    "settings",
    [
        {"motion": "linear", "steps": 120},
        {"motion": "polynomial", "steps": 120},
        {"density": "mcmc", "steps": 80},
        {"density": "steepest", "steps": 80},
        {"max_gaussians": 1},
        {"steps": 1},
        {"steps": 0},
    ],
    ids=str,
)
def test_other_settings_give_a_moving_scene(capture, settings):
    trainer = trained(capture, **BRIEF | settings)
    scene = trainer.gaussians
    assert trainer.state.step == trainer.limits.steps and 0 < len(scene) <= trainer.limits.max_gaussians
    assert scene.finite_rows().all() and scene.motion is not None
    if "motion" in settings:
        assert scene.moves.travel.any()
        assert scene.basis.kind == "polynomial" and (scene.basis.terms == 1) == (
            settings["motion"] == "linear"
        )


def test_what_a_mask_hides_is_not_sought(capture, tmp_path):
    shutil.copytree(capture.path, tmp_path / "film")
    for view, (_, photo) in zip(
        capture.views, load_layers(capture.views, max_size=None, background=(0, 0, 0)), strict=True
    ):
        ball = binary_dilation(photo.color.max(axis=2) > 130, iterations=2)  # the floor is darker
        write_image(tmp_path / "film" / "masks" / view.name, 255 * np.uint8(np.stack(3 * [~ball], axis=2)))
    counts = []
    for each in (capture, read_capture(tmp_path / "film")):
        trainer = Trainer(each, TrainSettings(**FILM))
        steps = [
            (progress.step, len(progress.gaussians))
            for progress, _ in zip(trainer.run(), range(6), strict=False)
        ]
        counts.append(dict(steps)[56] - dict(steps)[50])
    assert counts[0] > 50 and counts[1] < counts[0] / 5


def test_a_gpu_recovers_the_motion(gpu, capture):
    assert_follows_the_ball(trained(capture, **FILM | {"device": "cuda"}).gaussians)


def test_the_shading_of_a_subject_with_no_background_is_not_taken_for_exposure(shared):
    settings = TrainSettings(max_size=200, steps=3000, device="cpu")
    assert not Trainer(read_capture(shared / "data" / "mutant"), settings).learns_exposure
