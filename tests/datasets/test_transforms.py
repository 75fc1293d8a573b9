import math

import numpy as np
import pytest

from mottle.datasets.lens import Distortion
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.scene.ply import write_point_cloud
from tests.datasets.captures import frame, intrinsics, names_of, notes_of, project, write_transforms

POSE = np.array(frame("a")["transform_matrix"], float)


def read_one(folder, own=None, **shared):
    return read_capture(write_transforms(folder / "transforms.json", [frame("a", **own or {})], **shared))


def write_blender(folder, **parts):
    for part, names in parts.items():
        frames = [frame(f"./{name}") for name in names]
        write_transforms(folder / f"transforms_{part}.json", frames, camera_angle_x=1.0)
    return folder


def split_names(capture):
    return [[view.name.removesuffix(".png") for view in part] for part in capture.split(None)]


@pytest.mark.parametrize(
    "matrix", [POSE, POSE[:3], POSE * [0.01, 0.01, 0.01, 1]], ids=["4x4", "3x4", "scaled"]
)
def test_a_point_ahead_right_and_up_appears_right_and_up(tmp_path, matrix):
    capture = read_one(tmp_path, {"transform_matrix": matrix.tolist()}, camera_angle_x=math.pi / 2)
    camera = capture.views[0].camera
    np.testing.assert_allclose(project(camera, [1 + 2, 2 + 4, 3 + 1]), [32 + 16, 24 - 8])
    np.testing.assert_allclose(camera.position, [1, 2, 3])


@pytest.mark.parametrize(
    ("shared", "own", "expected"),
    [
        ({"fl_x": 70, "camera_angle_x": 1}, {}, (70, 70, 32, 24)),
        ({"camera_angle_y": math.pi / 2}, {}, (24, 24, 32, 24)),
        ({"x_fov": 90}, {}, (32, 32, 32, 24)),
        ({"fl_x": 70, "fl_y": 80, "cx": 60, "cy": 50, "w": 128.0, "h": 96.0}, {}, (35, 40, 30, 25)),
        ({"fl_x": 70, "cx": 30}, {"fl_x": 90, "fl_y": 91, "cx": None, "cy": 20}, (90, 91, 30, 20)),
        ({"fl_x": 70, "fl_y": 70}, {"camera_angle_x": math.pi / 2}, (32, 32, 32, 24)),
    ],
)
def test_intrinsics_come_from_the_frame_or_else_the_file(tmp_path, shared, own, expected):
    camera = read_one(tmp_path, own, **shared).views[0].camera
    assert intrinsics(camera) == pytest.approx((*expected, 64, 48))


@pytest.mark.parametrize(
    "fields",
    [
        {"k1": 0.1, "k2": 0.02, "p1": 0.003, "p2": 0.004},
        {"distortion_params": [0.1, 0.02, 0, 0, 0.003, 0.004]},
    ],
)
def test_distortion_is_kept(tmp_path, fields):
    capture = read_one(tmp_path, fl_x=60, **fields)
    assert capture.views[0].lens.distortion == Distortion(k1=0.1, k2=0.02, p1=0.003, p2=0.004)
    assert "distortion is removed from 1 photo" in notes_of(capture)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"train": "ba", "test": "t", "val": "v"}, [["a", "b"], ["t"]]),
        ({"train": "ab", "val": "v"}, [["a", "b"], ["v"]]),
        ({"train": "ab"}, [["a", "b"], []]),
        ({"train": "ab", "test": "bt"}, [["a", "b"], ["t"]]),
        ({"train": ["r.001"], "test": ["x/r.001"]}, [["r.001"], ["x/r.001"]]),
    ],
)
def test_the_captures_own_split(tmp_path, parts, expected):
    assert split_names(read_capture(write_blender(tmp_path, **parts))) == expected


def test_a_split_by_lists_of_names(tmp_path):
    frames = [frame(f"{name}.png") for name in "abvt"]
    lists = {"test_filenames": ["./t.png"], "val_filenames": ["v.png"]}
    write_transforms(tmp_path / "transforms.json", frames, fl_x=50, **lists)
    assert split_names(read_capture(tmp_path)) == [["a", "b"], ["t"]]


def test_missing_test_photos_do_not_stop_training(tmp_path):
    write_blender(tmp_path, train="a", test="tuv")
    for name in "tu":
        (tmp_path / f"{name}.png").unlink()
    capture = read_capture(tmp_path)
    assert split_names(capture) == [["a"], ["v"]]
    assert "2 photos missing" in notes_of(capture)


def test_a_name_without_extension_finds_a_jpeg(tmp_path):
    write_blender(tmp_path, train="a")
    (tmp_path / "a.png").rename(tmp_path / "a.jpg")
    assert read_capture(tmp_path).views[0].path.name == "a.jpg"


def test_points_are_read_and_their_absence_is_noted(tmp_path):
    assert "p.ply, which are missing" in notes_of(read_one(tmp_path, fl_x=50, ply_file_path="p.ply"))
    write_point_cloud(tmp_path / "p.ply", np.array([[1.0, 2, 3], [np.nan, 0, 0]]), np.ones((2, 3), np.uint8))
    assert read_capture(tmp_path).points.tolist() == [[1, 2, 3]]


def test_a_calibration_for_larger_photos_of_unstated_size_is_noted(tmp_path):
    assert "principal point is far" in notes_of(read_one(tmp_path, fl_x=100, cx=64, cy=48))
    assert read_one(tmp_path, fl_x=100, cx=64, cy=48, w=128, h=96).notes == [
        "Scaled the calibration to fit 1 photo: from 128x96 to 64x48."
    ]


@pytest.mark.parametrize(("own", "note"), [({"time": 0.5}, "times"), ({"mask_path": "m.png"}, "masks")])
def test_what_is_ignored_is_noted(tmp_path, own, note):
    assert f"{note}, which are ignored" in notes_of(read_one(tmp_path, own, fl_x=50))


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"transform_matrix": None}, "no transform_matrix"),
        ({"transform_matrix": [[1, 2], [3]]}, "no transform_matrix"),
        ({"transform_matrix": (POSE * np.nan).tolist()}, "finite"),
        ({"transform_matrix": POSE.T.tolist()}, "transposed"),
        ({"transform_matrix": (POSE * [-1, 1, 1, 1]).tolist()}, "mirrored"),
        ({"transform_matrix": (POSE * [2, 1, 1, 1]).tolist()}, "unevenly scaled"),
        ({"transform_matrix": (POSE * 0).tolist()}, "unevenly scaled"),
        ({"camera_angle_x": None}, "no focal length"),
        ({"camera_angle_x": 50}, "radians"),
        ({"fl_x": "wide"}, "fl_x = 'wide'"),
        ({"fl_x": -5}, "positive"),
        ({"w": 0}, "positive"),
        ({"camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE"),
        ({"is_fisheye": True}, "is_fisheye"),
        ({"k4": 0.1}, "beyond k3"),
        ({"distortion_params": [0.1]}, "six numbers"),
    ],
)
def test_an_unusable_frame_is_named(tmp_path, own, message):
    with pytest.raises(InputError, match=f"transforms.json, the frame a.png .*{message}"):
        read_one(tmp_path, {"camera_angle_x": 1, **own})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"frames": [', "not valid JSON"),
        (b"\xff\x00\x80", "not valid JSON"),
        (b"[]", "no list of"),
        (b'{"frames": []}', "no frames to train on"),
        (b'{"frames": [3]}', "Frame 0"),
        (b'{"frames": [], "test_filenames": 3}', "not a list of paths"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, content, message):
    (tmp_path / "transforms.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_real_blender_cameras_all_face_the_origin(shared):
    capture = read_capture(shared / "data/lego")
    assert (len(names_of(capture)), len(capture.test_names)) == (125, 25)
    for view in capture.views:
        assert view.camera.camera_from_world[2, 3] > 4
        np.testing.assert_allclose(project(view.camera, [0, 0, 0]), [400, 400], atol=0.01)
