"""How the recipe follows the length of a run."""

from dataclasses import replace

import numpy as np
import pytest

from mottle import Trainer, TrainSettings, read_capture
from mottle.training.densify.guided import Guided
from mottle.training.init.points import PointSettings
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.schedule import LONG_STEPS, MIDDLE_STEPS, SHORT_STEPS, Hyperparameters

SETTINGS = TrainSettings(max_gaussians=20_000, background="white", exposure="off", device="cpu")


def first_rate(hyperparameters, steps, name):
    schedule = hyperparameters.schedule(steps=steps, views=10, size=100, sh_degree=3, extent=1.0, seed=0)
    return schedule[f"{name}_lr"][0] / PER_GAUSSIAN.bias_correction(1)


def test_rates_pass_through_their_three_sets_and_stay_beyond_them():
    hyperparameters = Hyperparameters()
    sets = (
        hyperparameters.short_rates,
        hyperparameters.short_rates,
        hyperparameters.middle_rates,
        hyperparameters.long_rates,
        hyperparameters.long_rates,
    )
    for steps, rates in zip((100, SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS, 90_000), sets, strict=True):
        assert first_rate(hyperparameters, steps, "scales") == pytest.approx(rates.scales)
    between = (hyperparameters.short_rates.scales * hyperparameters.middle_rates.scales) ** 0.5
    assert first_rate(hyperparameters, 3_000, "scales") == pytest.approx(between)


@pytest.mark.parametrize(("visits", "apart"), [(15, False), (30, True), (200, True)])
def test_gains_and_harmonics_are_learned_apart_if_there_is_time(visits, apart):
    hyperparameters = Hyperparameters().correcting(exposure=True, poses=True, visits=visits)
    schedule = hyperparameters.schedule(
        steps=10 * visits, views=10, size=100, sh_degree=3, extent=1.0, seed=0
    )
    assert (schedule["exposure_lr"] * schedule["sh_degree"]).any() != apart
    assert np.count_nonzero(schedule["exposure_lr"]) >= 12 * 10
    assert schedule["sh_degree"][-1] == 3 and schedule["pose_lr"][-1] > 0


def test_a_trained_scene_keeps_its_harmonics_while_gains_are_learned():
    hyperparameters = (
        Hyperparameters().for_a_trained_scene().correcting(exposure=True, poses=False, visits=100)
    )
    schedule = hyperparameters.schedule(steps=1000, views=10, size=100, sh_degree=3, extent=1.0, seed=0)
    assert (schedule["sh_degree"] == 3).all() and schedule["exposure_lr"].all()


def test_a_long_run_on_few_photos_is_patient_and_a_short_one_is_not(tiny_capture):
    capture = read_capture(tiny_capture)
    brisk, patient = (Trainer(capture, replace(SETTINGS, steps=steps)) for steps in (1_200, 5_000))
    assert (brisk.method.setup.long_schedule, patient.method.setup.long_schedule) == (0, 1)
    assert brisk.method.strategy == Guided() and brisk.method.hyperparameters() == Hyperparameters(
        late_color_factor=2
    )

    assert PointSettings().paced(1).beside_points == 0 and len(patient.gaussians) == len(capture.points)
    assert patient.gaussians.opacities.max() < brisk.gaussians.opacities.min()
    assert patient.method.strategy.child_opacity < Guided.child_opacity
    assert (
        first_rate(patient.method.hyperparameters(), 5_000, "harmonics")
        < first_rate(Hyperparameters(), 5_000, "harmonics") / 3
    )


def test_a_patient_run_without_points_still_gets_stereo_initial(tiny_capture):
    capture = read_capture(tiny_capture)
    bare = replace(capture, points=capture.points[:0], point_colors=capture.point_colors[:0])
    assert len(Trainer(bare, replace(SETTINGS, steps=5_000)).gaussians) > 1_000
