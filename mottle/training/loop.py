"""The one training loop."""

import math
from bisect import bisect_right
from collections.abc import Iterator

from mottle.training.corrections import Anchor
from mottle.training.densify.control import Density
from mottle.training.optim.state import TrainingState
from mottle.training.progress import Progress
from mottle.training.recovery import Mishaps
from mottle.training.step import Problem, Step

_STEPS_PER_REPORT = {"cuda": 200, "cpu": 10}


def optimize(
    state: TrainingState,
    problem: Problem,
    step: Step,
    density: Density,
    *,
    correcting: bool = True,
    batch: int = 1,
) -> Iterator[Progress]:
    """Train to the end of the plan, yielding now and then.

    At a yield the state is whole, and a loop started from a copy of it takes the same steps as this one.
    Unless `correcting`, the views' corrections stay exactly as they are. No yield cuts a `batch` short.
    """
    steps = len(problem.plan)
    stride = batch * math.ceil(_STEPS_PER_REPORT[state.parameters.device.type] / batch)
    anchor, mishaps = Anchor(problem.cameras, state.corrections, problem.plan), Mishaps(state, density)
    loss = 0.0
    while state.step < steps:
        coming = bisect_right(density.event_steps, state.step)
        next_event = density.event_steps[coming] if coming < len(density.event_steps) else steps
        with mishaps.during_steps():
            loss = step.advance(min(state.step + stride, next_event, steps))
        if correcting:
            anchor.apply()
        if state.step == next_event and state.step in density.event_steps:
            with mishaps.during_growth():
                density.adjust()
        yield Progress(
            state.step, steps, loss, state.gaussians, mishaps.take_notes(), losses={"photometric": loss}
        )
