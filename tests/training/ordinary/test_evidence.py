import numpy as np
import pytest
import torch

from mottle import Camera, TrainSettings
from mottle.training.config.limits import preset_limits
from mottle.training.data.evidence import textured_share, views_per_point
from mottle.training.features.dropout import share_for_overlap
from mottle.training.problem import Pixels
from tests.training.ordinary.outdoors import trainer_for, write_outdoors


def test_only_kept_pixels_with_contrast_are_textured():
    color = torch.linspace(0, 200, 100).byte()[None, :, None].repeat(100, 1, 3)
    color[:50:2] += 40
    keep = torch.full((100, 100), 255, dtype=torch.uint8)
    keep[:, 50:] = 0
    assert textured_share(lambda _: Pixels(color), 3) == pytest.approx(0.5, abs=0.02)
    assert textured_share(lambda _: Pixels(color, None, keep), 3) == pytest.approx(0.25, abs=0.02)


def test_the_count_follows_the_textured_pixels_up_to_the_budget():
    camera = Camera.look_at((0, 0, 1), (0, 1, 1), width=1000, height=1000)

    def count(views, textured):
        return preset_limits(TrainSettings(), [camera] * views, "cuda", 1.0, textured).max_gaussians

    assert count(4, 1.0) == count(16, 0.25) == 660_000 == 2 * count(4, 0.25)
    assert count(160, 0.7) == 1_300_000 and count(16, 0.0) == 1_000


def test_a_flight_sees_each_point_as_often_as_its_photos_overlap():
    cameras = [
        Camera.look_at((x, 0, 2), (x, 0, 0), up=(0, 1, 0), width=50, height=50, fov_degrees=90)
        for x in range(40)
    ]
    assert views_per_point(cameras, np.random.default_rng(0).uniform(0, (40, 1, 0), (300, 3))) == 4


def test_dropout_is_for_captures_in_which_few_photos_see_each_point(tmp_path):
    assert share_for_overlap(1) == share_for_overlap(3) > share_for_overlap(12) > share_for_overlap(22) == 0
    capture = write_outdoors(tmp_path)
    assert "dropout" in [each.name for each in trainer_for(capture).method.features]
    assert "dropout" not in [each.name for each in trainer_for(capture, dropout="off").method.features]


@pytest.mark.parametrize(("steps", "stereo"), [(150, True), (400, False)])
def test_stereo_adds_to_enough_points_only_in_a_short_run(tmp_path, steps, stereo):
    capture = write_outdoors(tmp_path)
    setup = trainer_for(capture, steps=steps, max_gaussians=5_000, sky="off").method.setup
    assert setup.point_settings.paced(setup.long_schedule, setup._hurry).beside_points == stereo
