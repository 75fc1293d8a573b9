import shutil

import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import notes_of
from tests.datasets.films import POINT, check_poses, edit, shown, times_of, write_panoptic


def test_the_tables_give_poses_times_and_the_split(tmp_path):
    np.savez(write_panoptic(tmp_path) / "init_pt_cld.npz", data=[[*POINT, 1, 0.2, 0, 1]])
    capture = read_capture(tmp_path)
    expected = [(camera, frame) for camera in range(4) for frame in range(3)]
    assert (capture.layout, capture.clip.frames, capture.clip.seconds) == ("Panoptic", 3, pytest.approx(0.1))
    assert shown(capture.views) == expected
    assert times_of(capture.views) == pytest.approx([frame / 2 for _, frame in expected])
    check_poses(capture.views, [camera for camera, _ in expected])
    assert capture.test_names == {f"0/00000{frame}.jpg" for frame in range(3)}
    assert {view.rig_camera for view in capture.split(2)[1]} == {"0", "2"}
    assert (capture.points.tolist(), capture.point_colors.tolist()) == ([POINT.tolist()], [[255, 51, 0]])


def test_rows_that_are_lost_or_out_of_order_keep_their_times(tmp_path):
    capture = read_capture(write_panoptic(tmp_path, frames=(14, 10, 11)))
    assert times_of(capture.views) == pytest.approx([(frame - 10) / 4 for _, frame in shown(capture.views)])
    assert capture.clip.seconds * (1 - 1 / capture.clip.frames) == pytest.approx(4 / 30)  # first to last


def test_missing_photos_and_a_camera_that_stops_early_are_noted(tmp_path):
    def drop_last(document):
        for key in ("fn", "k", "w2c", "cam_id"):
            document[key][-1].pop()

    (write_panoptic(tmp_path) / "ims/1/000001.jpg").unlink()
    edit(tmp_path / "train_meta.json", drop_last)
    shutil.rmtree(tmp_path / "ims/0")
    capture = read_capture(tmp_path)
    assert shown(capture.views) == [(1, 0), (1, 2), (2, 0), (2, 1), (2, 2), (3, 0), (3, 1)]
    assert times_of(capture.views) == pytest.approx([0, 1, 0, 0.5, 1, 0, 0.5])
    assert "Not every camera shows all 3 instants: 1 has 2, 3 has 2." in capture.notes
    assert "Skipped 1 photo missing" in notes_of(capture) and not capture.test_names


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document["k"].pop(), '"k" and "fn" in .* list different numbers of frames'),
        (lambda document: document.pop("w2c"), 'has no "w2c" with a list for each frame'),
        (lambda document: document["w2c"][1][2][0].pop(), r"the frame 3/000001\.jpg .*w2c"),
    ],
)
def test_a_broken_table_is_named(tmp_path, change, message):
    edit(write_panoptic(tmp_path) / "train_meta.json", change)
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_the_held_out_table_alone_is_refused(tmp_path):
    (write_panoptic(tmp_path) / "train_meta.json").unlink()
    with pytest.raises(InputError, match=r"held-out frames but no train_meta\.json"):
        read_capture(tmp_path)


def test_a_real_capture_has_its_published_split(shared):
    capture = read_capture(shared / "data/basketball")
    cameras = [len({view.rig_camera for view in part}) for part in capture.split(None)]
    assert (cameras, capture.clip.frames, len(capture.views)) == ([27, 4], 50, 31 * 50)
