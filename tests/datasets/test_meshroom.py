import math
import os

import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import intrinsics, lens_pixel, names_of, notes_of
from tests.datasets.films import POINT, check_poses, edit, pose
from tests.datasets.projects import as_text, sfm_pose, write_meshroom

CACHED = "MeshroomCache/StructureFromMotion/3f2a/cameras.sfm"


@pytest.mark.parametrize(
    ("file", "given"), [("cameras.sfm", "."), (CACHED, "."), (CACHED, CACHED), ("my.json", "my.json")]
)
def test_cameras_and_points_are_read(tmp_path, file, given):
    capture = read_capture(write_meshroom(tmp_path, file=file, names=("1/a.png", "2/a.png")) / given)
    assert (capture.layout, names_of(capture)) == ("Meshroom", ["1/a.png", "2/a.png"])
    check_poses(capture.views, [0, 1])
    assert (capture.points.tolist(), capture.point_colors.tolist()) == ([POINT.tolist()], [[10, 20, 30]])


def test_of_a_projects_solutions_the_latest_is_used(tmp_path):
    write_meshroom(tmp_path, file=CACHED, focalLength=5)
    os.utime(tmp_path / CACHED, (1e9, 1e9))
    capture = read_capture(write_meshroom(tmp_path, file=CACHED.replace("3f", "9c")))
    assert capture.views[0].camera.fx == pytest.approx(60) and f"not {CACHED}" in notes_of(capture)


@pytest.mark.parametrize(
    ("version", "lens", "expected"),
    [
        ((1, 0, 0), {"pxFocalLength": 50, "principalPoint": (33, 22)}, (50, 50, 33, 22)),
        ((1, 2, 1), {"pxFocalLength": (50, 55), "principalPoint": (1, -2)}, (50, 55, 33, 22)),
        ((1, 2, 3), {"pixelRatio": 2}, (60, 30, 32, 24)),
        ((1, 2, 6), {"pixelRatio": 2}, (60, 120, 32, 24)),
        ((1, 2, 11), {"pixelRatio": 2, "distortionType": "none"}, (30, 60, 32, 24)),
    ],
)
def test_each_version_states_the_focal_length_its_own_way(tmp_path, version, lens, expected):
    camera = read_capture(write_meshroom(tmp_path, version, **lens)).views[0].camera
    assert intrinsics(camera)[:4] == pytest.approx(expected)


ANGLE = math.atan(0.5)
CUBIC = 1 + 0.1 / 4 + 0.02 / 16 + 0.03 / 64
UNIT = ANGLE / 0.4  # of half the field of view, which is 4.8 / 6 radians


@pytest.mark.parametrize("is_old", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "k", "x", "y"),
    [
        ("radial1", "radialk1", [0.1], 30 * 1.025, 0),
        ("radial3", "radialk3", [0.1, 0.02, 0.03], 30 * CUBIC, 0),
        ("brown", "brown", [0.1, 0.02, 0.03, 0.01, 0.02], 30 * CUBIC + 60 * 0.02 * 0.75, 60 * 0.01 * 0.25),
        ("fisheye4", "fisheye", [0.1, 0, 0, 0.2], 60 * (ANGLE + 0.1 * ANGLE**3 + 0.2 * ANGLE**9), 0),
        ("fisheye1", "fisheye1", [0.8], 60 * math.atan(math.tan(0.4)) / 0.8, 0),
        ("equidistant_r3", "radialk3pt", [0.1, 0, 0], 24 * (UNIT + 0.1 * UNIT**3) / 1.1, 0),
    ],
)
def test_lenses_follow_alicevisions_formulas(tmp_path, is_old, old, new, k, x, y):
    lens = (
        {"type": old}
        if is_old
        else {"type": "equidistant" if "equi" in old else "pinhole", "distortionType": new}
    )
    write_meshroom(tmp_path, (1, 2, 6 if is_old else 11), distortionParams=k, fisheyeCircleRadius=24, **lens)
    assert lens_pixel(read_capture(tmp_path).views[0], (0.5, 0, 1)) == pytest.approx([32 + x, 24 + y])


def test_a_rigs_cameras_follow_its_pose_and_unsolved_photos_are_skipped(tmp_path):
    def as_rig(document):
        (first, place), (second, other_place) = pose(0), pose(1)
        offsets = [(np.eye(3), np.zeros(3)), (second @ first.T, first @ (other_place - place))]
        parts = [{"status": "estimated", "pose": sfm_pose(*offset)} for offset in offsets]
        document |= {"rigs": as_text([{"rigId": 3, "subPoses": parts}]), "poses": document["poses"][:1]}
        for index, view in enumerate(document["views"][:2]):
            view |= as_text({"poseId": 90, "rigId": 3, "subPoseId": index, "isPoseIndependant": "false"})

    edit(write_meshroom(tmp_path, names=("a.png", "b.png", "c.png")) / "cameras.sfm", as_rig)
    capture = read_capture(tmp_path)
    check_poses(capture.views, [0, 1])
    assert "no pose for: c.png" in notes_of(capture)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"more": {"poses": ""}}, "lists photos, but no poses"),
        ({"more": {"intrinsics": ""}}, "intrinsic '7', which is not there"),
        ({"type": "3deanamorphic4"}, "lens '3deanamorphic4'"),
        ({"type": "radial3", "distortionParams": [0.1]}, "no distortionparams of 3"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_capture(write_meshroom(tmp_path, **options))
