import numpy as np
import pytest

from mottle.poses.parallax import NO_PARALLAX, unexplained_by_turning
from tests.poses import room


def stray(depths, second_pose, focal, *, known):
    random = np.random.default_rng(0)
    first = random.uniform(-0.5, 0.5, (500, 2)) * [1, 0.6]
    points = np.column_stack([first / focal, np.ones(500)]) * random.uniform(*depths, (500, 1))
    start = room.pose(0, 0)
    seen = (points @ start[:, :3].T + start[:, 3] - second_pose[:, 3]) @ second_pose[:, :3]
    second = focal * seen[:, :2] / seen[:, 2:] + random.normal(0, 0.0003, (500, 2))
    inside = (abs(second) < [0.5, 0.3]).all(axis=1)
    return unexplained_by_turning(first[inside], second[inside], focal if known else None)


@pytest.mark.parametrize(("focal", "known"), [(0.4, False), (0.9, False), (2.5, False), (3, True)])
def test_a_turn_has_no_parallax_through_any_lens(focal, known):
    assert stray((2, 8), room.pose(0, 10), focal, known=known) < NO_PARALLAX


@pytest.mark.parametrize("depths", [(2, 8), (3, 3)], ids=["a room", "flat ground"])
@pytest.mark.parametrize(("focal", "known"), [(0.9, False), (3, False), (3, True)])
@pytest.mark.parametrize("step", [0.1, 1])
def test_a_step_aside_has_parallax(depths, focal, known, step):
    aside = room.pose(0, 0)
    aside[0, 3] += step / focal
    assert stray(depths, aside, focal, known=known) > NO_PARALLAX
