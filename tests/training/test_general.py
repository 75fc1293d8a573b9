"""The general step against the fused one, and its terms against autograd through the reference."""

import math

import pytest
import torch

from mottle.rasterizer import reference
from mottle.training.cuda.parts import CudaParts
from mottle.training.general import GeneralStep
from mottle.training.optim.moments import only_gradient
from mottle.training.step import DivergedError
from mottle.training.terms import Term
from tests.rasterizer.test_backends import assert_near
from tests.scenes import random_gaussians
from tests.training.test_steps import (
    assert_same_movement,
    make_problem,
    make_state,
    make_step,
    plain_backward,
    staged_step,
)


def general_step(engine, state, problem, terms=(), batch=1):
    parts = engine.launcher and CudaParts(state, engine.launcher)
    return GeneralStep(state, problem, terms, batch, parts, engine.backend)


@pytest.mark.parametrize("batch", [1, 2])
def test_without_terms_it_takes_the_usual_steps(engine, batch):
    problem = make_problem(engine.device, 4, layered=True, corrected=True)
    state, expected = make_state(engine.device, 60), make_state(engine.device, 60)
    usual = make_step(engine, expected, problem) if batch == 1 else staged_step(engine, expected, problem, 2)
    loss = general_step(engine, state, problem, batch=batch).advance(4)
    assert loss == pytest.approx(usual.advance(4), rel=1e-4)
    assert_same_movement(state, expected, random_gaussians(60), 5e-3)
    assert_near(state.statistics, expected.statistics.cpu(), 1e-3, "statistics")
    assert_near(state.corrections[:, :9], expected.corrections[:, :9].cpu(), 1e-3, "corrections")


class Busy(Term):
    """Draws surfels, drops every third, and has a loss on every image, on the rows and on a weight of its own."""

    def __init__(self, device="cpu"):
        self.weight, self.learned = torch.tensor(0.7, device=device, requires_grad=True), []

    def options(self, options, step):
        return options._replace(surfels=True)

    def prepare(self, shot):
        shot.features["height"] = shot.gaussians.means[:, 2:]
        shot.dimming = (torch.arange(len(shot.colors), device=shot.colors.device) % 3 > 0).float()

    def develop(self, shot):
        shot.color = self.weight * shot.color

    def loss(self, shot):
        return self.measure(shot, shot.blended["height"], shot.gaussians)

    @staticmethod
    def measure(picture, height, gaussians):
        images = picture.depth, picture.median_depth, picture.normal, picture.distortion, height
        return sum(0.02 * image.sin().mean() for image in images) + 0.1 * gaussians.scales.square().mean()

    def learn(self, shot):
        self.learned.append(float(self.weight.grad))


def test_terms_give_the_gradients_of_the_reference(engine):
    state, term = make_state(engine.device, 60), Busy(engine.device)
    for words in state.moments:
        words.zero_()
    problem, on_host = make_problem(engine.device, 3), make_problem("cpu", 3)
    for plan in (problem.plan, on_host.plan):
        plan["opacity_penalty"] = plan["scale_penalty"] = 0
    general_step(engine, state, problem, [term]).advance(1)

    leaves, twin = random_gaussians(60).map(torch.Tensor.requires_grad_), Busy()
    kept = torch.arange(60) % 3 > 0

    def draw(active, camera):
        picture = reference.render(active[kept], camera, surfels=True)
        height = reference.render(active[kept], camera, colors=active.means[kept, 2:], surfels=True).color
        Busy.measure(picture, height, leaves).backward(retain_graph=True)
        return picture._replace(color=twin.weight * picture.color)

    plain_backward(leaves, on_host.plan[0], on_host, draw)
    assert term.learned == pytest.approx([float(twin.weight.grad)], rel=1e-3)
    for (name, leaf), words in zip(leaves.columns().items(), state.moments, strict=False):
        assert_near(only_gradient(words[:60])[kept], leaf.grad[kept], 2e-3, name)  # moments have 10 bits
        assert not words[:60][~kept].any()


def test_a_term_that_is_not_finite_changes_nothing(engine):
    class Wild(Term):
        def loss(self, shot):
            return shot.alpha.mean() * math.nan

        def learn(self, shot):
            pytest.fail("it learned")

    state = make_state(engine.device, 60)
    with pytest.raises(DivergedError):
        general_step(engine, state, make_problem(engine.device, 1), [Wild()]).advance(1)
    assert state.step == 0
    assert state.gaussians.means.cpu().equal(random_gaussians(60).means)
