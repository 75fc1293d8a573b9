"""Density control in time, and the exchange of rows between the device and the host store."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import render
from mottle.training.features.rig.temporal import retimed, settle, smooth_velocities, split_in_time
from mottle.training.optim.state import TrainingState
from mottle.training.paging import time_windows
from tests.scenes import BASES, moving_gaussians, skewed_camera


@pytest.mark.parametrize("basis", BASES)
def test_a_new_own_time_leaves_the_path_alone(basis):
    scene = moving_gaussians(40, basis=BASES[basis]).to(torch.float64)
    later = retimed(scene, torch.linspace(-0.3, 0.3, 40, dtype=torch.float64))
    for time in (0.0, 0.37, 1.0):
        torch.testing.assert_close(later.sliced(time).means, scene.sliced(time).means)
        torch.testing.assert_close(later.sliced(time).rotations, scene.sliced(time).rotations)


def test_children_in_time_fade_about_as_their_parent_did():
    parent = moving_gaussians(2)[1:]
    (
        parent.opacity_logits.fill_(0),
        parent.moves.times.fill_(0.5),
        parent.moves.log_lifetimes.fill_(math.log(0.1)),
    )
    earlier, later = split_in_time(parent)
    assert earlier.moves.times < 0.5 < later.moves.times and (later.moves.log_lifetimes < math.log(0.1))
    for time in np.linspace(0, 1, 21).tolist():
        together = 1 - (1 - earlier.sliced(time).opacities) * (1 - later.sliced(time).opacities)
        assert abs(together - parent.sliced(time).opacities) < 0.11


def test_only_neighbours_in_space_and_time_share_their_velocities():
    scene = moving_gaussians(6)
    scene.means.zero_(), scene.log_scales.fill_(math.log(0.1)), scene.motion[1:].zero_()
    times, log_lifetimes, travel, _ = scene.moves
    times[1:], log_lifetimes[1:] = 0.5, math.log(0.02)
    scene.means[3], times[4] = 5.0, 0.9
    travel[1] = 1.0
    smooth_velocities(scene, 0.5)
    assert 0.5 < travel[1, 0, 0] < 0.9 and travel[2, 0, 0] > 0.05
    assert scene.still_rows()[0] and travel[3:5].abs().max() < 1e-6


def test_a_row_that_lasts_and_stays_becomes_still():
    scene = moving_gaussians(4)
    scene.log_scales.fill_(math.log(0.1))
    _, log_lifetimes, travel, _ = scene.moves
    log_lifetimes[1:], travel[1:, 0] = torch.tensor([1.0, 1.0, -2.0]), torch.tensor([[0.01], [1.0], [0.0]])
    before = scene.sliced(0.5)
    settle(scene)
    assert scene.still_rows().tolist() == [True, True, False, False]
    torch.testing.assert_close(scene.sliced(0.5).columns(), before.columns())


@pytest.mark.parametrize("steps", [1, 7, 5_000])
def test_each_step_draws_a_view_of_its_stretch(steps):
    times = np.linspace(0, 1, 200)
    view_times, stays = np.tile(times, 3), time_windows.visits_for(steps, times)
    views = time_windows.views_for(stays, steps, view_times, seed=0)
    for stay, end in zip(stays, [*(stay.first_step for stay in stays[1:]), steps], strict=True):
        drawn = view_times[views[stay.first_step : end]]
        assert stay.start <= drawn.min() and drawn.max() <= stay.end
    assert len(set(views)) == min(steps, len(view_times))


@pytest.mark.parametrize("room", [300, 120])
def test_rows_travel_with_their_moments_and_none_is_lost(room):
    scene = moving_gaussians(400, lifetime=0.01, degree=0)
    state = TrainingState.starting_from(scene, 400, torch.zeros(1, 29))
    state.moments["opacity_logits"].copy_(scene.opacity_logits.view(torch.int32))  # a label for each row
    time_windows.enter(state, 0.0, 0.0)
    state = state.copy_to(torch.device("cpu"), room)
    for start in (0.4, 0.8, 0.0, 0.4):
        time_windows.enter(state, start, start + 0.2)
        labels = [
            state.rows.moments["opacity_logits"],
            *state.host_store.slabs(("moments", "opacity_logits")),
        ]
        whole = state.scene()
        assert torch.equal(torch.cat(labels).view(torch.float32), whole.opacity_logits)
        assert torch.equal(whole.opacity_logits.sort().values, scene.opacity_logits.sort().values)
        if room == 120:
            assert state.count == room
            continue
        for time in (start, start + 0.2):
            camera = replace(skewed_camera(), time=time)
            assert torch.equal(render(state.gaussians, camera).color, render(scene, camera).color)
