"""Orders a site's views so that neighbours train together, and their rows travel once in each round.

A round lasts from one densification to the next. It holds the same views as in a run that is not paged, so that every
part of the site competes for the budget.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch

from mottle.scene.neighbours import morton_order
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.config.setup import Setup
from mottle.training.data.evidence import views_per_point
from mottle.training.data.frame import positions_of
from mottle.training.densify.control import densification_steps
from mottle.training.densify.strategy import Strategy
from mottle.training.feature import Feature
from mottle.training.optim.camera_optimization import rows_of
from mottle.training.optim.state import TrainingState

FEWEST_DENSIFICATIONS = 20
_GROUPS_RESIDENT = 4  # groups of views whose rows fit the device together, if they do not overlap
_MOST_IN_VIEW = (
    0.5  # of the resident rows. If a view needs more, an order would save little, and cost quality
)


def paced(strategy: Strategy, setup: Setup) -> Strategy:
    """Densification moves every row, so it waits for a pass over the views, and then adds as much more."""
    steps, views = setup.limits.steps, len(setup.cameras)
    schedule, usual = strategy.schedule, densification_steps(strategy, steps).step
    interval = min(views, round((schedule.stop - schedule.start) * steps / FEWEST_DENSIFICATIONS))
    if interval <= usual:
        return strategy
    growth = min((1 + schedule.most_growth) ** (interval / usual), 2) - 1
    return replace(strategy, schedule=replace(schedule, shortest_interval=interval, most_growth=growth))


def grouping_feature(setup: Setup, densifications: range) -> Feature:
    assert setup.resident
    cameras, resident_share, seed = (
        setup.cameras,
        setup.resident / setup.limits.max_gaussians,
        setup.settings.seed,
    )

    def sample_views(views: np.ndarray, state: TrainingState) -> np.ndarray:
        forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras])
        aims = (
            positions_of(cameras)
            + forwards * torch.tensor(rows_of(state.camera_parameters)["pivot_depth"])[:, None]
        )
        if views_per_point(cameras, aims.numpy()) / len(cameras) > _MOST_IN_VIEW * resident_share:
            return views
        groups, random = math.ceil(_GROUPS_RESIDENT / resident_share), np.random.default_rng([seed, 3])
        ends = range(densifications.start % densifications.step, len(views), densifications.step)
        for first, end in pairwise([0, *ends, len(views)]):
            turn = matrix_from_quaternion(torch.from_numpy(random.normal(size=(1, 4))))[
                0
            ]  # so that no border lasts
            group_of = morton_order(aims @ turn).argsort().numpy() * groups // len(cameras)
            views[first:end] = views[first:end][group_of[views[first:end]].argsort(kind="stable")]
        return views

    return Feature("paged order of views", sample_views=sample_views)
