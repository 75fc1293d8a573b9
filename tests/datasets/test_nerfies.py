import shutil

import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import HEIGHT, WIDTH, lens_pixel, notes_of, write_colmap, write_photo
from tests.datasets.films import (
    CENTER,
    FOCAL,
    POINT,
    SCALE,
    check_poses,
    edit,
    shown,
    times_of,
    write_nerfies,
)


def frames_of(views):
    return [frame for _, frame in shown(views)]


def test_cameras_and_points_are_placed_as_the_scene_says(tmp_path):
    capture = read_capture(write_nerfies(tmp_path))
    placed = (POINT - CENTER) * SCALE
    assert (capture.layout, capture.clip.frames, capture.depth_range) == ("Nerfies", 6, (0.5, 3))
    assert [frames_of(part) for part in capture.split(None)] == [[0, 2, 4, 5], [1, 3]]
    assert times_of(capture.views) == pytest.approx(np.linspace(0, 1, 6))
    assert capture.points.tolist() == [placed.tolist()]
    check_poses(capture.views, range(6), placed)
    assert {view.rig_camera for view in capture.views} == {None}


def test_the_lens_has_distortion_skew_and_oblong_pixels(tmp_path):
    lens = {"radial_distortion": [0.1, -0.05, 0.02], "tangential_distortion": [0.01, -0.02]}
    view = read_capture(write_nerfies(tmp_path, **lens, skew=3.0, pixel_aspect_ratio=1.1)).views[0]
    x, y = 0.3, -0.2
    r2 = x * x + y * y
    radial = 1 + 0.1 * r2 - 0.05 * r2**2 + 0.02 * r2**3
    u = x * radial + 2 * 0.01 * x * y - 0.02 * (r2 + 2 * x * x)
    v = y * radial - 2 * 0.02 * x * y + 0.01 * (r2 + 2 * y * y)
    expected = FOCAL * u + 1.5 * v + WIDTH / 2, 1.1 * FOCAL * v + HEIGHT / 2
    assert lens_pixel(view, (x, y, 1)) == pytest.approx(expected)


def test_two_cameras_share_unsorted_times(tmp_path):
    def pair_up(document):
        for number, record in enumerate(document.values()):
            record.update(time_id=(40, 0, 10)[number // 2], camera_id=number % 2)

    edit(write_nerfies(tmp_path) / "metadata.json", pair_up)
    capture = read_capture(tmp_path)
    assert times_of(capture.views) == pytest.approx([1, 1, 0, 0, 0.25, 0.25])
    assert [view.rig_camera for view in capture.views] == ["0", "1"] * 3


def test_a_camera_id_that_is_no_text_can_be_printed(tmp_path):
    edit(write_nerfies(tmp_path) / "metadata.json", lambda ids: ids["000000"].update(camera_id="\ud800"))
    assert "Not every camera shows all 6 instants: ? has 1, 0 has 5." in read_capture(tmp_path).notes


def test_without_a_split_the_interpolation_test_is_used(tmp_path):
    edit(write_nerfies(tmp_path, 12, held=()) / "dataset.json", lambda document: document.pop("train_ids"))
    capture = read_capture(tmp_path)
    assert [frames_of(part) for part in capture.split(None)] == [[0, 4, 8], [2, 6]]
    assert times_of(capture.views) == pytest.approx([0, 0.25, 0.5, 0.75, 1])


def test_a_frame_that_lacks_its_photo_camera_or_time_leaves_a_gap(tmp_path):
    (write_nerfies(tmp_path, 9, held=()) / "rgb/2x/000001.png").unlink()
    (tmp_path / "camera/000002.json").unlink()
    edit(tmp_path / "metadata.json", lambda document: document.pop("000005"))
    capture = read_capture(tmp_path)
    assert frames_of(capture.views) == [0, 3, 4, 6, 7, 8]
    assert times_of(capture.views) == pytest.approx([frame / 8 for frame in (0, 3, 4, 6, 7, 8)])
    for words in ("Skipped 1 photo missing", "2 unusable frames: 000002, 000005", "000002.json is missing"):
        assert words in notes_of(capture)


def test_the_optional_files_may_be_absent(tmp_path):
    write_nerfies(tmp_path)
    for name in ("scene.json", "metadata.json", "points.npy"):
        (tmp_path / name).unlink()
    capture = read_capture(tmp_path)
    check_poses(capture.views, range(6))
    assert times_of(capture.views) == pytest.approx(np.linspace(0, 1, 6))


def test_the_largest_whole_set_of_photos_is_read_and_a_model_beside_it_is_not(tmp_path):
    write_colmap(write_nerfies(tmp_path))
    write_photo(tmp_path / "rgb/1x/000000.png", (2 * WIDTH, 2 * HEIGHT))
    for frame in range(6):
        write_photo(tmp_path / f"rgb/16x/{frame:06}.png", (WIDTH // 8, HEIGHT // 8))
    assert {view.path.parent.name for view in read_capture(tmp_path).views} == {"2x"}


@pytest.mark.parametrize(
    ("part", "message"),
    [("camera", "has no camera"), ("dataset.json", r"has no dataset\.json"), ("rgb", "lacks 4 of them")],
)
def test_a_missing_part_is_named(tmp_path, part, message):
    shutil.move(write_nerfies(tmp_path / "capture") / part, tmp_path)
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path / "capture")
