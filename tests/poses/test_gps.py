import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mottle.datasets.gps import align, local_places
from tests.poses import room

TURN = Rotation.from_rotvec([0.4, -2.0, 1.1]).as_matrix()


def places_of(*fixes):
    return local_places(fixes)


def scrambled(poses):
    """The cameras as a solver might give them: turned, shifted and at a tenth of the scale."""
    moved = TURN @ poses
    moved[:, :, 3] = moved[:, :, 3] / 10 + 7
    return moved


def cameras(places, facing=None):
    facing = room.pose(0, 20)[:, :3] if facing is None else facing
    return np.stack([np.column_stack([facing, place]) for place in places])


def test_degrees_become_metres():
    places, origin = places_of((45, 7, 100), (45.001, 7, 100), None, (45, 7.001, 110))
    assert origin == (45, 7, 100)
    # The lengths of a degree at 45 degrees north, from tables.
    assert places[[1, 3]] == pytest.approx(np.array([[0, 111.132, 0], [78.847, 0, 10]]), abs=0.01)
    assert np.isnan(places[2]).all()


def test_the_date_line_is_no_gap():
    places, _ = places_of((0, 179.9995, None), (0, -179.9995, None))
    assert places[1] - places[0] == pytest.approx([111.32, 0, 0], abs=0.01)


def test_noisy_missing_and_stale_fixes_do_not_spoil_the_alignment():
    random = np.random.default_rng(0)
    true = random.uniform(-50, 50, (40, 3)) * [1, 1, 0.05]
    fixes = true + random.normal(0, 1, true.shape)
    fixes[3], fixes[7], fixes[9] = np.nan, (4e5, 1e5, 0), true[9] + 40
    fit = align(scrambled(cameras(true)), fixes)
    assert (fit.used, fit.tilt_guessed) == (37, False)
    assert fit.scale == pytest.approx(10, rel=0.02)
    assert fit.rotation == pytest.approx(TURN.T, abs=0.02)


@pytest.mark.parametrize("facing", [None, np.diag([1.0, -1, -1])], ids=["on foot", "from above"])
def test_a_straight_path_is_levelled_by_the_cameras(facing):
    true = np.arange(20)[:, None] * [0.0, 5, 0]
    fit = align(scrambled(cameras(true, facing)), true + np.random.default_rng(0).normal(0, 0.5, true.shape))
    assert fit.tilt_guessed
    assert fit.rotation == pytest.approx(TURN.T, abs=0.02)


@pytest.mark.parametrize("noise", [0.0, 3.0], ids=["one fix for all", "wandering"])
def test_gps_gives_no_scale_to_a_table_top(noise):
    random = np.random.default_rng(0)
    assert align(cameras(random.uniform(-0.5, 0.5, (20, 3))), random.normal(0, noise, (20, 3))) is None


def test_an_altitude_that_drifts_spoils_neither_scale_nor_north_nor_up():
    random = np.random.default_rng(0)
    true = np.array([(x, y, 0.0) for y in range(0, 100, 20) for x in range(0, 100, 10)])
    headings = Rotation.from_euler("z", random.uniform(0, 6.3, (50, 1))).as_matrix() @ np.diag([1.0, -1, -1])
    fixes = true + random.normal(0, 2, true.shape) + np.linspace(0, 100, 50)[:, None] * [0, 0, 1]
    fit = align(scrambled(np.concatenate([headings, true[..., None]], axis=2)), fixes)
    assert fit.scale == pytest.approx(10, rel=0.02) and fit.altitude_error_metres > 20
    assert fit.rotation == pytest.approx(TURN.T, abs=0.03)
