import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, InputError
from mottle.scene.edits import transform, transform_camera
from mottle.scene.framing import estimate_frame
from mottle.scene.similarity import Similarity
from tests.scenes import random_gaussians

SCENE = random_gaussians(2000, degree=0)


def look(position, target=(0, 0, 0)):
    return Camera.look_at(position, target, width=40, height=30)


def arc(degrees, count=12):
    angles = [math.radians(degrees * index / count) for index in range(count)]
    return [look((4 * math.cos(angle), 4 * math.sin(angle), 3)) for angle in angles]


@pytest.mark.parametrize("degrees", [360, 120])
def test_cameras_that_look_down_at_a_subject_give_its_centre_and_up(degrees):
    move = Similarity.from_euler((40, 10, 200), (5e6, 3, -2), 3)
    frame = estimate_frame(
        transform(SCENE, move), [transform_camera(camera, move) for camera in arc(degrees)]
    )
    assert torch.allclose(frame.center, move.translation, rtol=0, atol=1e-3)
    assert frame.up @ move.rotation[:, 2] > math.cos(math.radians(2))
    assert 3 < frame.radius < 9


def test_a_stray_camera_does_not_move_the_centre():
    assert estimate_frame(SCENE, [*arc(360), look((500, 0, 0), (0, 900, 0))]).center.norm() < 0.01


def test_parallel_cameras_find_the_subject_ahead():
    frame = estimate_frame(SCENE, [look((x, -5, 0), (x, 0, 0)) for x in (-0.2, 0, 0.2)])
    assert frame.center.norm() < 0.2
    assert frame.up.tolist() == pytest.approx([0, 0, 1])
    assert frame.forward.tolist() == pytest.approx([0, 1, 0])


def test_without_cameras_a_far_background_is_ignored():
    means = SCENE.means.clone()
    means[:500] *= 1000
    frame = estimate_frame(replace(SCENE, means=means, origin=(7e6, 0.0, 0.0)))
    assert frame.center.tolist() == pytest.approx([7e6, 0, 0], abs=0.15)
    assert frame.up.tolist() == [0, -1, 0]
    assert 1 < frame.radius < 2.5


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize(
    "cameras", [[], arc(360)[:1], [look((1, 0, 0), (2, 0, 0)), look((1, 0, 0), (1, 1, 0))]]
)
def test_next_to_nothing_still_has_a_frame(count, cameras):
    frame = estimate_frame(SCENE[:count], cameras)
    assert 0 < frame.radius < math.inf
    assert frame.upright_from_world.matrix.isfinite().all()


@pytest.mark.parametrize("up", [None, (0, 0, 2), (1, 0, 0)])
def test_upright_puts_the_centre_at_zero_and_up_along_minus_y(up):
    frame = estimate_frame(SCENE, arc(90), up=up)
    moved = frame.upright_from_world(torch.stack([frame.center, frame.center + frame.up]))
    assert moved.flatten().tolist() == pytest.approx([0, 0, 0, 0, -1, 0], abs=1e-9)
    assert up is None or frame.up.tolist() == [value / max(up) for value in up]


def test_up_must_be_a_direction():
    with pytest.raises(InputError, match="no direction"):
        estimate_frame(SCENE, up=(0, 0, 0))
