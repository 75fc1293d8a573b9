"""Takes the iterations of Levenberg-Marquardt in parts, so that a run can pause among them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mottle.errors import DeviceError
from mottle.gpu import graph
from mottle.gpu.memory import is_out_of_memory
from mottle.rasterizer.stages import Columns
from mottle.training.lm.iteration import Iteration, IterationResult, Work
from mottle.training.lm.objective import Objective
from mottle.training.lm.tuning import Tuning
from mottle.training.lm.unknowns import Unknowns
from mottle.training.optim.state import TrainingState

_DAMPING = "lm_damping"  # among the state's records
_LEAST_CACHE = 2**24


class Solver:
    """An iteration spans the steps between two `bounds`, and its work is spread over them.

    The state changes only at a bound. So the loop may pause anywhere, and a run that is resumed between two
    bounds does that iteration again, with the same result. Rows and corrections must stay as they are.
    """

    def __init__(
        self,
        state: TrainingState,
        objective: Objective,
        only: str,
        tuning: Tuning,
        bounds: Sequence[int],
        seed: int,
    ) -> None:
        self._state, self._objective, self._tuning = state, objective, tuning
        self._bounds, self._seed = bounds, seed
        self._unknowns = Unknowns(Columns.of(state.gaussians), only)
        self._running: tuple[Iteration, Work[IterationResult]] | None = None
        self._passes = 0  # that it has made
        self._notes: list[str] = []
        self.outcomes: list[IterationResult] = []
        if _DAMPING not in state.records or state.step <= bounds[0]:
            state.records[_DAMPING] = tuning.first_damping

    def take_notes(self) -> tuple[str, ...]:
        notes, self._notes = tuple(self._notes), []
        return notes

    def advance(self, until: int) -> float:
        """Returns the loss of the scene as it stands; at first, that of the views seen so far."""
        state = self._state
        while state.step < until:
            coming = bisect_right(self._bounds, state.step)
            first, end = self._bounds[coming - 1], self._bounds[coming]
            try:
                self._work(first, (min(until, end) - first) / (end - first))
                state.step = min(until, end)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                self._shrink_cache(error)
        if self.outcomes:
            return self.outcomes[-1].after
        return self._running[0].loss if self._running else 0.0

    def _work(self, first: int, share: float) -> None:
        """Do the iteration that begins at step `first`, up to a `share` of it."""
        if self._running is None:
            damping, random = self._state.records[_DAMPING], np.random.default_rng([self._seed, first])
            iteration = Iteration(self._objective, self._unknowns, self._tuning, damping, random)
            self._running, self._passes = (iteration, iteration.run()), 0
        try:
            while share == 1 or self._passes < share * self._tuning.passes(len(self._objective)):
                self._passes += next(self._running[1])
        except StopIteration as done:
            self._running = None
            self._conclude(done.value)

    def _conclude(self, outcome: IterationResult) -> None:
        self.outcomes.append(outcome)
        self._state.records[_DAMPING] = float(outcome.damping)
        if not outcome.accepted:
            self._notes.append("A Levenberg-Marquardt step did not lower the loss, and was undone.")

    def _shrink_cache(self, error: BaseException) -> None:
        """The iteration begins again, with more and smaller subsets."""
        self._running, budget = None, self._tuning.cache_bytes // 2
        if budget < _LEAST_CACHE:
            raise DeviceError(
                "Levenberg-Marquardt does not fit in memory. Free some, then --resume, "
                "perhaps with --lm-only colors or a lower --max-size."
            ) from error
        self._tuning = replace(self._tuning, cache_bytes=budget)
        self._notes.append(f"Memory ran short, so --lm-memory is lowered to {budget / 2**30:.2g}.")
        graph.empty_cache()
