"""The fused step with batches, against the definition in test_steps.py."""

import numpy as np
import pytest
import torch

from mottle.rasterizer import reference
from mottle.training.cuda.batch import BatchStep
from mottle.training.step import DivergedError
from tests.scenes import BASES, moving_gaussians, random_gaussians
from tests.training.test_steps import assert_same_movement, make_problem, make_state, plain_step


@pytest.mark.parametrize("basis", [None, "polynomial"])
def test_batches_follow_the_reference_through_an_overflow(cuda_engine, basis):
    start = moving_gaussians(150, basis=BASES[basis], degree=1) if basis else random_gaussians(150, degree=1)
    state, expected = make_state(cuda_engine.device, gaussians=start), make_state("cpu", gaussians=start)
    problems = [make_problem(device, 5, 1, layered=True) for device in (cuda_engine.device, "cpu")]
    probe = BatchStep(make_state(cuda_engine.device, gaussians=start), problems[0], cuda_engine.launcher, 3)
    pairs = []
    for until in (1, 2):
        probe.advance(until)
        pairs.append(int(probe._control.read()["most_pairs"]))
    for problem in problems:
        problem.plan["view"], problem.plan["opacity_penalty"] = (np.arange(5) + np.argmin(pairs)) % 2, 0.5
    just_enough = sum(pairs) // 2  # for the first photo, and not for the second
    step = BatchStep(state, problems[0], cuda_engine.launcher, 3, pair_capacity=just_enough)
    loss = step.advance(5)
    losses = [
        size * plain_step(cuda_engine, expected, problems[1], reference.render, size) for size in (3, 2)
    ]
    assert step.pair_capacity > just_enough and loss == pytest.approx(sum(losses) / 5, rel=1e-4)
    assert_same_movement(state, expected, start, 5e-3)


def test_a_loss_that_is_not_finite_discards_its_batch(cuda_engine):
    states = [make_state(cuda_engine.device, degree=1) for _ in range(2)]
    problem = make_problem(cuda_engine.device, 6, 1, layered=True)
    problem.plan["backdrop"][2] = np.nan
    steps = [BatchStep(state, problem, cuda_engine.launcher, 4) for state in states]
    with pytest.raises(DivergedError, match="step 3"):
        steps[0].advance(6)
    assert torch.equal(states[0].gaussians.means, states[1].gaussians.means)
    for state, step in zip(states, steps, strict=True):
        state.step = 3
        step.advance(6)
    assert_same_movement(*states, random_gaussians(150, degree=1), 1e-3)
