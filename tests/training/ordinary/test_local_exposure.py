import numpy as np

from mottle.training.features.local_exposure import faded, neighbour_weights
from tests.training.ordinary.outdoors import camera_at

TURNS = np.arange(120) / 120
WEIGHTS = neighbour_weights([*map(camera_at, TURNS)], np.full(120, 4.0))
SLOW = 0.3 * np.sin(2 * np.pi * TURNS)[:, None] * [1, 0.8, 0.5]
FLICKER = np.random.default_rng(0).normal(0, 0.1, (120, 3))


def after_all_rounds(log_exposures):
    for _ in range(16):
        log_exposures = faded(log_exposures, WEIGHTS)
    return log_exposures


def test_an_exposure_that_follows_the_view_is_left_to_the_scene():
    assert abs(after_all_rounds(SLOW)).max() < SLOW.max() / 5


def test_flicker_stays_compensated():
    assert np.array_equal(after_all_rounds(FLICKER), FLICKER)
    assert np.sqrt(np.square(after_all_rounds(SLOW + FLICKER) - FLICKER).mean()) < 0.4 * SLOW.std()


def test_photos_far_apart_keep_their_exposures():
    weights = neighbour_weights([*map(camera_at, TURNS[::24])], np.full(5, 4.0))
    assert np.allclose(faded(SLOW[::24], weights), SLOW[::24])
