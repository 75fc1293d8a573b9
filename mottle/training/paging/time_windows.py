"""A long clip trains one time window after another. Only the segments active in it are on the device."""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.hierarchy import active_during, segments_of
from mottle.scene.neighbours import drawing_order
from mottle.training.feature import Callback
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows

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
    """Exchange rows with the host store. Any that find no room wait there, the faintest first, and are not lost."""
    span = np.array([start, end], np.float32).tolist()
    if state.records.get("time_window") == span:
        return
    staying = active_during(segments_of(state.gaussians), start, end)
    leaving = state.rows.only(~staying).to("cpu")
    state.keep(staying.nonzero()[:, 0])
    state.host_store.put(leaving)
    if parts := state.host_store.take(start, end):
        coming, room = Rows.joined(parts), state.budget - state.count
        by_opacity = coming.gaussians.opacity_logits.argsort(descending=True, stable=True)
        try:
            state.append(coming.only(by_opacity[:room]))
            by_opacity = by_opacity[room:]
        finally:
            state.host_store.put(coming.only(by_opacity))
    state.keep(drawing_order(state.gaussians))
    state.records["time_window"] = span


def paging(state: TrainingState, visits: list[Visit]) -> Callback:
    """It changes the window at the start of each visit."""

    def follow() -> None:
        enter(state, *visits[bisect_right(visits, state.step, key=lambda visit: visit.first_step) - 1][1:])

    follow()
    return Callback([visit.first_step for visit in visits[1:]], follow)


def whole_scene(state: TrainingState) -> Gaussians:
    """With the rows that wait in the host store, if any do, and then on the CPU."""
    if not state.host_store:
        return state.gaussians
    whole = concatenate([state.gaussians.to("cpu"), *(part.gaussians for part in state.host_store.parts())])
    return whole[drawing_order(whole)]
