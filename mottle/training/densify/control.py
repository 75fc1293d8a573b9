"""Densification: runs a strategy on its schedule, and keeps the rows in Morton order. All of it stays on the device."""

import math

import numpy as np
import torch

from mottle.errors import InputError
from mottle.scene.neighbours import drawing_order
from mottle.training.densify.strategy import Change, Densification, SceneInfo, Strategy
from mottle.training.distributed.sharding import apply_level
from mottle.training.feature import Callback
from mottle.training.optim.state import TrainingState


def densification_steps(strategy: Strategy, steps: int) -> range:
    """After which the strategy changes the rows, in a run of so many `steps`."""
    schedule, stride = strategy.schedule, strategy.stir_every or 1
    interval = max(
        schedule.shortest_interval, round((schedule.stop - schedule.start) * steps / schedule.events)
    )
    interval = math.ceil(interval / stride) * stride
    return range(max(interval, round(schedule.start * steps)), round(schedule.stop * steps) + 1, interval)


class Densifier:
    def __init__(
        self,
        strategy: Strategy,
        state: TrainingState,
        scene: SceneInfo,
        *,
        steps: int,
        initial_count: int,
        seed: int,
        budget: int | None = None,
    ) -> None:
        """`budget` is for all ranks together; by default it is the state's own."""
        self._budget = budget or state.budget
        self._strategy, self._state, self._steps = strategy, state, steps
        self._initial_count, self._scene, self._seed = initial_count, scene, seed
        if strategy.needs_split_sums:
            state.gather_split_sums()
        self._changes = changes = densification_steps(strategy, steps)
        self.steps = range(changes.start, changes.stop, strategy.stir_every or changes.step)

    @property
    def callback(self) -> Callback:
        return Callback(self.steps, self.densify, optional=True)

    def densify(self) -> None:
        state, strategy = self._state, self._strategy
        if strategy.stir_every:
            strategy.stir(state.gaussians, self._event(strategy.stir_every, purpose=1))
        if state.step in self._changes:
            event = self._event(self._changes.step, purpose=0)
            change = self._checked(strategy.change(state, event), event)
            if state.ranks.size > 1:
                apply_level(state, change, event.generator)
            else:
                self._apply(change)
            state.clear_statistics()

    def _checked(self, change: Change, event: Densification) -> Change:
        state, name = self._state, type(self._strategy).__name__
        if change.kept.shape != (state.count,) or change.kept.dtype != torch.bool:
            raise InputError(
                f"{name}.change must mark the Gaussians to keep in a bool tensor of {state.count:,}."
            )
        count = state.ranks.total(int(change.kept.sum()) + sum(map(len, change.born)))
        if count > max(self._budget, state.total()):
            raise InputError(
                f"{name}.change asks for {count:,} Gaussians. Keep within event.budget, {event.budget:,}."
            )
        return change

    def _event(self, steps: int, purpose: int) -> Densification:
        state, schedule = self._state, self._strategy.schedule
        done = state.step / self._steps
        opened = min(max((done - schedule.start) / max(schedule.full_at - schedule.start, 1e-9), 0), 1)
        most = round(self._initial_count + (self._budget - self._initial_count) * math.sqrt(opened))
        most = min(most, math.ceil(state.total() * (1 + schedule.most_growth)), self._budget)
        keys = np.random.SeedSequence([self._seed, state.step, purpose]).generate_state(state.ranks.size)
        key = int(keys[state.ranks.rank])
        generator = torch.Generator(state.parameters.device).manual_seed(key)
        return Densification(most if state.growing else 0, steps, done, self._scene, generator)

    def _apply(self, change: Change) -> None:
        """The newborn fill the gaps and then the end, so that rows move only once."""
        state = self._state
        sizes = [len(each) for each in change.born]
        state.reserve(int(change.kept.sum()) + sum(sizes))
        used = torch.cat([change.kept, change.kept.new_zeros(state.capacity - state.count)])
        rows = (~used).nonzero()[: sum(sizes), 0]
        for part, gaussians in zip(rows.split_with_sizes(sizes), change.born, strict=True):
            state.write(part, gaussians)
        used[rows] = True
        rows = used.nonzero()[:, 0]
        state.count = max(state.count, len(rows))  # whole, should the reordering run out of memory
        # Neighbours are drawn and updated together.
        state.keep(rows[drawing_order(state.parameters, rows)])
