import numpy as np
import pytest

from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from tests.datasets.captures import intrinsics, load, notes_of, project, world_rays, write_llff, write_photo


def test_rows_are_paired_with_photos_by_name_order(tmp_path):
    capture = read_capture(write_llff(tmp_path, names=["b.png", "a.png"]))
    camera = capture.views[1].camera
    assert (capture.views[1].name, intrinsics(camera)) == ("b.png", (32, 32, 32, 24, 64, 48))
    np.testing.assert_allclose(project(camera, [1 + 2, 2 + 4, 3 + 1]), [32 + 16, 24 - 8])
    assert capture.depth_range == (1.5, 21)


def test_only_a_folder_with_a_photo_for_each_row_will_do(tmp_path):
    write_photo(write_llff(tmp_path) / "images/extra.png")
    with pytest.raises(InputError, match=r"cameras for 2 photos, but .*images has 3"):
        read_capture(tmp_path)
    write_llff(write_llff(tmp_path, "images_16"), "images_4")
    assert read_capture(tmp_path).views[0].path.parent.name == "images_4"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((2, 15)), r"shape \[2, 15\]"),
        (np.full((2, 17), np.nan), "Row 1 .* not finite"),
        (np.full((2, 17), None), "no whole NumPy array of numbers"),
        (np.ones((2, 17)), "mirrored, sheared"),
    ],
)
def test_an_unusable_table_is_refused(tmp_path, table, message):
    np.save(write_llff(tmp_path) / "poses_bounds.npy", table)
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path)


def test_bounds_that_are_no_range_are_ignored(tmp_path):
    path = write_llff(tmp_path) / "poses_bounds.npy"
    np.save(path, np.load(path) * (np.arange(17) < 15))
    capture = read_capture(tmp_path)
    assert (capture.depth_range, "are no range" in notes_of(capture)) == (None, True)


def test_real_photos_agree_at_depths_within_the_bounds(shared):
    capture = read_capture(shared / "data/fern")
    (first, photo), (second, other) = (load(capture.views[index], 126) for index in (0, 12))

    def difference(depth):
        x, y = project(second, first.position.numpy() + depth * world_rays(first)).T.astype(int)
        return np.abs(
            other[y.T.clip(0, second.height - 1), x.T.clip(0, second.width - 1)] - photo.astype(int)
        ).mean()

    near, far = capture.depth_range
    best = min(np.geomspace(near / 4, 4 * far, 30), key=difference)
    assert (len(capture.views), near < best < far) == (20, True)
