"""The step with control-point deformation against autograd through the baked scene and the reference renderer."""

import pytest
import torch

from mottle.metrics.images import photometric_loss
from mottle.rasterizer import reference
from mottle.scene.motion import Clip
from mottle.training.features.deformation.attributes import HOME, MOBILITY, MOVES
from mottle.training.features.deformation.baking import baked
from mottle.training.optim.moments import only_gradient
from mottle.training.problem import DivergedError
from tests.scenes import BASES
from tests.training.deformation.puppets import STILL, puppet
from tests.training.test_hooks import group_gradient
from tests.training.test_steps import BACKGROUND, CAMERAS, make_problem, make_step


def assert_near(actual, expected, name):
    """Moments keep 10 bits, and the fused steps follow the reference to 5e-3."""
    assert expected.norm() > 0, name
    assert (actual.cpu() - expected).norm() < 5e-3 * expected.norm(), name


@pytest.mark.parametrize("basis", BASES)
def test_loss_and_gradients_are_those_of_the_baked_scene(engine, basis):
    state, _, feature = puppet(engine.device, BASES[basis], True, rigidity=0, mobility_from=0, field_from=0)
    for words in state.moments.values():
        words.zero_()
    problem = make_problem(engine.device, 1, degree=1)
    problem.schedule["opacity_penalty"] = problem.schedule["scale_penalty"] = 0
    loss = make_step(engine, state, problem, [feature]).advance(1)

    start, its_skeleton, _ = puppet("cpu", BASES[basis], True)
    leaves = start.gaussians.map(lambda column: column.clone().requires_grad_())
    its_skeleton.weights.requires_grad_()
    its_skeleton.field_weights.requires_grad_()
    its_skeleton.bind(start.gaussians.attributes[HOME][STILL:])
    picture = reference.render(baked(leaves, its_skeleton, Clip()), CAMERAS[0])
    image = picture.color + (1 - picture.alpha[..., None]) * torch.tensor(BACKGROUND)
    expected = photometric_loss(image, problem.photos[0].color.cpu().to(image) / 255)
    expected.backward()

    assert loss["photometric"] == pytest.approx(float(expected.detach()), rel=1e-4)
    for name, leaf in leaves.columns().items():
        for rows in [] if name in (MOVES, HOME) else (slice(STILL), slice(STILL, None))[name == MOBILITY :]:
            assert_near(only_gradient(state.rows.moments[name][rows]), leaf.grad[rows], name)
    assert_near(group_gradient(state, "deformation"), its_skeleton.weights.grad, "network")
    assert_near(group_gradient(state, "deformation_field"), its_skeleton.field_weights.grad, "field")


def test_the_field_moves_only_mobile_gaussians_and_at_first_none():
    state, control_points, feature = puppet(field=True)
    plain, corrected = (baked(state.gaussians, each, Clip()) for each in (puppet()[1], control_points))
    differs = (corrected.motion != plain.motion).any(dim=1)
    assert differs[STILL:].all() and not differs[:STILL].any()
    control_points.field_weights.copy_(feature.parameters["deformation_field"].initial)
    torch.testing.assert_close(
        baked(state.gaussians, control_points, Clip()).columns(), plain.columns(), rtol=0, atol=0
    )


def test_the_kernels_strain_is_that_of_pytorch(cuda_engine):
    control_points, results = puppet(cuda_engine.device)[1], []
    for launcher in (cuda_engine.launcher, None):
        poses = control_points.key_poses()[:, 0].contiguous().requires_grad_()
        strain = control_points.strain(poses, launcher)
        results.append((strain.detach(), *torch.autograd.grad(3 * strain, poses)))
    assert results[1][0] > 0.01
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-6)


def test_where_nothing_moves_a_step_is_the_static_one(engine):
    (state, skeleton, feature), (static, *_) = (puppet(engine.device, network_rate=0) for _ in range(2))
    skeleton.weights.zero_()
    start = state.gaussians.map(torch.clone)
    problem = make_problem(engine.device, 4, degree=1, layered=True, corrected=True)
    loss = make_step(engine, state, problem, [feature]).advance(4)
    assert loss["photometric"] == pytest.approx(
        make_step(engine, static, problem).advance(4)["photometric"], rel=1e-4
    )
    for name, column in static.gaussians.drawn_columns().items():
        moved = column - getattr(start, name)
        assert (getattr(state.gaussians, name) - column).norm() < 5e-3 * moved.norm(), name
    # Turns, shifts and exposures.
    for part in (slice(0, 3), slice(3, 6), slice(6, 9)):
        wanted = static.camera_parameters[:, part]
        assert (state.camera_parameters[:, part] - wanted).norm() < 5e-3 * wanted.norm()
    torch.testing.assert_close(state.statistics, static.statistics, rtol=5e-3, atol=1e-2)


def test_a_loss_that_is_not_finite_changes_nothing(engine):
    state, _, feature = puppet(engine.device)
    step = make_step(engine, state, make_problem(engine.device, 5, degree=1), [feature])
    step.advance(2)
    state.parameters.sh[:, 0] = 1e30

    def everything():
        return [*state.gaussians.columns().values(), *state.moments.values(), *state.groups["deformation"]]

    before = [each.clone() for each in everything()]
    with pytest.raises(DivergedError, match="step 3"):
        step.advance(5)
    assert state.step == 2
    assert all(map(torch.equal, everything(), before))
