import json
import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, InputError
from tests.scenes import skewed_camera


def pixel_of(camera, point):
    x, y, z, _ = (camera.camera_from_world @ torch.tensor([*point, 1.0], dtype=torch.float64)).tolist()
    return camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy


def test_look_at_has_up_at_the_top_and_the_given_field_of_view():
    camera = Camera.look_at((0, -2, 0), (0, 0, 0), width=200, height=100, fov_degrees=90)
    assert camera.position.tolist() == pytest.approx([0, -2, 0])
    assert pixel_of(camera, (2, 0, 2)) == pytest.approx((150, 0))


def test_resizing_scales_each_axis_by_its_own_ratio():
    camera = skewed_camera(1297, 840)
    small = camera.limited_to(324)
    (x, y), point = pixel_of(camera, (0.3, 0.2, 0.1)), (0.3, 0.2, 0.1)
    assert (small.width, small.height) == (324, 210)
    assert pixel_of(small, point) == pytest.approx((x * 324 / 1297, y / 4))
    assert camera.limited_to(2000) is camera


def test_json_keeps_every_digit():
    camera = replace(skewed_camera().relative_to((5e5, 4.5e6, 100)), near=0.3)
    assert Camera.from_json(json.loads(json.dumps(camera.to_json()))).to_json() == camera.to_json()


@pytest.mark.parametrize(
    "change",
    [
        {"camera_from_world": torch.eye(4)[:3]},
        {"camera_from_world": [[1.0]]},
        {"width": 0},
        {"height": 2.5},
        {"fx": -1},
        {"cy": math.nan},
        {"near": 0},
    ],
)
def test_a_bad_field_is_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        replace(skewed_camera(), **change)


POSE = skewed_camera().camera_from_world


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (POSE.T, "transpose"),
        (POSE * torch.tensor([1.05, 1.05, 1.05, 1]), "scaled or sheared"),
        (POSE * torch.tensor([1, 1, 1, math.nan]), "not finite"),
        (POSE * torch.tensor([1, -1, 1, 1]), "mirrors"),
    ],
)
def test_a_pose_that_is_not_rigid_is_refused(pose, cause):
    with pytest.raises(InputError, match=cause):
        replace(skewed_camera(), camera_from_world=pose)


def test_a_rounded_pose_is_accepted():
    for pose in (POSE.round(decimals=3), POSE.half(), POSE.float().requires_grad_()):
        assert replace(skewed_camera(), camera_from_world=pose).camera_from_world is pose


@pytest.mark.parametrize("change", [{"fov_degrees": 0}, {"position": (0, math.nan, 1)}, {"target": (0, 0)}])
def test_look_at_refuses_what_gives_no_camera(change):
    with pytest.raises(InputError, match=r"field of view|three finite"):
        Camera.look_at(**{"position": (1, 1, 1), "target": (0, 0, 0)} | change, width=4, height=4)
