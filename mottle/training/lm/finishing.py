"""When Levenberg-Marquardt takes over from Adam, and its part of a run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mottle.training.lm.objective import Objective
from mottle.training.lm.step import LmStep
from mottle.training.lm.tuning import tuning_for
from mottle.training.loop import optimize
from mottle.training.optim.state import TrainingState
from mottle.training.progress import Progress
from mottle.training.settings import TrainSettings
from mottle.training.step import Problem

ADAM_SHARE = 0.9  # of the steps; growth has ended, and the rates have mostly cooled
STEPS_PER_VIEW = 10  # an iteration takes about as long as so many steps of Adam on each view
COLOR_ITERATIONS = 3  # colours alone are a nearly linear problem; more only learn the photos by heart
_FEWEST_ITERATIONS = 2


class Settled:
    """A `Density` that leaves the rows alone."""

    growing = False
    event_steps: Sequence[int] = ()

    def adjust(self) -> None:
        pass


def iteration_bounds(steps: int, views: int, *, refining: bool, only: str = "all") -> list[int]:
    """The steps at which iterations begin, and the end. Adam takes those before, and none when `refining`."""
    first = 0 if refining else math.floor(ADAM_SHARE * steps)
    left = steps - first
    bought = COLOR_ITERATIONS if only == "colors" else round(left / (STEPS_PER_VIEW * views))
    count = min(max(bought, _FEWEST_ITERATIONS), left)
    return [first + left * done // count for done in range(count)] + [steps]


def adam_equivalent(bounds: Sequence[int], views: int, step: int) -> int:
    """About how many steps of Adam take as long as the rest of the run from `step`."""
    return max(bounds[0] - step, 0) + STEPS_PER_VIEW * views * sum(end > step for end in bounds[1:])


def lm_step(state: TrainingState, problem: Problem, settings: TrainSettings, bounds: Sequence[int]) -> LmStep:
    recoloring = settings.lm_only == "colors"
    squared = settings.lm_loss == "l2" or (settings.lm_loss == "auto" and recoloring)
    # Random backdrops tell empty from white. If coverage cannot change, harmonics would only learn them by heart.
    random = np.random.default_rng([settings.seed, 2])
    backdrops = None if recoloring else random.random((len(problem.cameras), 3), np.float32)
    objective = Objective(problem, state.corrections, squared=squared, backdrops=backdrops)
    tuning = tuning_for(settings, len(objective))
    return LmStep(state, objective, settings.lm_only, tuning, bounds, settings.seed)


def finish(
    state: TrainingState, problem: Problem, settings: TrainSettings, bounds: Sequence[int]
) -> Iterator[Progress]:
    """Train from where Adam has left the state to the end of the plan."""
    step = lm_step(state, problem, settings, bounds)
    for progress in optimize(state, problem, step, Settled(), correcting=False):
        yield replace(progress, notes=progress.notes + step.take_notes())
