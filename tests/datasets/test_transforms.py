import json
import math
import shutil

import numpy as np
import pytest

from mottle.datasets.projections import Distortion
from mottle.datasets.reading import read_capture
from mottle.datasets.transforms.cameras import pose_of
from mottle.datasets.transforms.frames import frames_of, read_document
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import (
    frame,
    intrinsics,
    layers,
    lens_pixel,
    names_of,
    notes_of,
    project,
    world_rays,
    write_photo,
    write_transforms,
)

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
    assert capture.views[0].lens.projection == Distortion(k1=0.1, k2=0.02, p1=0.003, p2=0.004)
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


@pytest.mark.parametrize(
    ("own", "note"),
    [
        ({"time": 0.5}, "times, which are ignored"),
        ({"depth_file_path": "d.png"}, "1 missing depth map: d.png"),
        ({"rolling_shutter": [0, 0, 1]}, "Motion during an exposure is ignored"),
        ({"mask_path": "m.png"}, "1 missing mask: m.png"),
    ],
)
def test_what_is_ignored_is_noted(tmp_path, own, note):
    assert note in notes_of(read_one(tmp_path, own, fl_x=50))


ANGLE = math.atan(0.5)  # of the ray (0.5, 0, 1)


@pytest.mark.parametrize(
    ("fields", "radius"),
    [
        ({"k4": 0.8}, 0.5 * (1 + 0.8 * 0.5**8)),
        ({"camera_model": "FULL_OPENCV", "k4": 0.2}, 0.5 / (1 + 0.2 * 0.5**2)),
        ({"camera_model": "OPENCV_FISHEYE"}, ANGLE),
        ({"is_fisheye": True, "k1": 0.1, "k4": 0.2, "p2": 9}, ANGLE + 0.1 * ANGLE**3 + 0.2 * ANGLE**9),
        ({"is_fisheye": "false", "k1": 0.1}, 0.5 + 0.1 * 0.5**3),
        (
            {"camera_model": "FISHEYE624", "distortion_params": [0] * 6 + [0.01] + [0] * 5},
            ANGLE + 0.03 * ANGLE**2,
        ),
        ({"camera_model": "fov", "omega": 0.5}, math.atan(math.tan(0.25)) / 0.5),
        (
            {"ftheta_p0": 0, "ftheta_p1": 1 / 60, "ftheta_p2": 0.1 / 60**2},
            (math.sqrt(1 + 0.4 * ANGLE) - 1) / 0.2,
        ),
    ],
)
def test_every_dialects_lens_bends_a_ray_by_its_formula(tmp_path, fields, radius):
    (view,) = read_one(tmp_path, fl_x=60, **fields).views
    assert lens_pixel(view, (0.5, 0, 1)) == pytest.approx([32 + 60 * radius, 24])


@pytest.mark.parametrize(
    ("fields", "row"),
    [({"camera_model": "EQUIRECTANGULAR"}, 32), ({"latlong": True}, 32), ({"equirectangular": True}, 36)],
)
def test_a_panorama_needs_no_focal_length_and_is_held_out_whole(tmp_path, fields, row):
    frames = [frame("a"), frame("t")]
    capture = read_capture(
        write_transforms(tmp_path / "transforms.json", frames, test_filenames=["t"], **fields)
    )
    assert [[view.photo for view in part] for part in capture.split(None)] == [["a.png"] * 6, ["t.png"] * 6]
    # A quarter turn to the right and 30 degrees down.
    assert lens_pixel(capture.views[0], (3**0.5, 1, 0)) == pytest.approx([48, row])


def test_what_lies_beyond_a_fisheyes_crop_radius_is_ignored(tmp_path):
    capture = read_one(tmp_path, fl_x=18, camera_model="OPENCV_FISHEYE", fisheye_crop_radius=20)
    kept = [world_rays(view.camera)[..., 1][layers(view).keep != 0] for view in capture.views]
    assert max(np.arccos(each.min()) for each in kept) == pytest.approx(20 / 18, abs=0.02)


def test_a_moving_camera_is_taken_halfway(tmp_path):
    end = POSE + np.outer([4, 0, 0, 0], [0, 0, 0, 1])
    own = {
        "transform_matrix": None,
        "transform_matrix_start": POSE.tolist(),
        "transform_matrix_end": end.tolist(),
    }
    np.testing.assert_allclose(read_one(tmp_path, own, fl_x=50).views[0].camera.position, [3, 2, 3])


def test_transforms_that_were_applied_or_are_for_a_viewer_do_not_move_the_cameras(tmp_path):
    extras = {"applied_transform": POSE[:3].tolist(), "scale": 0.3, "offset": [1, 1, 1], "aabb_scale": 16}
    np.testing.assert_allclose(read_one(tmp_path, fl_x=50, **extras).views[0].camera.position, [1, 2, 3])


def test_nerfstudios_smaller_copies_stand_in_for_its_photos(tmp_path):
    write_transforms(tmp_path / "transforms.json", [frame("images/a.png")], fl_x=100, w=128, h=96)
    (tmp_path / "images").rename(tmp_path / "images_2")
    (view,) = read_capture(tmp_path).views
    assert (view.name, view.path.parent.name, view.camera.fx) == ("images/a.png", "images_2", 50)


def test_a_file_typed_with_capitals_and_strings_reads_the_same(tmp_path):
    write_photo(tmp_path / "a.png")
    own = {"File_Path": " a.png", "TRANSFORM_MATRIX": [str(value) for value in POSE.flat]}
    (tmp_path / "transforms.json").write_text(json.dumps({"FL_X": " 5e1 ", "W": "64", "Frames": [own]}))
    camera = read_capture(tmp_path).views[0].camera
    assert (intrinsics(camera), camera.position.tolist()) == ((50, 50, 32, 24, 64, 48), [1, 2, 3])


def test_a_missing_test_photo_is_not_found_among_the_training_photos(tmp_path):
    write_blender(tmp_path, train=["train/r_0", "train/r_1"], test=["test/r_0", "train/r_1.jpg"])
    shutil.rmtree(tmp_path / "test")
    (tmp_path / "train/r_1.jpg").unlink()
    assert split_names(read_capture(tmp_path)) == [["train/r_0", "train/r_1"], []]


def test_the_sample_with_times_is_parsed(shared):
    path = shared / "samples/transforms/dnerf-bouncingballs/transforms_test.json"
    frames = frames_of(path, read_document(path))
    assert [np.linalg.det(pose_of(each)) for each in frames] == pytest.approx([1, 1, 1])
    with pytest.raises(InputError, match="lacks 3 of them"):
        read_capture(path)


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
        ({"fl_x": "50,5"}, "fl_x = '50,5'"),
        ({"fl_x": True}, "fl_x = True"),
        ({"camera_model": "VR180_L"}, "VR180_L"),
        ({"orthographic": True}, "ORTHOGRAPHIC"),
        ({"ftheta_p0": 0}, "ftheta_p1 = 0"),
        ({"k5": 0.1}, "beyond k4"),
        ({"distortion_params": [0.1]}, "the 6 numbers"),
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
        (b'{\n"frames": [1,]}', "line 2.* a comma comes before"),
        (b'{"frames": [] // none\n}', "no comments"),
        (b"{'frames': []}", "quotation mark"),
        ("{\u201cframes\u201d: []}".encode(), "quotation mark"),
        (rb'{"frames": [{"file_path": "images\a"}]}', "backslash"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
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
