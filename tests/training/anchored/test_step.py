"""The anchored step against autograd through the baked scene and the reference renderer."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from mottle.metrics.images import photometric_loss
from mottle.rasterizer import reference
from mottle.scene.motion import Clip
from mottle.training.anchored.baking import baked
from mottle.training.anchored.step import AnchoredStep
from mottle.training.optim.moments import only_gradient
from mottle.training.step import DivergedError
from tests.scenes import BASES
from tests.training.anchored.puppets import STILL, puppet
from tests.training.test_steps import BACKGROUND, CAMERAS, make_problem, make_step


def anchored_step(engine, state, skeleton, problem):
    return AnchoredStep(state, problem, skeleton, partial(make_step, engine))


def assert_near(actual, expected, name):
    """Moments keep 10 bits, and the fused steps follow the reference to 5e-3."""
    assert expected.norm() > 0, name
    assert (actual.cpu() - expected).norm() < 5e-3 * expected.norm(), name


@pytest.mark.parametrize("basis", BASES)
def test_loss_and_gradients_are_those_of_the_baked_scene(engine, basis):
    state, skeleton = puppet(engine.device, BASES[basis], rigidity=0)
    for words in state.moments:
        words.zero_()
    problem = make_problem(engine.device, 1, degree=1)
    problem.plan["opacity_penalty"] = problem.plan["scale_penalty"] = 0
    loss = anchored_step(engine, state, skeleton, problem).advance(1)

    start, its_skeleton = puppet("cpu", BASES[basis])
    leaves = start.gaussians.map(lambda column: column.clone().requires_grad_())
    its_skeleton.weights.requires_grad_()
    its_skeleton.bind(start.gaussians.moves.travel[STILL:, 0])
    picture = reference.render(baked(leaves, its_skeleton, Clip()), CAMERAS[0])
    image = picture.color + (1 - picture.alpha[..., None]) * torch.tensor(BACKGROUND)
    expected = photometric_loss(image, problem.photos[0].color.cpu().to(image) / 255)
    expected.backward()

    assert loss == pytest.approx(float(expected.detach()), rel=1e-4)
    for (name, leaf), words in zip(leaves.columns().items(), state.rows.moments, strict=True):
        for rows in (slice(STILL), slice(STILL, None))[name == "motion" :]:
            assert_near(only_gradient(words[rows]), leaf.grad[rows], name)
    assert_near(10 * state.extras["network_moments"][0], its_skeleton.weights.grad, "network")


def test_where_nothing_moves_a_step_is_the_static_one(engine):
    (state, skeleton), (static, _) = (puppet(engine.device, network_rate=0) for _ in range(2))
    skeleton.weights.zero_()
    start = state.gaussians.map(torch.clone)
    static = replace(static, parameters=replace(static.parameters, motion=None))
    problem = make_problem(engine.device, 4, degree=1, layered=True, corrected=True)
    loss = anchored_step(engine, state, skeleton, problem).advance(4)
    assert loss == pytest.approx(make_step(engine, static, problem).advance(4), rel=1e-4)
    for name, column in static.gaussians.columns().items():
        moved = column - getattr(start, name)
        # The static step rounds its first moments to 5 bits each time, and skips no hidden row.
        assert (getattr(state.gaussians, name) - column).norm() < 0.03 * moved.norm(), name
    # Turns, shifts and gains. The scenes differ that much by then, which flips the sign of L1 in some pixels.
    for part in (slice(0, 3), slice(3, 6), slice(6, 9)):
        wanted = static.corrections[:, part]
        assert (state.corrections[:, part] - wanted).norm() < 0.06 * wanted.norm()
    torch.testing.assert_close(state.statistics, static.statistics, rtol=0.05, atol=1e-2)


def test_a_loss_that_is_not_finite_changes_nothing(engine):
    state, skeleton = puppet(engine.device)
    step = anchored_step(engine, state, skeleton, make_problem(engine.device, 5, degree=1))
    step.advance(2)
    state.parameters.sh[:, 0] = 1e30

    def everything():
        return [*state.gaussians.columns().values(), *state.moments, *state.extras.values()]

    before = [each.clone() for each in everything()]
    with pytest.raises(DivergedError, match="step 3"):
        step.advance(5)
    assert state.step == 2
    assert all(map(torch.equal, everything(), before))
