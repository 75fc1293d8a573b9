"""Keeps pose optimisation from drifting, where the capture's poses are already right.

Cameras and scene can bend together at almost no cost in loss, and Adam follows a faint gradient as fast as a clear one.
The scene then no longer fits the capture's frame. So the corrections shrink at a share of the pace at which Adam can
move them, which is an L1 prior. One that its photo asks for at every visit outruns that, and the others stay near zero.
Rough poses need all of Adam's pace, and show themselves by the turns that most cameras make, so they are spared.
"""

import numpy as np

from mottle.training.feature import Callback, Feature
from mottle.training.optim.camera_optimization import POSE_VALUES
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem

_PACE = 0.6
_FEWEST_STEPS = 500  # a shorter run would stop for it every few steps
_ROUGH = 1e-3  # radians of a median pan or tilt, beyond the noise of one step
_STOP, _ROUNDS = 0.9, 40  # after that share of the run, real corrections regain what the last round took


def _callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
    rates = problem.schedule["pose_lr"]
    if len(rates) < _FEWEST_STEPS:
        return []
    steps = np.unique(np.linspace(0, _STOP * len(rates), _ROUNDS + 1).astype(int))
    travelled = np.r_[0, rates.cumsum()][steps] / len(problem.cameras)
    reach = {int(step): float(each) for step, each in zip(steps[1:], np.diff(travelled), strict=True) if each}
    poses = state.camera_parameters[:, :POSE_VALUES]

    def shrink() -> None:
        if float(poses[:, :2].abs().median()) < _ROUGH + rates[state.step - 1]:
            most = _PACE * reach[state.step]
            poses.sub_(poses.clamp(-most, most))

    return [Callback([*reach], shrink)] if reach else []


POSE_PRIOR = Feature("pose prior", callbacks=_callbacks)
