import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import HEIGHT, WIDTH, layers, notes_of, write_colmap, write_llff
from tests.datasets.films import check_poses, shown, times_of, write_multiview, write_video


def test_each_frame_is_a_view_with_the_pose_of_its_video(tmp_path):
    write_multiview(tmp_path, names=["cam00.mp4", "cam01.MP4", "cam04.mov"], rate=25)
    capture = read_capture(tmp_path)
    expected = [(camera, frame) for camera in range(3) for frame in range(5)]
    assert (capture.layout, capture.depth_range) == ("Neural 3D Video", (2, 11))
    assert (capture.clip.frames, capture.clip.seconds) == (5, pytest.approx(0.2))
    assert shown(capture.views) == expected
    assert times_of(capture.views) == pytest.approx([frame / 4 for _, frame in expected])
    check_poses(capture.views, [camera for camera, _ in expected])
    assert [view.name for view in capture.split(None)[1]] == [f"cam00/00000{frame}.png" for frame in range(5)]
    assert {view.rig_camera for view in capture.split(2)[0]} == {"cam01"}


@pytest.mark.parametrize(
    "names",
    [["cam1.mp4", "cam2.mp4", "cam3.mp4"], ["cam00.mp4", "cam01.mp4"], ["front.mp4", "left.mp4", "top.mp4"]],
)
def test_only_a_camera_0_with_two_others_is_held_out(tmp_path, names):
    capture = read_capture(write_multiview(tmp_path, [2] * len(names), names))
    assert (len(capture.views), capture.test_names) == (2 * len(names), frozenset())
    check_poses(capture.views[::2], range(len(names)))


def test_rows_follow_the_names_as_llff_sorts_them(tmp_path):
    capture = read_capture(write_multiview(tmp_path, names=["cam1.mp4", "cam10.mp4", "cam2.mp4"]))
    check_poses(capture.views, [camera for camera, _ in shown(capture.views)])
    assert "as LLFF sorts them: cam1.mp4, cam10.mp4, cam2.mp4" in notes_of(capture)


def test_videos_of_unequal_length_start_together(tmp_path):
    capture = read_capture(write_multiview(tmp_path, [9, 7, 3]))
    assert times_of(capture.views) == pytest.approx([frame / 8 for _, frame in shown(capture.views)])
    assert "Not every camera shows all 9 instants: cam01 has 7, cam02 has 3." in capture.notes
    assert "as late as the held-out cam00/000007.png, cam00/000008.png" in notes_of(capture)


def test_containers_and_rates_share_their_instants(tmp_path):
    rate = Fraction(30000, 1001)
    write_multiview(tmp_path, [21] * 3, ["cam01.mp4", "cam02.mkv", "cam03.mp4"], rate=rate)
    write_video(tmp_path / "cam03.mp4", 2, 11, rate=rate / 2)
    capture = read_capture(tmp_path)
    assert (capture.clip.frames, capture.clip.seconds) == (21, pytest.approx(21 / 29.97, rel=1e-4))
    times = times_of(capture.views)
    assert times[:21] == times[21:42] and times[:21:2] == times[42:]


def test_an_unreadable_video_is_skipped_and_the_others_keep_their_rows(tmp_path):
    (write_multiview(tmp_path, [2] * 4) / "cam01.mp4").write_bytes(b"not a video")
    capture = read_capture(tmp_path)
    check_poses(capture.views[::2], [0, 2, 3])
    assert "Skipped 1 unusable video: cam01.mp4. Cannot read the video" in notes_of(capture)
    for name in ("cam02.mp4", "cam03.mp4"):
        (tmp_path / name).write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot use 3 of 4 videos.*cam01\.mp4"):
        read_capture(tmp_path)


def test_a_missing_video_is_refused_since_rows_have_no_names(tmp_path):
    (write_multiview(tmp_path) / "cam01.mp4").unlink()
    with pytest.raises(
        InputError, match=r"has 3 cameras, but there are 2 videos beside it: cam00\.mp4, cam02"
    ):
        read_capture(tmp_path)


def test_two_videos_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"several cameras for cam01/000000\.png"):
        read_capture(write_multiview(tmp_path, [2, 2], ["cam01.mov", "cam01.mp4"]))


def test_videos_of_one_frame_are_a_still_scene(tmp_path):
    capture = read_capture(write_multiview(tmp_path, [1] * 3))
    assert (capture.clip, times_of(capture.views)) == (None, [None] * 3)
    with pytest.raises(InputError, match="shows a single instant"):
        read_capture(tmp_path, dynamic=True)


def test_the_videos_win_over_a_model_of_one_instant_and_ignore_other_clips(tmp_path):
    write_colmap(write_multiview(tmp_path))
    shutil.copy(tmp_path / "cam00.mp4", tmp_path / "preview.mp4")
    assert len(read_capture(tmp_path).views) == 15
    assert read_capture(tmp_path / "sparse/0").clip is None


def test_llff_photos_beside_the_video_that_they_came_from_stay_still(tmp_path):
    write_video(write_llff(tmp_path) / "cam1.mp4", 0, 2)
    assert read_capture(tmp_path).layout == "LLFF"


@pytest.mark.parametrize("name", ["masks/cam01.png", "masks/cam01.mp4.png", "cam01.mask.png"])
def test_a_mask_serves_a_whole_video_unless_a_frame_has_its_own(tmp_path, name):
    (write_multiview(tmp_path, [3, 3]) / "masks/cam01").mkdir(parents=True)
    for path, columns in ((name, 8), ("masks/cam01/000001.png", 16)):
        Image.fromarray(np.tile(np.arange(WIDTH) >= columns, (HEIGHT, 1))).save(tmp_path / path)
    keeps = [layers(view).keep for view in read_capture(tmp_path).views]
    assert [0 if keep is None else (keep[0] == 0).sum() for keep in keeps] == [0, 0, 0, 8, 16, 8]
