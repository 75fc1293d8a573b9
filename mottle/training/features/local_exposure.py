"""Keeps the photos' look in each part of a scene whose exposures are compensated.

A camera on automatic brightens a dark corner and warms a cool one. Exposure compensation undoes that, and the scene
then shows the corner as no photo does. So once the geometry has formed, the part of each exposure that neighbouring
views share is faded out, and the Gaussians' colours take it up. What differs from photo to photo stays compensated.
Veils would take it up too. So where the run has the time, the fading begins late, and colours then learn faster.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # it loads a submodule on first use, which many runs are spared
import torch

from mottle.scene.camera import Camera
from mottle.training.data.frame import positions_of
from mottle.training.feature import Callback, Feature
from mottle.training.optim.camera_optimization import POSE_VALUES, VALUES, rows_of
from mottle.training.optim.schedule import LATE_SHARE
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem

_START, _STOP, _ROUNDS, _RATE = 0.4, 0.9, 16, 0.4  # each round takes this share of what is left
_COLOR_FACTOR = 2.0  # on the learning rate
_TOLERANCE = 0.04  # in log exposure: the scene may differ so much from the photos around any view
_NEARBY = 0.2  # radians between two views' axes, or the distance between them over their depth
_NEIGHBOURS = 16
_OVER_CHANCE = 2  # neighbours must share this much more variance than independent exposures would


def neighbour_weights(cameras: Sequence[Camera], depths: np.ndarray) -> "scipy.sparse.csr_array":
    """[V, V] for the mean over each view's neighbours. Those of a view with few add up to less than 1."""
    forwards = np.stack([camera.camera_from_world[2, :3].numpy() for camera in cameras])
    places = np.c_[forwards, positions_of(cameras).numpy() / np.median(depths)] / _NEARBY
    distances, others = scipy.spatial.KDTree(places).query(
        places, range(2, min(_NEIGHBOURS + 1, len(places)) + 1)
    )
    weights = np.exp(-np.square(distances) / 2)
    weights /= weights.sum(axis=1, keepdims=True) + 0.5
    rows = np.arange(len(places)).repeat(others.shape[1])
    return scipy.sparse.csr_array((weights.ravel(), (rows, others.ravel())), (len(places),) * 2)


def faded(log_exposures: np.ndarray, weights: "scipy.sparse.csr_array") -> np.ndarray:
    """[V, 3] after one round."""
    shared = weights @ log_exposures
    by_chance = weights.power(2).sum(axis=1).mean() * np.square(log_exposures).mean()
    if np.square(shared).mean() <= _OVER_CHANCE * by_chance:
        return log_exposures
    return log_exposures - _RATE * (shared - shared.clip(-_TOLERANCE, _TOLERANCE))


def _callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
    if len(problem.cameras) < 3 or not problem.schedule["exposure_lr"].any():
        return []
    weights = neighbour_weights(problem.cameras, rows_of(state.camera_parameters)["pivot_depth"])
    log_exposures = state.camera_parameters[:, POSE_VALUES:VALUES]

    def fade() -> None:
        log_exposures.copy_(torch.from_numpy(faded(log_exposures.cpu().numpy(), weights)))

    start = _START if problem.schedule["exposure_lr"][-1] else LATE_SHARE  # if exposures settle first
    steps = np.unique((len(problem.schedule) * np.linspace(start, _STOP, _ROUNDS)).astype(int))
    return [Callback(steps.tolist(), fade)]


LOCAL_EXPOSURE = Feature(
    "local exposure",
    hyperparameters=lambda given: replace(given, late_color_factor=_COLOR_FACTOR),
    callbacks=_callbacks,
)
