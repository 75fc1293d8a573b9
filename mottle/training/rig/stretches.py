"""A long clip trains a stretch at a time. Only the segments active in it are on the device, with their moments."""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np
import torch

from mottle.scene.hierarchy import active_during, segments_of
from mottle.scene.neighbours import drawing_order
from mottle.training.densify.control import Density
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows

MOST_FRAMES = 64  # in a stretch
_MOST_ROUNDS = (
    12  # visits to each stretch; with fewer, the last stretches would see only the end of the schedule
)
_SHORTEST_STAY = 200  # steps


class Stay(NamedTuple):
    first_step: int
    start: float  # of its stretch, in time
    end: float


def stretch_count(frames: int) -> int:
    return math.ceil(frames / MOST_FRAMES)


def stretches_of(times: np.ndarray) -> list[tuple[float, float]]:
    """The first and last time of each, given the ascending times of the frames."""
    return [(float(part[0]), float(part[-1])) for part in np.array_split(times, stretch_count(len(times)))]


def stays_for(steps: int, times: np.ndarray) -> list[Stay]:
    stretches = stretches_of(times)
    rounds = (
        1 if len(stretches) == 1 else min(max(steps // (len(stretches) * _SHORTEST_STAY), 1), _MOST_ROUNDS)
    )
    visits = rounds * stretches
    by_step = {index * steps // len(visits): stretch for index, stretch in enumerate(visits)}
    return [Stay(step, *stretch) for step, stretch in by_step.items()]


def views_for(stays: list[Stay], steps: int, view_times: np.ndarray, seed: int) -> np.ndarray:
    """[steps] of views. Over its stays, a stretch makes whole passes over its own."""
    lengths = np.diff([*(stay.first_step for stay in stays), steps])
    starts, order = np.repeat([stay.start for stay in stays], lengths), np.zeros(steps, int)
    random = np.random.default_rng(seed)
    for start, end in sorted({stay[1:] for stay in stays}):
        views, its_steps = np.flatnonzero((view_times >= start) & (view_times <= end)), starts == start
        order[its_steps] = views[view_order(int(its_steps.sum()), len(views), random)]
    return order


def enter(state: TrainingState, start: float, end: float) -> None:
    """Exchange rows with the shelf. Any that find no room wait there, the faintest first, and are not lost."""
    span = state.statistics.new_tensor([start, end])
    if "stretch" in state.extras and torch.equal(state.extras["stretch"], span):
        return
    staying = active_during(segments_of(state.gaussians), start, end)
    leaving = state.rows.only(~staying).to("cpu")
    state.keep(staying.nonzero()[:, 0])
    state.shelf.put(leaving)
    if parts := state.shelf.take(start, end):
        coming, room = Rows.joined(parts), state.capacity - state.count
        by_opacity = coming.gaussians.opacity_logits.argsort(descending=True, stable=True)
        try:
            state.append(coming.only(by_opacity[:room]))
            by_opacity = by_opacity[room:]
        finally:
            state.shelf.put(coming.only(by_opacity))
    state.keep(drawing_order(state.gaussians))
    state.extras["stretch"] = span


class Paging:
    """The loop's `Density`: another one, and a change of stretch at the start of each stay."""

    def __init__(self, inner: Density, state: TrainingState, stays: list[Stay]) -> None:
        self._inner, self._state, self._stays = inner, state, stays
        self.growing = True
        self.event_steps = sorted({*inner.event_steps, *(stay.first_step for stay in stays[1:])})
        self._follow()

    def adjust(self) -> None:
        self._inner.growing = self.growing
        try:
            if self._state.step in self._inner.event_steps:
                self._inner.adjust()
        finally:
            self._follow()

    def _follow(self) -> None:
        stay = self._stays[bisect_right(self._stays, self._state.step, key=lambda stay: stay.first_step) - 1]
        enter(self._state, stay.start, stay.end)
