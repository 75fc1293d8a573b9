"""When Levenberg-Marquardt takes over from Adam, and its part of a run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.sharding import redistributed, routes
from mottle.training.features.decoder.feature import decoder_in
from mottle.training.lm.objective import Objective
from mottle.training.lm.solver import Solver
from mottle.training.lm.tuning import tuning_for
from mottle.training.loop import STEPS_PER_REPORT
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem
from mottle.training.progress import Progress
from mottle.training.settings import TrainSettings

ADAM_SHARE = 0.9  # of the steps; densification has ended, and the rates have mostly decayed
STEPS_PER_VIEW = 10  # an iteration takes about as long as so many steps of Adam on each view
COLOR_ITERATIONS = 3  # colours alone are a nearly linear problem; more only overfit the photos
_FEWEST_ITERATIONS = 2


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


def solver_for(
    state: TrainingState, problem: Problem, settings: TrainSettings, bounds: Sequence[int]
) -> Solver:
    recoloring = settings.lm_only == "colors"
    squared = settings.lm_loss == "l2" or (settings.lm_loss == "auto" and recoloring)
    # Random backdrops tell empty from white. If coverage cannot change, harmonics would only overfit them.
    random = np.random.default_rng([settings.seed, 2])
    backdrops = None if recoloring else random.random((len(problem.cameras), 3), np.float32)
    objective = Objective(
        problem,
        state.camera_parameters,
        squared=squared,
        backdrops=backdrops,
        like=replace(state.parameters[:0], decoder=decoder_in(state)),
    )
    tuning = tuning_for(settings, len(objective))
    return Solver(state, objective, settings.lm_only, tuning, bounds, settings.seed)


def finish(
    state: TrainingState, problem: Problem, settings: TrainSettings, bounds: Sequence[int]
) -> Iterator[Progress]:
    """The pass over the scene that Adam has left. It needs one device, so the other ranks lend their Gaussians."""
    ranks, whole = state.ranks, state
    counts = ranks.counts(state.count)
    to_leader = routes(counts, [sum(counts), *[0] * (ranks.size - 1)])
    if ranks.size > 1:
        gaussians = redistributed(ranks, state.gaussians, to_leader)
        whole = replace(state, parameters=gaussians, count=len(gaussians), ranks=ALONE)
    solver = None if ranks.rank else solver_for(whole, problem, settings, bounds)
    while (first := state.step) < bounds[-1]:
        until = min(first + STEPS_PER_REPORT[state.parameters.device.type], bounds[-1])
        loss = float(
            ranks.summed(torch.tensor(solver.advance(until) if solver else 0.0, dtype=torch.float64))
        )
        if ranks.size > 1 and any(first < bound <= until for bound in bounds):
            for name, column in redistributed(ranks, whole.gaussians, to_leader.T).drawn_columns().items():
                state.gaussians.columns()[name].copy_(column)
        state.step, notes = until, solver.take_notes() if solver else ()
        yield Progress(until, bounds[-1], loss, state.gaussians, notes, losses={"photometric": loss})
