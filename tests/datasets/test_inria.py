import numpy as np
import pytest

from mottle.datasets.inria import inria_cameras
from mottle.datasets.reading import NoPosesError, read_capture
from mottle.errors import InputError
from mottle.formats.ply.vertices import write_point_cloud
from tests.datasets.captures import names_of, project, write_photo
from tests.datasets.films import POINT, check_poses, pixel, write_dnerf
from tests.datasets.projects import write_inria


@pytest.mark.parametrize("names", [("a", "b"), ("a.png", "b.png")])
@pytest.mark.parametrize("photos", ["data/garden/small", "output/run/images"])
@pytest.mark.parametrize("moved", [False, True])
def test_the_photos_are_found_where_the_run_had_them_or_around_it(tmp_path, names, photos, moved):
    source = "C:\\work\\data\\garden" if moved else str(tmp_path / "data/garden")
    run = write_inria(tmp_path / "output/run", names, source_path=source, images="small", eval=False)
    write_point_cloud(run / "input.ply", POINT[None], np.zeros((1, 3), np.uint8))
    for name in "ab":
        write_photo(tmp_path / photos / f"{name}.png")
    capture = read_capture(run)
    assert (names_of(capture), len(capture.points), capture.test_names) == (
        ["a.png", "b.png"],
        1,
        frozenset(),
    )
    check_poses(capture.views, [0, 1])


def test_the_photos_that_eval_held_out_stay_held_out(tmp_path):
    write_inria(tmp_path, "aibcdefgh", eval=True)
    for name in "abcdefghi":
        write_photo(tmp_path / f"images/{name}.png")
    assert read_capture(tmp_path).test_names == {"a.png", "i.png"}


def test_a_blender_scene_is_read_from_its_own_files(tmp_path):
    (tmp_path / "lego").mkdir()
    source = write_dnerf(tmp_path / "lego", train=((0, 0), (1, 0)), test=((2, 0),))
    capture = read_capture(
        write_inria(tmp_path / "run", ("r_000", "r_001", "r_000"), source_path=str(source))
    )
    check_poses(capture.views, [2, 0, 1])


def test_without_photos_the_scene_is_named_and_the_cameras_can_be_had(tmp_path):
    run = write_inria(tmp_path / "run", ("00000", "00001"), source_path="/gone/garden")
    write_photo(run / "test/ours_30000/renders/00000.png")
    with pytest.raises(InputError, match=r"were in /gone/garden.*iteration_30000.point_cloud\.ply") as caught:
        read_capture(run)
    assert not isinstance(caught.value, NoPosesError)
    np.testing.assert_allclose(project(inria_cameras(run / "cameras.json")["00001"], POINT), 2 * pixel(1))
