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

_FEWEST_ROUNDS = (
    20  # while it densifies; with fewer, the parts of a site would meet the schedule too unevenly
)
_GROUPS_RESIDENT = 4  # groups of views whose rows fit the device together, if they do not overlap
# Of the resident rows. If a view needs more, an order would save little, and cost quality.
_MOST_IN_VIEW = 0.5


def paced(strategy: Strategy, setup: Setup) -> Strategy:
    """Densification moves every row, so it waits for a pass over the views, and then adds as much more."""
    steps, views = setup.limits.steps, len(setup.cameras)
    schedule, usual = strategy.schedule, densification_steps(strategy, steps).step
    interval = min(views, round((schedule.stop - schedule.start) * steps / _FEWEST_ROUNDS))
    if interval <= usual:
        return strategy
    growth = min((1 + schedule.most_growth) ** (interval / usual), 2) - 1
    return replace(strategy, schedule=replace(schedule, shortest_interval=interval, most_growth=growth))


def grouping_feature(setup: Setup, densifications: range) -> Feature:
    assert setup.resident
    cameras, resident_share = setup.cameras, setup.resident / setup.limits.max_gaussians

    def sample_views(views: np.ndarray, state: TrainingState) -> np.ndarray:
        forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras])
        depths = torch.tensor(rows_of(state.camera_parameters)["pivot_depth"])
        aims = positions_of(cameras) + forwards * depths[:, None]
        if views_per_point(cameras, aims.numpy()) / len(cameras) > _MOST_IN_VIEW * resident_share:
            return views
        groups = math.ceil(_GROUPS_RESIDENT / resident_share)
        random = np.random.default_rng([setup.settings.seed, 3])
        length = max(densifications.step, min(len(cameras), len(views) // _FEWEST_ROUNDS))
        edges = {0, *densifications, *range(max(densifications, default=0), len(views), length), len(views)}
        for first, end in pairwise(sorted(edges)):
            # Each round cuts the site at another angle, so that no border lasts.
            turn = matrix_from_quaternion(torch.from_numpy(random.normal(size=(1, 4))))[0]
            group_of = morton_order(aims @ turn).argsort().numpy() * groups // len(cameras)
            views[first:end] = views[first:end][group_of[views[first:end]].argsort(kind="stable")]
        return views

    return Feature("paged order of views", sample_views=sample_views)
