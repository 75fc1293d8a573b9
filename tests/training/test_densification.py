import math
from dataclasses import replace

import pytest
import torch

from mottle import render
from mottle.metrics.images import photometric_loss
from mottle.rasterizer import reference
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.config.presets import STRATEGIES
from mottle.training.densify.classic import Classic
from mottle.training.densify.control import Densifier
from mottle.training.densify.guided import Guided
from mottle.training.densify.mcmc import Mcmc, shared_among
from mottle.training.densify.steepest import Steepest, lowest_eigenpair
from mottle.training.densify.strategy import Densification, SceneInfo
from mottle.training.optim.state import TrainingState
from tests.scenes import random_gaussians, skewed_camera
from tests.training.test_steps import BACKGROUND, CAMERAS, make_problem, make_state, make_step

FAR_AWAY = torch.tensor([[100.0, 0, 0]])
UPPER = [0, 1, 2, 4, 5, 8]  # of a flattened symmetric matrix


def labelled_state(capacity=500, step=500):
    """100 Gaussians whose label, which children inherit, is also their opacity's moment."""
    gaussians = random_gaussians(100)
    gaussians.opacity_logits.fill_(1)
    gaussians.sh[:, 1, 0] = torch.arange(100)
    state = TrainingState.starting_from(gaussians, capacity, torch.zeros(1, 29))
    state.moments["opacity_logits"][:100] = torch.arange(100)
    state.gather_split_sums()
    state.statistic("views")[:], state.statistic("weight")[:], state.step = 4, 100, step
    return state


def control_of(strategy, state, steps=1000):
    return Densifier(strategy, state, SceneInfo(10, FAR_AWAY, 100), steps=steps, initial_count=100, seed=0)


def labels_of(state):
    return state.gaussians.sh[:, 1, 0].int()


def test_children_lie_along_the_parents_longest_axis():
    parent = random_gaussians(1)
    parent.rotations[0], parent.log_scales[0] = (
        torch.tensor([1.0, 0, 0, 1]),
        torch.tensor([0.4, 0.1, 0.1]).log(),
    )
    first, second = Guided(child_offset=1.5, child_opacity=0.6).split(parent)
    torch.testing.assert_close(first.means - second.means, torch.tensor([[0, 3 * 0.4, 0]]))  # x turned to y
    torch.testing.assert_close(first.opacities, 0.6 * parent.opacities)


def test_an_event_prunes_the_faded_splits_the_pulled_and_moves_rows_whole():
    state = labelled_state()
    state.parameters.opacity_logits[:10], state.parameters.means[10] = -9, torch.nan
    state.statistic("absgrad")[95:] = state.statistic("absgrad")[:11] = 1

    control_of(Guided(), state).densify()
    labels = labels_of(state)
    assert sorted(labels.tolist()) == sorted([*range(11, 100), *range(95, 100)])
    assert torch.equal(state.moments["opacity_logits"][: state.count], labels * (labels < 95))
    assert not state.statistics.any() and render(state.gaussians, skewed_camera()).alpha.any()


def test_the_lightest_go_a_few_at_a_time_and_the_unseen_never():
    state = labelled_state()
    state.statistic("weight")[:50] = torch.arange(50) / 1000
    state.statistic("views")[:10] = torch.tensor([0, 1]).repeat(5)
    control_of(Guided(most_too_light=0.03), state).densify()
    assert set(range(100)) - set(labels_of(state).tolist()) == {10, 11, 12}


def test_a_gaussian_that_reaches_a_camera_goes_and_a_wall_beside_it_stays():
    state = labelled_state()
    state.parameters.rotations[:4] = torch.tensor([1.0, 0, 0, 1])  # x turned to y
    state.parameters.log_scales[:4] = torch.tensor([2, 0.01, 2]).log()
    state.parameters.means[:3] = FAR_AWAY + torch.tensor([[0, 9.0, 0], [0, 11.0, 0], [1.0, 0, 0]])
    control_of(Guided(), state).densify()
    assert sorted(labels_of(state).tolist()) == list(range(1, 100))


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
@pytest.mark.parametrize("growing", [True, False])
def test_every_strategy_keeps_to_the_budget_and_drops_what_is_not_finite(strategy, growing):
    state = labelled_state(capacity=110)
    state.statistic("absgrad")[:], state.split_sums[:100, 0], state.split_sums[:100, 1] = 1, 1, -1
    state.parameters.log_scales[3], state.statistics[4], state.split_sums[5] = torch.inf, torch.nan, torch.nan
    control = control_of(strategy, state)
    state.growing = growing
    control.densify()
    assert state.count == (110 if growing else 99)
    assert state.gaussians.finite_rows().all() and 3 not in labels_of(state)


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_every_strategy_survives_a_scene_that_has_faded_or_is_empty(strategy):
    state = labelled_state()
    state.parameters.opacity_logits.fill_(-200)
    control_of(strategy, state).densify()
    assert state.count >= 100 and state.gaussians.finite_rows().all()
    state.count = 0
    control_of(strategy, state).densify()
    assert state.count == 0


def test_classic_clones_the_small_splits_the_large_and_leaves_gentle_slopes():
    state = labelled_state()
    state.parameters.log_scales[:100] = math.log(0.05)
    state.parameters.log_scales[1] = math.log(0.32)
    state.split_sums[:3, 0] = 4 * torch.tensor([2.5e-4, 2.5e-4, 1.5e-4])
    control_of(Classic(), state).densify()
    scales = [state.gaussians.scales[labels_of(state) == label, 0].tolist() for label in range(3)]
    assert state.count == 102 and scales == [pytest.approx(each) for each in ([0.05] * 2, [0.2] * 2, [0.05])]


@pytest.mark.parametrize(("step", "reset"), [(2950, False), (3000, True), (3050, False)])
def test_classic_resets_opacities(step, reset):
    state = labelled_state(step=step)
    control_of(Classic(), state, steps=7500).densify()
    assert bool(state.gaussians.opacities.max() < 0.011) == reset


def test_steepest_splits_only_saddles_and_along_their_falling_axis():
    state = labelled_state()
    state.parameters.rotations[:100], state.parameters.log_scales[:100] = torch.tensor([1.0, 0, 0, 1]), -3
    state.split_sums[:2, 0] = 1
    state.split_sums[0, 1:7] = torch.tensor([-1e-3, 0, 0, -1e-4, 0, 1e-3])
    state.split_sums[1, 1:7] = torch.tensor([1e-3, 0, 0, 1e-4, 0, 1e-3])
    opacity = state.gaussians.opacities[0]
    control_of(Steepest(child_offset=0.5), state).densify()
    children = state.gaussians[labels_of(state) == 0]
    assert state.count == 101
    apart = (children.means[0] - children.means[1]).abs()
    torch.testing.assert_close(apart, torch.tensor([0, math.exp(-3), 0]))  # x turned to y
    torch.testing.assert_close(1 - (1 - children.opacities).prod(), opacity)


def test_the_lowest_eigenpair_is_that_of_a_dense_solver():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(300, 3, generator=generator).sort().values
    values[:50, 1], values[50:100, 2], values[100:110], values[110] = values[:50, 0], values[50:100, 1], -2, 0
    axes = matrix_from_quaternion(torch.randn(300, 4, generator=generator))
    matrices = 1e-9 * axes * values[:, None, :] @ axes.mT
    value, vector = lowest_eigenpair(matrices.flatten(1)[:, UPPER])
    torch.testing.assert_close(1e9 * value, values[:, 0], atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(vector.norm(dim=1), torch.ones(300))
    assert 1e9 * ((matrices @ vector[..., None])[..., 0] - value[:, None] * vector).abs().max() < 1e-4


def test_split_sums_predict_what_a_real_split_does_to_the_loss(engine):
    state, problem = make_state(engine.device, count=30, degree=0), make_problem(engine.device, 1, degree=0)
    state.gather_split_sums()
    make_step(engine, state, problem).advance(1)

    gaussians, camera = random_gaussians(30, degree=0).to(torch.float64), CAMERAS[0]
    rows = reference.drawable_rows(gaussians, camera.camera_from_world, camera.near, None)
    gaussians = gaussians[rows]
    colors = reference.colors_toward(gaussians.sh, gaussians.means)
    centers, covariances, _ = reference.project(gaussians, camera.camera_from_world, camera)
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(len(rows), 3, generator=generator).double()
    moves = (matrix_from_quaternion(gaussians.rotations) @ (gaussians.scales * directions)[..., None])[..., 0]
    moved = replace(gaussians, means=gaussians.means + 1e-7 * moves)
    shifts = (reference.project(moved, camera.camera_from_world, camera)[0] - centers) / 1e-7

    def alphas_at(shifted):
        return reference.alphas_at_pixels(
            shifted, covariances + 0.3 * torch.eye(2), gaussians.opacities, camera
        )

    centers, apart = centers.requires_grad_(), torch.zeros(len(rows), 1).double().requires_grad_()
    weights = reference.blend_weights(
        (alphas_at(centers + apart * shifts) + alphas_at(centers - apart * shifts)) / 2
    )
    image = weights @ colors + (1 - weights.sum(dim=-1, keepdim=True)) * torch.tensor(BACKGROUND)
    loss = photometric_loss(image, problem.photos[0].color.cpu().double() / 255)
    by_center, by_apart = torch.autograd.grad(loss, (centers, apart), create_graph=True)
    (curvatures,) = torch.autograd.grad(by_apart.sum(), apart)

    sums = state.split_sums.cpu().double()[rows]
    products = (directions[:, :, None] * directions[:, None, :]).flatten(1)[:, UPPER]
    predicted = (sums[:, 1:7] * products * torch.tensor([1, 2, 2, 1, 2, 1])).sum(dim=1)
    inside = ((centers > 0) & (centers < torch.tensor([camera.width, camera.height]))).all(dim=1)
    assert inside.sum() > 10  # far outside, the footprint is not linearised at the centre
    torch.testing.assert_close(predicted[inside], curvatures[inside, 0], rtol=5e-3, atol=1e-7)
    slopes = (by_center.detach() * torch.tensor([camera.width, camera.height]) / 2).norm(dim=1)
    torch.testing.assert_close(sums[:, 0], slopes, rtol=5e-3, atol=1e-7)


@pytest.mark.parametrize("copies", [1, 2, 7, 40])
def test_mcmc_copies_follow_the_papers_series(copies):
    parents = random_gaussians(20).to(torch.float64)
    parents.opacity_logits[:] = torch.linspace(-1, 4, 20)
    shared = shared_among(parents, torch.full((20,), copies))
    share = 1 - (1 - parents.opacities) ** (1 / copies)
    series = sum(
        math.comb(i - 1, k) * (-1) ** k * share ** (k + 1) / math.sqrt(k + 1)
        for i in range(1, copies + 1)
        for k in range(i)
    )
    torch.testing.assert_close(shared.opacities, share)
    torch.testing.assert_close(
        shared.scales, parents.scales * (parents.opacities / series)[:, None], rtol=1e-3, atol=0
    )


def test_mcmc_moves_the_faded_onto_the_opaque():
    state = labelled_state(capacity=100)
    state.parameters.opacity_logits[:60], state.parameters.opacity_logits[60:80] = -9, -5
    control_of(Mcmc(), state).densify()
    labels = labels_of(state)
    assert state.count == 100 and labels.min() == 60 and (labels >= 80).sum() > 75


def test_mcmc_noise_moves_only_the_faint_and_in_any_unit_alike():
    moves = []
    for unit in (1, 1000):
        gaussians = random_gaussians(100, scale=0.01)
        gaussians.opacity_logits[:50], gaussians.opacity_logits[50:] = -6, 0
        scaled = replace(
            gaussians, means=unit * gaussians.means, log_scales=gaussians.log_scales + math.log(unit)
        )
        Mcmc().stir(
            scaled,
            Densification(0, 10, 0.0, SceneInfo(unit, FAR_AWAY, 100), torch.Generator().manual_seed(0)),
        )
        moves.append((scaled.means / unit - gaussians.means).norm(dim=1))
    assert moves[0][:50].median() > 1e-3 and moves[0][50:].max() < 1e-6
    torch.testing.assert_close(*moves, atol=1e-6, rtol=1e-3)


def test_rows_move_alike_on_every_device(cuda_engine, monkeypatch):
    scene, rows = random_gaussians(50), torch.randperm(50, generator=torch.Generator().manual_seed(0))[:40]
    monkeypatch.setattr("mottle.rasterizer.backends.launcher_on", lambda _: cuda_engine.launcher)
    state = TrainingState.starting_from(scene.to(cuda_engine.device), 60, torch.zeros(1, 1))
    state.keep(rows.to(cuda_engine.device))
    for name, column in scene[rows].columns().items():
        assert state.gaussians.columns()[name].cpu().equal(column), name
