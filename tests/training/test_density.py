import torch

from mottle import render
from mottle.training.density import DensityControl, DensitySchedule, split_along_longest_axis
from mottle.training.state import TrainingState
from tests.scenes import random_gaussians, skewed_camera


def test_children_lie_along_the_parents_longest_axis():
    parent = random_gaussians(1)
    parent.rotations[0], parent.log_scales[0] = (
        torch.tensor([1.0, 0, 0, 1]),
        torch.tensor([0.4, 0.1, 0.1]).log(),
    )
    first, second = split_along_longest_axis(parent, 0.6)
    torch.testing.assert_close(first.means - second.means, torch.tensor([[0, 2.7 * 0.4, 0]]))  # x turned to y
    torch.testing.assert_close(first.opacities, 0.6 * parent.opacities)


def test_an_event_prunes_the_faded_splits_the_pulled_and_moves_rows_whole():
    gaussians = random_gaussians(100)
    gaussians.opacity_logits.fill_(1)
    gaussians.opacity_logits[:10], gaussians.means[10] = -9, torch.nan
    gaussians.sh[:, 1, 0] = torch.arange(100)  # a label that children inherit
    state = TrainingState.starting_from(gaussians, 500, torch.zeros(1, 29))
    state.moments.opacities[:100] = torch.arange(100)
    state.statistic("pull")[95:] = 1
    state.step = 500

    DensityControl(DensitySchedule(), state, steps=1000, seed_count=100, seed=0).adjust()
    labels = state.gaussians.sh[:, 1, 0]
    assert sorted(labels.tolist()) == sorted([*range(11, 100), *range(95, 100)])
    assert torch.equal(state.moments.opacities[: state.count], (labels * (labels < 95)).int())
    assert not state.statistics.any() and render(state.gaussians, skewed_camera()).alpha.any()
