import json
import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera
from mottle.errors import InputError
from mottle.scene.framing import estimate_frame
from mottle.scene.paths import CameraPath, orbit, read_camera_path, reframed
from tests.scenes import skewed_camera
from tests.viewer.subjects import ring, subject


def positions(cameras):
    return torch.stack([camera.position for camera in cameras])


def orbit_of(cameras, count=12, width=64, height=48):
    return orbit(estimate_frame(subject(), cameras), cameras, count=count, width=width, height=height)


@pytest.mark.parametrize("center", [(0, 0, 0), (4e5, 5e6, 30)])
def test_an_orbit_retraces_a_ring_of_cameras(center):
    for camera, expected in zip(orbit_of(ring(6, center=center)), ring(12, center=center), strict=True):
        torch.testing.assert_close(camera.position, expected.position, atol=1e-5, rtol=0)
        torch.testing.assert_close(camera.camera_from_world[:3, :3], expected.camera_from_world[:3, :3])
        assert camera.fy == pytest.approx(expected.fy)


def test_an_orbit_stays_on_the_side_that_was_photographed():
    x, y, _ = positions(orbit_of(ring(8, arc=math.radians(80)))).T
    degrees = torch.atan2(y, x).rad2deg()
    assert 0 < degrees.min() < 15
    assert 55 < degrees.max() < 70


@pytest.mark.parametrize(("width", "height"), [(64, 48), (30, 90)])
def test_an_orbit_without_cameras_just_holds_the_subject(width, height):
    frame = estimate_frame(subject())
    for camera in orbit_of([], 4, width, height):
        half_angle = math.asin(frame.radius / (camera.position - frame.center).norm())
        assert camera.fx * math.tan(half_angle) == pytest.approx(min(width, height) / 2)


def test_an_orbit_of_cameras_that_look_straight_down_is_finite():
    cameras = [Camera.look_at((x, 0, 9), (x, 0, 0), up=(0, 1, 0), width=8, height=8) for x in (-1, 0, 1)]
    assert positions(orbit_of(cameras)).isfinite().all()


def test_reframing_neither_stretches_nor_moves_the_centre():
    camera = skewed_camera(40, 30)
    wide = reframed(camera, 200, 60)
    assert (wide.fx, wide.fy, wide.cy) == (2 * camera.fx, 2 * camera.fy, 2 * camera.cy)
    assert wide.cx - 100 == pytest.approx(2 * (camera.cx - 20))


@pytest.mark.parametrize(
    ("count", "loop", "frames"), [(2, False, 6), (4, False, 16), (2, True, 10), (4, True, 20)]
)
def test_a_path_passes_through_its_key_frames(count, loop, frames):
    keys = [replace(camera, fx=50 + 20 * n, fy=50 + 20 * n) for n, camera in enumerate(ring(5)[:count])]
    for camera, key in zip(CameraPath(keys, 1, loop).cameras(frames)[::5], keys, strict=True):
        torch.testing.assert_close(camera.camera_from_world, key.camera_from_world)
        assert camera.fx == pytest.approx(key.fx)


def test_a_loop_has_no_jolt_where_it_closes():
    poses = torch.stack(
        [camera.camera_from_world for camera in CameraPath(ring(5)[:4], 1, True).cameras(400)]
    )
    speed = (poses.roll(1, 0) - poses).flatten(1).norm(dim=1).mean()
    jolts = (poses.roll(1, 0) - 2 * poses + poses.roll(-1, 0)).flatten(1).norm(dim=1)
    assert jolts.max() < 0.1 * speed  # a corner would be of the order of the speed itself


def test_a_path_may_stand_still():
    assert len(CameraPath([ring()[0]] * 3, 1).cameras(5)) == 5


def test_a_path_survives_its_file(tmp_path):
    path = CameraPath(ring(3), 2.5, loop=True)
    (tmp_path / "path.json").write_text(json.dumps(path.to_json()))
    assert read_camera_path(tmp_path / "path.json").to_json() == path.to_json()


KEY = ring()[0].to_json()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("{", "not valid JSON, at line 1"),
        ("[]", "not a set of named fields"),
        ("[" * 100_000, "not a usable"),
        ('{"version": 1}', "no 'key_frames'"),
        ({"version": 2}, "version 2"),
        ({"key_frames": [KEY]}, "two key frames"),
        ({"seconds": 0}, "cannot last"),
        ({"seconds": math.nan}, "cannot last"),
        ({"key_frames": [KEY, KEY | {"fx": -1}]}, "fx"),
        (
            {"key_frames": [KEY, KEY | {"camera_from_world": [[0] * 4] * 4}]},
            "key frame 2 is faulty.*ends in the row",
        ),
        ({"key_frames": [KEY, KEY | {"camera_from_world": "identity"}]}, "four rows of four numbers"),
        ({"key_frames": [KEY, KEY | {"fx": None}]}, "fx is None; give a number"),
        ({"key_frames": [KEY, KEY | {"width": 64.5}]}, "width is 64.5; give a whole number"),
        ({"key_frames": [KEY, {}]}, "key frame 2 has no 'camera_from_world'"),
        ({"key_frames": [KEY, 3]}, "not a set of named fields"),
        ({"key_frames": None}, "not a list of cameras"),
        ({"seconds": "long"}, "not a number"),
        ({"loop": "no"}, "not true or false"),
        ({"version": "one"}, "its version is 'one'"),
        (None, "Cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_by_name(tmp_path, change, cause):
    file = tmp_path / "path.json"
    if change is not None:
        file.write_text(
            change if isinstance(change, str) else json.dumps(CameraPath(ring(2), 1).to_json() | change)
        )
    with pytest.raises(InputError, match=cause) as error:
        read_camera_path(file)
    assert str(file) in str(error.value)


def test_a_file_may_write_whole_numbers_as_floats(tmp_path):
    fields = CameraPath(ring(2), 1).to_json()
    key_frames = [key | {"width": float(key["width"])} for key in fields["key_frames"]]
    (tmp_path / "path.json").write_text(json.dumps(fields | {"version": 1.0, "key_frames": key_frames}))
    assert json.dumps(read_camera_path(tmp_path / "path.json").to_json()["key_frames"]) == json.dumps(
        fields["key_frames"]
    )
