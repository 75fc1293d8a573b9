"""Whole solves, from files to a capture."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import Image

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.poses import reconstructing
from mottle.poses.solving import solve_poses
from tests.poses import room

pytestmark = pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")

# The room is 4 m wide and a pixel is a quarter of a degree, so these are about two pixels.
DEGREES, METRES = 0.5, 0.04


def test_mixed_photos_are_solved_where_they_lie(tmp_path):
    source, poses = tmp_path / "Mes photos é", room.walk(9)
    room.write_photos(source, poses[:6])
    (source / "other camera").mkdir()
    sideways = room.photograph(poses[6]).transpose(Image.Transpose.ROTATE_90)
    sideways.save(source / "other camera/a (1).JPG", quality=95, exif=room.exif(orientation=6))
    room.photograph(poses[7], scale=1.25).save(source / "other camera/b.png")
    deep = np.asarray(room.photograph(poses[8]).convert("L")).astype(np.uint16) * 257
    Image.fromarray(deep).save(source / "other camera/c.png")
    room.photograph(poses[4], seed=1).save(source / "elsewhere.jpg", exif=room.exif())
    Image.new("RGB", (256, 192), "grey").save(source / "wall.jpg")
    (source / "cut.jpg").write_bytes((source / "000.jpg").read_bytes()[:3000])
    before = {path: path.stat().st_mtime_ns for path in source.rglob("*")}
    reports = []

    solution = solve_poses(source, tmp_path / "out", report=lambda *progress: reports.append(progress))

    assert (solution.registered, solution.total) == (9, 12)
    for words in (
        "9 of 12",
        "Damaged: cut.jpg",
        "plain to match: wall.jpg",
        "elsewhere.jpg",
        "Few registered",
    ):
        assert words in str(solution)
    assert before == {path: path.stat().st_mtime_ns for path in source.rglob("*")}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        ".mottle-files.json",
        "photos_folder.txt",
        "poses.json",
        "sparse",
    }
    assert {("finding features", 12, 12), ("matching", 66, 66)} <= set(reports)
    capture = read_capture(tmp_path / "out")
    degrees, metres = room.pose_errors(capture.views[:7], poses[:7])
    assert degrees < DEGREES and metres < METRES
    # A photo with a camera of its own can trade focal length for distance and distortion for direction.
    assert room.pose_errors(capture.views, poses)[1] < 3 * METRES
    assert [view.camera.width for view in capture.views] == [256] * 7 + [320, 256]
    focals = [view.camera.fx / view.camera.width * room.WIDTH for view in capture.views]
    assert focals == pytest.approx([room.FOCAL] * 9, rel=0.04)


def test_photos_with_gps_come_out_in_metres_east_north_and_up(tmp_path):
    poses, metres_per_unit = room.walk(5), 20
    (tmp_path / "in").mkdir()
    for index, pose in enumerate(poses):
        east, north, up = metres_per_unit * pose[:, 3]
        # The lengths of a degree at 30 degrees south, from tables.
        gps = -30 + north / 110_852.4, -70 + east / 96_486.3, 500 + up
        room.photograph(pose).save(tmp_path / f"in/{index}.jpg", quality=95, exif=room.exif(gps=gps))

    solution = solve_poses(tmp_path / "in", tmp_path / "out")

    assert "metres east, north and up" in str(solution)
    reference = json.loads((tmp_path / "out/poses.json").read_bytes())["reference"]
    origin = np.array(
        [
            (reference["longitude"] + 70) * 96_486.3,
            (reference["latitude"] + 30) * 110_852.4,
            reference["altitude"] - 500,
        ]
    )
    for view, pose in zip(read_capture(tmp_path / "out").views, poses, strict=True):
        position = (view.camera.position.numpy() + origin) / metres_per_unit
        assert position == pytest.approx(pose[:, 3], abs=METRES)
        assert view.camera.camera_from_world[:3, :3].numpy() == pytest.approx(pose[:, :3].T, abs=0.02)


def test_two_clips_one_of_them_turned_make_one_model(tmp_path):
    (tmp_path / "in").mkdir()
    poses = room.walk(40)
    pictures = [room.photograph(pose) for pose in poses]
    room.write_clip(tmp_path / "in/a.mp4", pictures[:20])
    turned = [picture.transpose(Image.Transpose.ROTATE_90) for picture in pictures[20:]]
    room.write_clip(tmp_path / "in/b.mov", turned, rotation=-90)

    solution = solve_poses(tmp_path / "in", tmp_path / "out", frames=18)

    assert (solution.registered, solution.total) == (18, 18)
    capture = read_capture(tmp_path / "out")
    true = [poses[20 * (view.name[0] == "b") + int(view.name[2:8])] for view in capture.views]
    degrees, metres = room.pose_errors(capture.views, true)
    assert degrees < DEGREES and metres < METRES
    colours = np.asarray(capture.point_colors, float).mean(axis=0)
    assert colours / colours[0] == pytest.approx(room.TINT, abs=0.03)


def test_a_pan_is_named_and_leaves_nothing(tmp_path):
    clip = room.write_clip(tmp_path / "pan.mp4", [room.photograph(pose) for pose in room.pan(7)])
    with pytest.raises(InputError, match=r"pan\.mp4: it is a pan with no parallax.*Walk around"):
        solve_poses(clip, tmp_path / "run/capture")
    assert not (tmp_path / "run").exists()


def test_unrelated_photos_are_not_called_a_pan(tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(3):
        room.photograph(room.pose(0, 0), seed=seed).save(tmp_path / f"in/{seed}.jpg")
    with pytest.raises(InputError, match=r"no three of its 3 pictures fit together.*Take more photos"):
        solve_poses(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("filmed", [False, True], ids=["photos", "video"])
@pytest.mark.parametrize("lens", ["fisheye", "360"])
def test_a_very_wide_lens_is_recognised_and_solved(tmp_path, lens, filmed):
    poses, photos = room.walk(5), []
    (tmp_path / "in").mkdir()
    for index, pose in enumerate(poses):
        photo = room.photograph(pose, 2, lens=lens)
        if lens == "fisheye":  # in a round frame, with marks on it
            radius = np.hypot(*np.ogrid[-192:192, -256:256])[..., None]
            frame = np.asarray(room.photograph(poses[0], 2, seed=1)) * (radius < 250)
            photo = Image.fromarray(np.where(radius < 230, photo, frame))
        photo.save(tmp_path / f"in/{index}.jpg", quality=95)
        photos.append(photo)
    source = room.write_clip(tmp_path / "walk.mp4", photos) if filmed else tmp_path / "in"
    report = str(solve_poses(source, tmp_path / "out"))
    assert f"5 pictures through a {lens} lens" in report and "stays put" not in report
    degrees, metres = room.pose_errors(
        [v for v in read_capture(tmp_path / "out").views if not any(v.aim)], poses
    )
    assert degrees < DEGREES and metres < METRES


@pytest.mark.parametrize("lens", ["fisheye", "360"])
def test_a_pan_through_a_very_wide_lens_is_no_capture(tmp_path, lens):
    clip = room.write_clip(
        tmp_path / "pan.mp4", [room.photograph(pose, 1.5, lens=lens) for pose in room.pan(4)]
    )
    with pytest.raises(InputError, match="a pan with no parallax"):
        solve_poses(clip, tmp_path / "out", lens=lens)


def test_a_camera_on_a_tripod_is_named(tmp_path):
    clip = room.write_clip(tmp_path / "still.mp4", [room.photograph(room.pose(0, 0))] * 4)
    with pytest.raises(InputError, match=r"stood still.*turntable"):
        solve_poses(clip, tmp_path / "out")


def test_more_frames_are_advised_only_if_the_clip_has_them(tmp_path):
    clip = room.write_clip(
        tmp_path / "a.mp4", [room.photograph(room.pose(0, 0), seed=seed) for seed in range(4)]
    )
    with pytest.raises(InputError, match=r"Try more frames \(--frames 4\)"):
        solve_poses(clip, tmp_path / "out", frames=3)
    with pytest.raises(InputError, match=r"together\. Film again"):
        solve_poses(clip, tmp_path / "out")


def test_two_large_photos_give_a_model_at_their_own_size_that_colmap_reads(tmp_path, monkeypatch):
    monkeypatch.setattr("mottle.poses.features.PHOTO_SIZE", room.WIDTH)
    poses = room.walk(4)[1:3]
    (tmp_path / "in").mkdir()
    for name, pose in zip(("a", "b\\c" if sys.platform != "win32" else "b"), poses, strict=True):
        room.photograph(pose, 2).save(tmp_path / f"in/{name}.jpg", quality=95, exif=room.exif())
    solve_poses(tmp_path / "in", tmp_path / "out")
    views = read_capture(tmp_path / "out").views
    assert room.pose_errors(views, poses)[0] < DEGREES
    assert (views[0].camera.width, views[0].camera.fx) == (512, pytest.approx(2 * room.FOCAL, rel=0.02))
    script = "import sys, pycolmap; m = pycolmap.Reconstruction(sys.argv[1]); m.update_point_3d_errors()\n"
    script += (
        "assert m.is_valid() and m.num_points3D() > 100 and 0 < m.compute_mean_reprojection_error() < 0.5"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out/sparse/0"], check=True)


def test_a_gpu_without_the_memory_hands_over_to_the_cpu(tmp_path, monkeypatch):
    def backend_for(device, real=reconstructing._backend_for):
        if device.type == "cuda":
            raise torch.OutOfMemoryError
        return real(device)

    monkeypatch.setattr(reconstructing, "choose_device", torch.device)
    monkeypatch.setattr(reconstructing, "_backend_for", backend_for)
    solution = solve_poses(room.write_photos(tmp_path / "in", room.walk(4)), tmp_path / "out", device="cuda")
    assert solution.registered == 4 and "so the CPU solved" in str(solution)
