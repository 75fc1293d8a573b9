"""Times in a transforms.json, as D-NeRF has them."""

import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import notes_of
from tests.datasets.films import check_poses, edit, shown, times_of, write_dnerf


def test_dnerf_is_detected_with_its_poses_times_and_split(tmp_path):
    capture = read_capture(write_dnerf(tmp_path))
    train, test = capture.split(None)
    assert (capture.layout, capture.clip.frames) == ("D-NeRF", 4)
    assert (shown(train), shown(test)) == ([(0, 0), (1, 1), (2, 2)], [(3, 0)])
    assert (times_of(train), times_of(test)) == ([0, 0.5, 1], [0.25])
    check_poses(train + test, range(4))
    assert {view.rig_camera for view in capture.views} == {None}
    assert times_of(read_capture(tmp_path, dynamic=True).views) == times_of(capture.views)


def test_unsorted_times_in_any_unit_are_put_between_0_and_1(tmp_path):
    start = 1_700_000_000_000
    write_dnerf(tmp_path, [(0, start + 80), (1, start), (2, str(start + 20))], [(3, start + 60)])
    assert times_of(read_capture(tmp_path).views) == [0.75, 1, 0, 0.25]


def test_times_that_differ_by_rounding_are_one_instant(tmp_path):
    capture = read_capture(write_dnerf(tmp_path, [(0, 0), (1, 1 / 3), (2, 1)], [(3, 0.333333)]))
    assert capture.clip.frames == 3 and capture.views[0].camera.time == capture.views[2].camera.time


def test_a_frame_without_a_time_is_skipped(tmp_path):
    capture = read_capture(write_dnerf(tmp_path, [(0, 0), (1, None), (2, 1)], [(3, "soon")]))
    assert shown(capture.views) == [(0, 0), (2, 2)]
    assert "Skipped 1 frame with no finite time: train/r_001.png." in capture.notes


@pytest.mark.parametrize(
    ("times", "cause"), [((5, 5, 5), "every training frame gives the same"), ((0, None, None), "only 1 of 3")]
)
def test_times_that_tell_nothing_leave_the_scene_still(tmp_path, times, cause):
    capture = read_capture(write_dnerf(tmp_path, list(enumerate(times))))
    assert (capture.layout, capture.clip, set(times_of(capture.views))) == ("Blender", None, {None})
    assert cause in notes_of(capture)


@pytest.mark.parametrize(
    ("fields", "names"),
    [(lambda _: {}, ["cam0", "cam1"]), (lambda camera: {"camera": "ab"[camera]}, ["a", "b"])],
)
def test_the_cameras_of_a_rig_are_told_by_name_or_by_pose(tmp_path, fields, names):
    shots = [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2), (0, 2)]
    capture = read_capture(write_dnerf(tmp_path, shots, [], fields))
    assert [view.rig_camera for view in capture.views] == [names[camera] for camera, _ in shots]
    assert f"Not every camera shows all 3 instants: {names[1]} has 2." in capture.notes
    assert "Kept 2 photos that share a camera and a time" in notes_of(capture)


def test_one_camera_that_pauses_is_no_rig(tmp_path):
    capture = read_capture(write_dnerf(tmp_path, [(0, 0), (0, 1), (1, 2), (1, 3)], []))
    assert {view.rig_camera for view in capture.views} == {None}


def test_fps_sets_the_length_of_the_clip(tmp_path):
    main = write_dnerf(tmp_path, test=[]) / "transforms_train.json"
    edit(main, lambda document: document.update(fps=2))
    assert read_capture(tmp_path).clip.seconds == 1.5
    edit(main, lambda document: document.update(fps=0))
    with pytest.raises(InputError, match="fps = 0, which is no frame rate"):
        read_capture(tmp_path)


def test_a_real_capture_has_its_published_split(shared):
    train, test = read_capture(shared / "data/mutant").split(None)
    assert len(test) == 20 and times_of(train) == pytest.approx([i / 149 for i in range(150)], abs=1e-5)
