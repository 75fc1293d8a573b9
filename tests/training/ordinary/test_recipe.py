"""The learning rates, the loss and the pose prior that an ordinary capture gets by itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.training.features.local_exposure import LOCAL_EXPOSURE
from mottle.training.features.pose_prior import POSE_PRIOR
from tests.training.ordinary.outdoors import trainer_for, write_outdoors


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return write_outdoors(tmp_path_factory.mktemp("even"), torch.zeros_like)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    return write_outdoors(folder, torch.zeros_like, lambda index, photo: photo * (1 - 0.25 * (index % 2)))


def problem_for(capture, **settings):
    return trainer_for(capture, **{"steps": 600} | settings).problem()


def zoomed(capture, focal_length):
    cameras = (replace(view.camera, fx=focal_length, fy=focal_length) for view in capture.views)
    return replace(
        capture, views=[replace(view, camera=each) for view, each in zip(capture.views, cameras, strict=True)]
    )


def test_positions_move_as_far_in_the_picture_through_a_longer_lens(even):
    wide, usual, long, longer = (
        problem_for(zoomed(even, each), exposure="off").schedule["means_lr"] for each in (50, 75, 120, 240)
    )
    assert wide == pytest.approx(usual) and long == pytest.approx(2 * longer) and long[0] < 0.7 * usual[0]


def test_uneven_exposures_slow_the_opacities_and_weigh_ssim_more(even, uneven):
    usual, adapted, short = problem_for(even), problem_for(uneven), problem_for(uneven, steps=200)
    assert (usual.ssim_weight, adapted.ssim_weight, short.ssim_weight) == (0.2, 0.4, 0.2)
    assert adapted.schedule["opacities_lr"] == pytest.approx(0.35 * usual.schedule["opacities_lr"])
    assert short.schedule["opacities_lr"][0] == usual.schedule["opacities_lr"][0]


def test_colours_learn_faster_from_when_shared_exposure_fades(even, uneven):
    trainer = trainer_for(uneven, steps=600)
    problem = trainer.problem()
    (fading,) = LOCAL_EXPOSURE.callbacks(trainer.state, problem)
    factors = problem.schedule["base_color_lr"] / problem_for(even).schedule["base_color_lr"]
    assert fading.steps[0] == 360 and factors == pytest.approx(np.repeat([1, 2], [360, 240]))


def test_what_the_user_sets_overrules_the_recipe(even, uneven):
    rates = dict.fromkeys(("scales", "opacities", "base_color", "harmonics"), 0.01)
    usual, adapted = (
        problem_for(each, learning_rates=rates, loss_weights={"ssim": 0.1}) for each in (even, uneven)
    )
    assert adapted.ssim_weight == 0.1
    assert all(np.array_equal(usual.schedule[f"{name}_lr"], adapted.schedule[f"{name}_lr"]) for name in rates)


def after_the_last_round(capture, poses):
    trainer = trainer_for(capture, steps=600, refine_poses="auto")
    (prior,) = POSE_PRIOR.callbacks(trainer.state, trainer.problem())
    trainer.state.camera_parameters[:, :6], trainer.state.step = poses, prior.steps[-1]
    prior.run()
    return trainer.state.camera_parameters[:, :6]


def test_the_pose_prior_removes_drift_but_keeps_a_real_correction(even):
    poses = torch.full((12, 6), 1e-4)
    poses[3] = -0.01
    after = after_the_last_round(even, poses)
    assert after[3].max() < -0.0095 and not after[torch.arange(12) != 3].any()


def test_the_pose_prior_spares_rough_poses(even):
    poses = 0.005 * torch.randn(12, 6, generator=torch.Generator().manual_seed(0))
    assert torch.equal(after_the_last_round(even, poses), poses)


def test_right_poses_drift_less_on_auto_than_when_refinement_is_asked_for(even):
    def drift(choice):
        trainer = trainer_for(even, steps=500, refine_poses=choice)
        list(trainer.run())
        return trainer.state.camera_parameters[:, :6].abs().mean()

    assert 0 < drift("auto") < 0.7 * drift("on")
