"""The stages after matching, in this process, on one small database."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from tests.poses import room

pycolmap = pytest.importorskip("pycolmap")

from mottle.poses import features, finishing, locating, mapping, matching, reconstructing  # noqa: E402
from mottle.poses.job import Job, Outcome, Picture  # noqa: E402

POSES = room.walk(6)
STRAY = 7  # the id of a photo of another room


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    folder = room.write_photos(tmp_path_factory.mktemp("room"), POSES)
    room.photograph(POSES[2], seed=1).save(folder / "stray.jpg")
    like = Picture("", "", room.WIDTH, room.HEIGHT, "", focal=room.FOCAL)
    pictures = [replace(like, name=path.name, path=str(path)) for path in sorted(folder.iterdir())]
    features.extract_features(folder / "database.db", pictures, quiet)
    matching.match_pairs(folder / "database.db", list(combinations(range(STRAY), 2)), 0, "", quiet)
    return folder / "database.db", pictures, matching.linked_pairs(folder / "database.db")


@pytest.fixture(scope="module")
def solved(matched):
    return mapping.map_globally(matched[0], STRAY, 0, "", quiet)[0]


@pytest.fixture
def model(solved):
    return pycolmap.Reconstruction(solved)


def degrees_off(model, image_id):
    first, other = (model.image(index).cam_from_world().rotation for index in (1, image_id))
    true = pycolmap.Rotation3d(POSES[image_id - 1][:, :3].T @ POSES[0][:, :3])
    return np.degrees((other * first.inverse()).angle_to(true))


def bend(model):
    turn = pycolmap.Rigid3d(pycolmap.Rotation3d(np.array([0.1, 0, 0])), np.zeros(3))
    model.frame(3).rig_from_world = turn * model.frame(3).rig_from_world
    return model


def test_the_global_mapper_finds_the_true_cameras(model):
    mapping.refine(model)
    assert sorted(model.reg_image_ids()) == [1, 2, 3, 4, 5, 6]
    assert max(degrees_off(model, index) for index in range(2, 7)) < 0.5  # two pixels


def test_a_misplaced_camera_disagrees_with_its_pairs(matched, model):
    database, _, linked = matched
    assert mapping.agreement(database, [model], linked) == 1
    others = np.mean([2 not in pair for pair, count in linked.items() if count >= mapping.STRONG])
    assert mapping.agreement(database, [bend(model)], linked) == pytest.approx(others)


@pytest.mark.parametrize(("bent", "mapper"), [(False, "global"), (True, "incremental")])
def test_a_large_set_falls_back_only_from_a_bad_global_model(matched, model, monkeypatch, bent, mapper):
    database, pictures, linked = matched
    monkeypatch.setattr(reconstructing, "GLOBAL_FROM", STRAY)
    monkeypatch.setattr(reconstructing, "map_globally", lambda *_: [bend(model) if bent else model])
    outcome = Outcome()
    models = reconstructing._map(database, Job(pictures, 0), linked, outcome, quiet)
    assert (outcome.mapper, outcome.notes) == (mapper, [])
    assert degrees_off(models[0], 3) < 0.5


def test_a_left_out_photo_is_located_and_a_stray_one_is_not(matched, model):
    bend(model).deregister_frame(3)
    with pycolmap.Database.open(matched[0]) as database:
        assert not locating.locate(model, database, STRAY, [1, 2, 4, 5, 6], seed=0)
        assert locating.locate(model, database, 3, [1, 2, 4, 5, 6], seed=0)
    assert sorted(model.reg_image_ids()) == [1, 2, 3, 4, 5, 6]
    assert degrees_off(model, 3) < 0.5
    assert model.image(3).num_points3D >= locating.MIN_MATCHES


def test_a_model_solved_on_shrunk_photos_is_saved_at_their_own_size(matched, model, monkeypatch):
    monkeypatch.setattr(features, "PHOTO_SIZE", room.WIDTH)
    large = [replace(picture, width=3 * room.WIDTH, height=3 * room.HEIGHT) for picture in matched[1]]
    model.update_point_3d_errors()
    error = model.compute_mean_reprojection_error()
    finishing.colour_and_name(model, large, quiet)
    assert model.camera(1).params[:3] == pytest.approx([3 * room.FOCAL, 384, 288], rel=0.02)
    assert model.compute_mean_reprojection_error() == pytest.approx(3 * error)
    assert model.image(1).name == "000.jpg"
