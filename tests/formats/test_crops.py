"""A cropped scene is only a part of what its cameras saw."""

import math

import pytest
import torch

from mottle import (
    Camera,
    CompressSettings,
    compress_scene,
    crop,
    estimate_frame,
    read_capture,
    read_scene,
    render,
)
from mottle.scene.first_view import first_view
from tests.compression.comparing import psnr
from tests.scenes import random_gaussians

SCENE = random_gaussians(3000, degree=0)
RING = [
    Camera.look_at((4 * math.cos(turn), 4 * math.sin(turn), 2), (0, 0, 0), width=40, height=30)
    for turn in range(6)
]


def test_compressing_a_crop_with_its_capture_leaves_it_as_it_looks(tmp_path, tiny_scene, tiny_capture):
    capture, settings = (
        read_capture(tiny_capture),
        CompressSettings(steps=40, quality="high", background="white"),
    )
    part = crop(tiny_scene, (0, -9, -9), (9, 9, 9))
    report = compress_scene(part, tmp_path / "a.mottle", settings, capture=capture)
    assert "only a part of what the photos show" in str(report) and report.scores["scored_on"] == "renders"
    cameras = [view.camera for view in capture.views]
    before, after = (
        render(each, cameras, background=(1, 1, 1)).color
        for each in (part, read_scene(report.path).gaussians)
    )
    assert psnr(after, before) > 35
    assert read_scene(report.path).gaussians.up == pytest.approx((0, 0, 1), abs=0.05)


def test_the_frame_of_a_crop_is_around_what_is_left():
    frame = estimate_frame(crop(SCENE, (0.5, 0.5, 0.5), (1, 1, 1)), RING)
    assert frame.center.tolist() == pytest.approx([0.75] * 3, abs=0.03) and 0.3 < frame.radius < 0.45


@pytest.mark.parametrize("cameras", [RING, []])
@pytest.mark.parametrize("box", [((0.5, 0.5, 0.5), (1, 1, 1)), ((-0.2, -0.2, -1), (0.2, 0.2, 1))])
def test_the_first_view_of_a_crop_shows_all_of_it_large(cameras, box):
    part = crop(SCENE, *box)
    frame = estimate_frame(part, cameras, up=(0, 0, 1))
    view = first_view(part, cameras, frame)
    camera = Camera.look_at(
        view.position, view.target, width=round(100 * view.aspect), height=100, fov_degrees=view.fov_degrees
    )
    low, high = render(part, camera).means2d.aminmax(dim=0)
    assert (low > 0).all() and (high < torch.tensor([camera.width, 100])).all() and (high - low).max() > 50
