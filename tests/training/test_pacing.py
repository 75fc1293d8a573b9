"""How the recipe follows the length of a run."""

from dataclasses import replace

import numpy as np
import pytest

from mottle import Trainer, TrainSettings, read_capture
from mottle.training.densify.guided import Guided
from mottle.training.init.points import Sowing
from mottle.training.optim.schedule import LONG_STEPS, MIDDLE_STEPS, SHORT_STEPS, Recipe, bias_correction

SETTINGS = TrainSettings(max_gaussians=20_000, background="white", exposure="off", device="cpu")


def first_rate(recipe, steps, name):
    plan = recipe.plan(steps=steps, views=10, size=100, sh_degree=3, extent=1.0, seed=0)
    return plan[f"{name}_rate"][0] / bias_correction(1)


def test_rates_pass_through_their_three_sets_and_stay_beyond_them():
    recipe = Recipe()
    sets = recipe.short_rates, recipe.short_rates, recipe.middle_rates, recipe.long_rates, recipe.long_rates
    for steps, rates in zip((100, SHORT_STEPS, MIDDLE_STEPS, LONG_STEPS, 90_000), sets, strict=True):
        assert first_rate(recipe, steps, "scales") == pytest.approx(rates.scales)
    between = (recipe.short_rates.scales * recipe.middle_rates.scales) ** 0.5
    assert first_rate(recipe, 3_000, "scales") == pytest.approx(between)


@pytest.mark.parametrize(("visits", "apart"), [(15, False), (30, True), (200, True)])
def test_gains_and_harmonics_are_learned_apart_if_there_is_time(visits, apart):
    recipe = Recipe().correcting(exposure=True, poses=True, visits=visits)
    plan = recipe.plan(steps=10 * visits, views=10, size=100, sh_degree=3, extent=1.0, seed=0)
    assert (plan["gain_rate"] * plan["sh_degree"]).any() != apart
    assert np.count_nonzero(plan["gain_rate"]) >= 12 * 10
    assert plan["sh_degree"][-1] == 3 and plan["pose_rate"][-1] > 0


def test_a_trained_scene_keeps_its_harmonics_while_gains_are_learned():
    recipe = Recipe().for_a_trained_scene().correcting(exposure=True, poses=False, visits=100)
    plan = recipe.plan(steps=1000, views=10, size=100, sh_degree=3, extent=1.0, seed=0)
    assert (plan["sh_degree"] == 3).all() and plan["gain_rate"].all()


def test_a_long_run_on_few_photos_is_patient_and_a_short_one_is_not(tiny_capture):
    capture = read_capture(tiny_capture)
    brisk, patient = (Trainer(capture, replace(SETTINGS, steps=steps)) for steps in (1_200, 5_000))
    assert (brisk.course.patience, patient.course.patience) == (0, 1)
    assert brisk.strategy == Guided() and brisk.recipe == Recipe()

    assert Sowing().paced(1).beside_points == 0 and len(patient.gaussians) == len(capture.points)
    assert patient.gaussians.opacities.max() < brisk.gaussians.opacities.min()
    assert patient.strategy.child_opacity < Guided.child_opacity
    assert first_rate(patient.recipe, 5_000, "harmonics") < first_rate(Recipe(), 5_000, "harmonics") / 3


def test_a_patient_run_without_points_still_gets_stereo_seeds(tiny_capture):
    capture = read_capture(tiny_capture)
    bare = replace(capture, points=capture.points[:0], point_colors=capture.point_colors[:0])
    assert len(Trainer(bare, replace(SETTINGS, steps=5_000)).gaussians) > 1_000
