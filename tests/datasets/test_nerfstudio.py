"""What `ns-process-data` leaves beside its transforms.json."""

import numpy as np
import pytest

from mottle.datasets.colmap.reader import find_models
from mottle.datasets.depths import find_depths
from mottle.datasets.reading import read_capture
from tests.datasets.captures import frame, notes_of, project, write_model, write_photo, write_transforms

UPRIGHT = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]])
EXCHANGED = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]])


def write_project(root, turn, scale=1, **fields):
    write_model(root / "colmap/sparse/0", points=[((0, 1, 7), (10, 20, 30))])
    frames = []
    for index, image in enumerate(find_models(root)[0].images):
        matrix = turn @ np.linalg.inv(image.camera_from_world()) * (1, -1, -1, scale)
        frames.append(frame(f"images/frame_{index}.png", transform_matrix=matrix.tolist()))
    return write_transforms(root / "transforms.json", frames, fl_x=50, **fields)


@pytest.mark.parametrize(
    ("turn", "scale", "stated"),
    [(UPRIGHT, 1, True), (UPRIGHT + np.eye(3, 4, 3), 2, True), (EXCHANGED, 1, False)],
)
def test_the_models_points_are_turned_as_the_cameras_were(tmp_path, turn, scale, stated):
    fields = {"applied_transform": turn.tolist(), "applied_scale": scale} if stated else {}
    capture = read_capture(write_project(tmp_path, turn, scale, **fields))
    np.testing.assert_allclose(project(capture.views[0].camera, capture.points), [[32 - 5, 24 + 10]])
    assert capture.point_colors.tolist() == [[10, 20, 30]]


def test_a_model_in_an_unknown_frame_gives_no_points(tmp_path):
    capture = read_capture(write_project(tmp_path, UPRIGHT + 9 * np.eye(3, 4, 3)))
    assert not len(capture.points) and "not those of the frames" in notes_of(capture)


@pytest.mark.parametrize("key", ["depth_file_path", "depth_path"])
@pytest.mark.parametrize("given", ["capture", "lidar"])
def test_the_frames_name_their_depth_maps(tmp_path, key, given):
    write_photo(tmp_path / "lidar/17.png")
    frames = [frame("a", **{key: "lidar\\17.png"}), frame("b")]
    capture = read_capture(write_transforms(tmp_path / "transforms.json", frames, fl_x=50))
    assert "1 depth map. To train with them, pass --depths capture" in notes_of(capture)
    assert find_depths(capture, capture.views, given).paths == [tmp_path / "lidar/17.png", None]
