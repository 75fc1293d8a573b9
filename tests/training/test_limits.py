from dataclasses import replace
from itertools import pairwise

import pytest

from mottle import Camera, TrainSettings
from mottle.training.config.limits import preset_limits
from mottle.training.config.presets import PRESETS
from mottle.training.data.kinds import Kind
from mottle.training.features.anchors.feature import ANCHORED_FROM


def limits_of(views=160, size=(1300, 840), kind="cuda", solid=1.0, **settings):
    camera = Camera.look_at((1, 1, 1), (0, 0, 0), width=size[0], height=size[1])
    return preset_limits(TrainSettings(**settings), [camera] * views, kind, solid)


@pytest.mark.parametrize("kind", PRESETS)
def test_a_usual_capture_gets_the_preset_and_the_presets_rise(kind):
    chosen = [limits_of(kind=kind, preset=preset) for preset in ("fast", "balanced", "quality")]
    assert [each[:2] for each in chosen] == [effort[:2] for effort in PRESETS[kind].values()]
    assert all(a.steps < b.steps and a.max_gaussians < b.max_gaussians for a, b in pairwise(chosen))
    assert limits_of(kind=kind) == chosen[1]


def test_limits_scale_with_the_number_and_size_of_the_photos():
    usual = limits_of()
    assert limits_of(views=640).steps >= 2 * usual.steps
    site = limits_of(views=5000)
    assert site.steps >= 30 * 5000 and site.max_gaussians > 20 * usual.max_gaussians
    assert limits_of(views=10).steps == 3000

    small = limits_of(size=(500, 400))
    assert small.steps > usual.steps and small.max_gaussians == 2 * 500 * 400
    few = preset_limits(
        TrainSettings(views=9), [Camera.look_at((1, 1, 1), (0, 0, 0), width=500, height=400)] * 9, "cuda"
    )
    assert few.max_gaussians == 120_000
    assert limits_of(size=(1000, 800), solid=0.25)[:2] == small[:2]
    assert limits_of(size=(6000, 4000)).max_size == 1600
    assert limits_of(solid=0).max_gaussians == 1000


def test_a_rig_on_a_gpu_gets_fewer_visits_and_gaussians_than_one_camera():
    cameras = [replace(Camera.look_at((1, 1, 1), (0, 0, 0), width=640, height=360), time=0.0)] * 5000

    def limits(device, kind, solid=1.0):
        return preset_limits(TrainSettings(), cameras, device, solid, kind=kind)

    rig, one_camera = Kind("linear"), Kind("fourier", one_camera=True)
    assert 10 * 5000 < limits("cuda", rig).steps < limits("cuda", one_camera).steps / 2
    assert limits("cuda", rig).max_gaussians == 640 * 360 < limits("cuda", one_camera).max_gaussians
    assert limits("cuda", rig, 0.3).max_gaussians == round(2 * 0.3 * 640 * 360)
    assert limits("cpu", rig) == limits("cpu", one_camera)


def test_a_subject_that_is_cut_out_of_a_clip_gets_more_gaussians_than_its_pixels_but_no_more_than_the_frame():
    frame = replace(Camera.look_at((1, 1, 1), (0, 0, 0), width=400, height=400), time=0.5)
    counts = [
        preset_limits(
            TrainSettings(), [frame] * 150, "cuda", solid, kind=Kind("fourier", one_camera=True)
        ).max_gaussians
        for solid in (0.1, 0.5, 1)
    ]
    assert counts == [128_000, 320_000, 320_000]


def test_a_run_with_anchors_grows_for_at_least_as_long_as_a_plain_one():
    assert ANCHORED_FROM * limits_of(model="anchors").steps >= limits_of().steps
