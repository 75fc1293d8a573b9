"""The small scene of tests/jacobians.py, with photos that it nearly matches."""

import numpy as np
import torch

from mottle.rasterizer.stages import Columns
from mottle.training.lm.iteration import Iteration
from mottle.training.lm.objective import Objective
from mottle.training.lm.tuning import Tuning
from mottle.training.lm.unknowns import Unknowns
from mottle.training.optim.camera_optimization import POSE_VALUES, initial_camera_parameters, rows_of
from mottle.training.problem import PhotoList, Pixels, Problem
from tests.jacobians import BACKGROUND, CAMERAS, GAINS, drawn, flat


def photos_near(scene, views, noise=0.05):
    generator = torch.Generator().manual_seed(0)
    values = flat(Columns.of(scene))
    values += noise * torch.randn(len(values), generator=generator)
    return [Pixels((255 * drawn(values, view)).clamp(0, 255).round().byte()) for view in views]


def objective_on(jacobian, photos, views, *, squared, device="cpu"):
    cameras = [CAMERAS[view] for view in views]
    camera_parameters = initial_camera_parameters(cameras, torch.zeros(1, 3))
    rows_of(camera_parameters)["values"][:, POSE_VALUES:] = np.log(GAINS)
    photos = PhotoList(
        Pixels(*(None if layer is None else layer.to(device) for layer in photo)) for photo in photos
    )
    problem = Problem(cameras, photos, BACKGROUND, np.empty(0))
    backdrops = np.random.default_rng(0).random((len(views), 3), np.float32)
    return Objective(
        problem, camera_parameters.to(device), squared=squared, backdrops=backdrops, jacobian=jacobian
    )


def iteration_on(objective, scene, only="all", damping=0.03, **tuning):
    unknowns = Unknowns(Columns.of(scene), only)
    return Iteration(objective, unknowns, Tuning(**tuning), damping, np.random.default_rng(0))


def result_of(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value
