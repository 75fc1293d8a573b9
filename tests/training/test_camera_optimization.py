from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.training.corrections import gain_errors, rotation_errors, spoil
from mottle import Camera, Trainer, TrainSettings
from mottle.datasets.demo import write_demo_capture
from mottle.datasets.reading import read_capture
from mottle.training.optim.camera_optimization import (
    GaugeFixing,
    corrected_camera,
    initial_camera_parameters,
    rows_of,
)
from tests.scenes import skewed_camera
from tests.training.captures import trained


def test_the_anchor_removes_a_motion_of_the_whole_scene_and_a_common_gain():
    random = np.random.default_rng(0)
    cameras = [skewed_camera(position=3 * random.normal(size=3)) for _ in range(12)]
    camera_parameters = initial_camera_parameters(cameras, torch.zeros(1, 3))
    twist = 1e-3 * torch.tensor(
        [[0, -3, 2, 1], [3, 0, -1, 2], [-2, 1, 0, -1], [0, 0, 0, 0]], dtype=torch.float64
    )
    for row, camera in zip(rows_of(camera_parameters), cameras, strict=True):
        pose = camera.camera_from_world
        seen = pose @ twist @ pose.inverse()  # the same motion in the camera's frame
        x, y, z = (seen[:3, 3] / float(row["pivot_depth"])).tolist()
        row["values"] = [seen[2, 1] - y, seen[0, 2] + x, seen[1, 0], y, -x, z, 0.1, 0.2, 0.3]
        torch.testing.assert_close(
            corrected_camera(camera, row).camera_from_world, pose @ twist.matrix_exp(), atol=1e-4, rtol=0
        )
    camera_parameters[0, 6] += 0.12

    GaugeFixing(cameras, camera_parameters).apply()
    assert camera_parameters[:, :6].abs().max() < 1e-6
    np.testing.assert_allclose(camera_parameters[:, 6], [0.11] + 11 * [-0.01], atol=1e-6)


RING = [(3 * np.cos(each), 3 * np.sin(each), 1) for each in np.linspace(0, 2 * np.pi, 24, endpoint=False)]


def after_a_shared_rise(positions, errors=0.0):
    cameras = [Camera.look_at(each, (0, 0, 0), up=(0, 0, 1), width=8, height=8) for each in positions]
    camera_parameters = initial_camera_parameters(cameras, torch.zeros(1, 3))
    camera_parameters[:, 3] = 0.01
    camera_parameters[:, 0] = errors * (-1) ** torch.arange(len(cameras))
    GaugeFixing(cameras, camera_parameters).apply()
    return camera_parameters


def test_cameras_around_a_subject_cannot_all_rise():
    camera_parameters = after_a_shared_rise(RING, errors=0.001)
    assert camera_parameters[:, 3].abs().max() < 5e-4
    np.testing.assert_allclose(camera_parameters[:2, 0], [0.001, -0.001], atol=1e-4)


@pytest.mark.parametrize(
    ("positions", "errors"),
    [([(3, y, z) for y in (-0.2, 0, 0.2) for z in (-0.1, 0.1)], 0.0), (RING, 0.03)],
    ids=["facing one way", "rough poses"],
)
def test_other_cameras_lose_only_a_motion_of_the_scene(positions, errors, monkeypatch):
    found = after_a_shared_rise(positions, errors)
    monkeypatch.setattr("mottle.training.optim.camera_optimization._DISTINCT_SHARE", np.inf)
    assert torch.equal(found, after_a_shared_rise(positions, errors))


def test_by_default_even_photos_with_transparency_are_left_alone(tiny_capture):
    run = trained(read_capture(tiny_capture), steps=30).record()
    assert run.gains == run.refined_cameras == {}


@pytest.mark.parametrize("name", ["lego", "garden"])
def test_shadows_and_occlusion_are_not_taken_for_exposure(shared, name):
    capture = read_capture(shared / "data" / name)
    capture = replace(capture, views=capture.views[-100::3])
    assert not Trainer(capture, TrainSettings(max_size=100, background="white", device="cpu")).learns_exposure


def test_spoilt_poses_and_exposures_are_recovered(tmp_path):
    """A quick, coarse version of benchmarks/training/corrections.py."""
    write_demo_capture(tmp_path, views=32)
    clean = read_capture(tmp_path)
    spoilt, gains = spoil(clean)
    run = trained(spoilt, steps=1200, max_gaussians=10_000, refine_poses="on").record()
    assert rotation_errors(run.refined_cameras, clean.split(None)[0]).mean() < 0.2
    assert gain_errors(run, gains).mean() < 0.65  # 0.8 if harmonics are learned alongside
    assert not run.refined_cameras.keys() & clean.test_names
