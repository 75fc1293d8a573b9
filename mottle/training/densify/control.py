"""Runs a strategy on its schedule, and keeps the rows in Morton order. All of it stays on the device."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from mottle.scene.neighbours import drawing_order
from mottle.training.densify.strategy import Change, Event, Strategy, Survey
from mottle.training.distributed.dealing import apply_level
from mottle.training.optim.state import TrainingState


class Density(Protocol):
    """What the loop needs of whatever adds and removes Gaussians."""

    growing: bool  # the loop clears it once memory has run short

    @property
    def event_steps(self) -> Sequence[int]:
        """In ascending order."""

    def adjust(self) -> None:
        """Called after each of `event_steps`."""


class DensityControl:
    def __init__(
        self,
        strategy: Strategy,
        state: TrainingState,
        survey: Survey,
        *,
        steps: int,
        seed_count: int,
        seed: int,
        budget: int | None = None,
    ) -> None:
        """`budget` is for all ranks together; by default it is the state's capacity."""
        self._budget = budget or state.capacity
        self._strategy, self._state, self._steps = strategy, state, steps
        self._seed_count, self._survey, self._seed = seed_count, survey, seed
        self.growing = True
        if strategy.needs_split_sums:
            state.gather_split_sums()

        schedule = strategy.schedule
        interval = max(
            schedule.shortest_interval, round((schedule.stop - schedule.start) * steps / schedule.events)
        )
        stride = strategy.stir_every or interval
        interval = math.ceil(interval / stride) * stride
        first, end = max(interval, round(schedule.start * steps)), round(schedule.stop * steps) + 1
        self._changes, self.event_steps = range(first, end, interval), range(first, end, stride)

    def adjust(self) -> None:
        state, strategy = self._state, self._strategy
        if strategy.stir_every:
            strategy.stir(state.gaussians, self._event(strategy.stir_every, purpose=1))
        if state.step in self._changes:
            event = self._event(self._changes.step, purpose=0)
            if state.ranks.size > 1:
                apply_level(state, strategy.change(state, event), event.generator)
            else:
                self._apply(strategy.change(state, event))
            state.clear_statistics()

    def _event(self, steps: int, purpose: int) -> Event:
        state, schedule = self._state, self._strategy.schedule
        done = state.step / self._steps
        opened = min(max((done - schedule.start) / max(schedule.full_at - schedule.start, 1e-9), 0), 1)
        most = round(self._seed_count + (self._budget - self._seed_count) * math.sqrt(opened))
        most = min(most, math.ceil(state.total() * (1 + schedule.most_growth)), self._budget)
        keys = np.random.SeedSequence([self._seed, state.step, purpose]).generate_state(state.ranks.size)
        key = int(keys[state.ranks.rank])
        generator = torch.Generator(state.parameters.device).manual_seed(key)
        return Event(most if self.growing else 0, steps, done, self._survey, generator)

    def _apply(self, change: Change) -> None:
        """The newborn fill the gaps and then the end, so that rows move only once."""
        state = self._state
        used = torch.cat([change.kept, change.kept.new_zeros(state.capacity - state.count)])
        sizes = [len(each) for each in change.born]
        rows = (~used).nonzero()[: sum(sizes), 0]
        for part, gaussians in zip(rows.split_with_sizes(sizes), change.born, strict=True):
            state.write(part, gaussians)
        used[rows] = True
        rows = used.nonzero()[:, 0]
        state.count = max(state.count, len(rows))  # whole, should the reordering run out of memory
        # Neighbours are drawn and updated together.
        state.keep(rows[drawing_order(state.parameters, rows)])
