"""A long clip trains one time window after another. Only the Gaussians that show in it are on the device."""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from mottle.scene.neighbours import drawing_order
from mottle.training.feature import Callback
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import RESIDENT, bounds_of

MOST_FRAMES = 64  # in a window
_MOST_ROUNDS = (
    12  # visits to each window; with fewer, the last windows would see only the end of the schedule
)
_SHORTEST_VISIT = 200  # steps


class Visit(NamedTuple):
    first_step: int
    start: float  # of its window, in time
    end: float


def window_count(frames: int) -> int:
    return math.ceil(frames / MOST_FRAMES)


def windows_of(times: np.ndarray) -> list[tuple[float, float]]:
    """The first and last time of each, given the ascending times of the frames."""
    return [(float(part[0]), float(part[-1])) for part in np.array_split(times, window_count(len(times)))]


def visits_for(steps: int, times: np.ndarray) -> list[Visit]:
    windows = windows_of(times)
    if len(windows) == 1:
        return [Visit(0, -np.inf, np.inf)]
    rounds = min(max(steps // (len(windows) * _SHORTEST_VISIT), 1), _MOST_ROUNDS)
    order = rounds * windows
    by_step = {index * steps // len(order): window for index, window in enumerate(order)}
    return [Visit(step, *window) for step, window in by_step.items()]


def views_for(visits: list[Visit], steps: int, view_times: np.ndarray, seed: int) -> np.ndarray:
    """[steps] of views. Over its visits, a window makes whole passes over its own."""
    lengths = np.diff([*(visit.first_step for visit in visits), steps])
    starts, order = np.repeat([visit.start for visit in visits], lengths), np.zeros(steps, int)
    random = np.random.default_rng(seed)
    for start, end in sorted({visit[1:] for visit in visits}):
        views, its_steps = np.flatnonzero((view_times >= start) & (view_times <= end)), starts == start
        order[its_steps] = views[view_order(int(its_steps.sum()), len(views), random)]
    return order


def enter(state: TrainingState, start: float, end: float) -> None:
    span = np.array([start, end], np.float32).tolist()
    if state.records.get(RESIDENT) != span:
        lives = bounds_of(state.gaussians), state.host_store.bounds.view(-1, 2)
        state.page_in(*((each[:, 0] <= end) & (each[:, 1] >= start) for each in lives))
        state.keep(drawing_order(state.gaussians))
        state.records[RESIDENT] = span


def paging(state: TrainingState, visits: list[Visit]) -> Callback:
    """It changes the window at the start of each visit."""

    def follow() -> None:
        enter(state, *visits[bisect_right(visits, state.step, key=lambda visit: visit.first_step) - 1][1:])

    follow()
    return Callback([visit.first_step for visit in visits[1:]], follow)
