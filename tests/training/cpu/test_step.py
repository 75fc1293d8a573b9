"""What only the CPU step promises. test_steps.py compares it with the definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.moments import pack, unpack
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, PhotoList, Pixels, Problem
from mottle.training.step import Step
from tests.scenes import random_gaussians, skewed_camera
from tests.threads import torch_threads

CAMERAS = [skewed_camera(77, 53), skewed_camera(40, 61)]


def state_of(gaussians):
    return TrainingState.starting_from(
        gaussians, len(gaussians), initial_camera_parameters(CAMERAS, torch.zeros(1, 3))
    )


def problem_of(steps, corrected=False):
    generator = torch.Generator().manual_seed(0)
    photos = PhotoList(
        Pixels(torch.randint(256, (each.height, each.width, 3), generator=generator).byte())
        for each in CAMERAS
    )
    schedule = np.zeros(steps, SCHEDULE_ROW)
    schedule["view"], schedule["sh_degree"] = np.arange(steps) % 2, 3
    for name in SCHEDULE_ROW.names:
        if name.endswith("_lr") and (corrected or name not in ("pose_lr", "exposure_lr")):
            schedule[name] = 1e-3
    return Problem(CAMERAS, photos, (0.2, 0.4, 0.6), schedule)


def trained(gaussians, steps, corrected=False):
    state = state_of(gaussians)
    loss = Step(state, problem_of(steps, corrected)).advance(steps)
    return loss, [state.statistics, *state.parameters.columns().values(), *state.moments.values()]


def test_no_bit_depends_on_the_thread_count():
    gaussians = random_gaussians(40_003, scale=0.01)
    with torch_threads(1):
        loss, columns = trained(gaussians, 4, corrected=True)
    with torch_threads(5):
        other_loss, other_columns = trained(gaussians, 4, corrected=True)
    assert loss == other_loss
    assert all(a.any() and torch.equal(a, b) for a, b in zip(columns, other_columns, strict=True))


def test_rows_spread_over_many_jobs_move_as_they_do_in_one():
    few, many = random_gaussians(1500, scale=0.05), random_gaussians(20_003)
    many.opacity_logits.fill_(-20)
    rows = torch.randperm(len(many), generator=torch.Generator().manual_seed(0))[: len(few)].sort().values
    for name, column in many.columns().items():
        column[rows] = getattr(few, name)
    for spread, together in zip(trained(many, 3)[1], trained(few, 3)[1], strict=True):
        assert torch.equal(spread[rows], together)


def test_moments_that_fade_away_never_become_denormal():
    gaussians = random_gaussians(300, scale=0.5)
    gaussians.sh[:, 0] = -10  # clamped to black, so that the harmonics get no gradient
    state, smallest = state_of(gaussians), torch.finfo(torch.float32).tiny
    state.moments["sh"].fill_(pack(torch.tensor(smallest), torch.tensor(smallest)))
    Step(state, problem_of(1)).advance(1)
    for moments in unpack(state.moments["sh"]):
        assert (moments == 0).any() and not ((moments != 0) & (moments.abs() < smallest)).any()


def test_a_state_that_cannot_be_updated_in_place_is_refused():
    state = state_of(random_gaussians(20))
    state.parameters = replace(state.parameters, means=state.parameters.means.T.contiguous().T)
    with pytest.raises(ValueError, match="copy"):
        Step(state, problem_of(1)).advance(1)
