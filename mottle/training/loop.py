"""The one training loop."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from mottle.training.feature import Callback
from mottle.training.optim.camera_optimization import GaugeFixing
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem
from mottle.training.progress import Progress
from mottle.training.recovery import MOST_SKIPPED_STEPS, Recovery
from mottle.training.step import Step

STEPS_PER_REPORT = {"cuda": 200, "cpu": 10}


def optimize(
    state: TrainingState,
    problem: Problem,
    step: Step,
    callbacks: Sequence[Callback] = (),
    *,
    until: int | None = None,
    batch: int = 1,
    most_skipped: int = MOST_SKIPPED_STEPS,
) -> Iterator[Progress]:
    """Train to the end of the schedule, or to step `until`, yielding now and then. No yield cuts a `batch` short.

    At a yield the state is whole, and a loop started from a copy of it takes the same steps as this one.
    """
    steps = len(problem.schedule) if until is None else until
    stride = batch * math.ceil(STEPS_PER_REPORT[state.parameters.device.type] / batch)
    gauge = GaugeFixing(problem.cameras, state.camera_parameters, problem.schedule)
    recovery, losses = Recovery(state, problem, step, most_skipped), {"photometric": 0.0}
    while (first := state.step) < steps:
        with recovery.during_steps():
            losses = step.advance(
                min(first + stride, steps, *(_next(each.steps, first, steps) for each in callbacks))
            )
        gauge.apply()
        for callback in callbacks:
            if first < state.step and state.step in callback.steps:
                recovery.run(callback)
                step.rows_moved()
        yield Progress(
            state.step, steps, losses["photometric"], state.gaussians, recovery.take_notes(), losses=losses
        )


def _next(steps: Sequence[int], done: int, end: int) -> int:
    index = bisect_right(steps, done)
    return steps[index] if index < len(steps) else end
