"""From features to cameras, with the real pycolmap in one child process."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch

from mottle.poses import adjusting, mapping
from mottle.poses.checking import judge, supported
from mottle.poses.colmap.child import SolverError, running_colmap
from mottle.poses.locating import attach, locate
from mottle.poses.triangulating import triangulate
from tests.poses import worlds
from tests.poses.worlds import BACKEND, FOCAL, quiet

pytestmark = pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")

POSES = worlds.arc(8, 9)
# A pixel is a tenth of a degree, and the cameras are 4 m from the wall.
DEGREES, METRES = 0.2, 0.02


@pytest.fixture(scope="module")
def colmap(tmp_path_factory):
    with running_colmap(tmp_path_factory.mktemp("colmap")) as running:
        yield running


@pytest.fixture(scope="module")
def graph():
    return worlds.graph_of(*worlds.relief(400), POSES, stated=FOCAL)


def solved(colmap, graph):
    return mapping.Mapper(BACKEND, colmap, graph, 0, quiet).best()


def is_right(model, poses, slack=1):
    degrees, metres = worlds.errors(model, poses)
    return bool(model.placed.all() and degrees < slack * DEGREES and metres < slack * METRES)


def with_points(graph, poses):
    return triangulate(worlds.model_at(graph, poses), graph.verified, 4)


@pytest.mark.parametrize("focal", [350.0, 640.0, 1200.0])
def test_cameras_and_an_unknown_focal_length_are_found(colmap, focal):
    model, verdict, mapper = solved(colmap, worlds.graph_of(*worlds.relief(400), POSES, focals=focal))
    assert is_right(model, POSES, slack=2) and verdict.sound and mapper == "global"
    assert float(model.lenses.focals[0]) == pytest.approx(focal, rel=0.02)


def test_flat_ground_is_no_obstacle(colmap):
    assert is_right(
        solved(colmap, worlds.graph_of(*worlds.relief(400, depth=0), POSES, stated=FOCAL)).model, POSES
    )


@pytest.mark.parametrize(("longest", "named"), [(1000, True), (1000, False), (650, False), (500, False)])
def test_each_tourist_has_a_lens_even_if_the_photos_do_not_say_so(colmap, longest, named):
    focals = np.linspace(500, longest, 8)[[3, 7, 0, 5, 1, 6, 2, 4]]
    graph = worlds.graph_of(*worlds.relief(600, depth=0.6), POSES, focals=focals, named=named)
    model = solved(colmap, graph).model
    assert model.lenses.focals.numpy() == pytest.approx(focals, rel=0.03)
    assert len(model.lenses.kinds) == len(set(focals))


@pytest.mark.parametrize("count", [2, 3])
def test_two_or_three_photos_far_apart_are_solved(colmap, count):
    poses = worlds.arc(count, 40)
    poses = worlds.Rotation.from_euler("z", -20 * (count - 1), degrees=True).as_matrix() @ poses
    assert is_right(
        solved(colmap, worlds.graph_of(*worlds.relief(800, depth=0.2), poses, stated=FOCAL)).model, poses, 3
    )


@pytest.mark.parametrize(("focal", "tries_others"), [(680.0, False), (440.0, True)])
def test_three_photos_try_other_focal_lengths_only_if_one_could_fit_better(
    colmap, monkeypatch, focal, tries_others
):
    monkeypatch.setattr(adjusting, "GUESSED_FOCAL", 1e3)  # each attempt keeps the one that it began with
    stages, poses = set(), worlds.arc(3, 15)
    graph = worlds.graph_of(*worlds.relief(900), poses, focals=focal)
    best = mapping.Mapper(BACKEND, colmap, graph, 0, lambda stage, *_: stages.add(stage)).best()
    assert ("trying other focal lengths" in stages) == tries_others
    assert float(best.model.lenses.focals[0]) == pytest.approx(focal, rel=0.1)


@pytest.mark.parametrize(
    ("broken", "mapper"), [(["start_globally"], "incremental"), (["start_globally", "relate"], "COLMAP")]
)
def test_another_way_is_tried_when_one_fails(colmap, graph, monkeypatch, broken, mapper):
    scrambled = worlds.model_at(graph, POSES[[4, 2, 7, 0, 6, 1, 5, 3]]).only(torch.arange(8) < 1)
    monkeypatch.setattr(mapping, "start_globally", lambda *_: scrambled)
    if "relate" in broken:
        monkeypatch.setattr(mapping, "relate", lambda *_: [])
    best = solved(colmap, graph)
    assert best.mapper == mapper and is_right(best.model, POSES)


def test_a_sound_model_spares_other_focal_lengths_and_outlives_a_crash(colmap, monkeypatch):
    def crash(*_):
        raise SolverError("stopped")

    stages, graph = set(), worlds.graph_of(*worlds.relief(200), POSES)
    monkeypatch.setattr(mapping, "ENOUGH", 2)
    monkeypatch.setattr(mapping, "start_by_colmap", crash)
    best = mapping.Mapper(BACKEND, colmap, graph, 0, lambda stage, *_: stages.add(stage)).best()
    assert best.model.size == 8 and "placing cameras from one pair" in stages
    assert "trying other focal lengths" not in stages
    monkeypatch.setattr(mapping, "start_globally", crash)
    with pytest.raises(SolverError):
        solved(colmap, graph)


@pytest.mark.parametrize("place", [locate, attach])
def test_a_left_out_photo_is_placed_again(colmap, graph, place):
    model = with_points(graph, POSES).only(torch.arange(8) != 3)
    model.centres[3] = 9
    assert is_right(place(colmap, model, graph.verified, ~model.placed, 0), POSES, slack=5)


def test_a_misplaced_camera_is_named_and_dropped(graph):
    assert judge(with_points(graph, POSES), graph.verified).sound
    bent = POSES.copy()
    bent[3] = worlds.facing(POSES[3, :, 3], (0, 0, 1))
    verdict = judge(model := with_points(graph, bent), graph.verified)
    assert 3 in verdict.torn and verdict.agreement == pytest.approx(21 / 28)
    assert supported(model, graph.verified).placed.tolist() == [index != 3 for index in range(8)]


def street():
    """A walk past a wall on which one facade stands twice, 12.6 m apart, with a third of its details changed."""
    points, looks = worlds.relief(3000, half_width=11)
    first, shift = abs(points[:, 0] + 6.3) < 2.5, np.array([4 * np.pi, 0, 0])
    rest = abs(points[:, 0] + 6.3 - shift[0]) > 2.5
    copies = looks[first].copy()
    copies[::3] = np.random.default_rng(5).integers(90, size=copies[::3].shape)
    poses = np.stack(
        [worlds.facing((x, -4, 0.2 * np.sin(x)), (x + np.cos(x) / 3, 0, 0)) for x in np.linspace(-8, 8, 24)]
    )
    graph = worlds.graph_of(
        np.vstack([points[rest], points[first] + shift]),
        np.vstack([looks[rest], copies]),
        poses,
        stated=FOCAL,
    )
    return graph, poses, shift


def test_look_alike_facades_do_not_fold_the_street_and_a_fold_would_not_pass(colmap):
    graph, poses, shift = street()
    assert max(count for (first, second), count in graph.linked.items() if second - first > 12) > 200
    assert is_right(solved(colmap, graph).model, poses, slack=5)
    folded = poses.copy()
    folded[12:, :, 3] -= shift
    assert judge(with_points(graph, folded), graph.verified).torn


def test_a_straight_path_that_changes_its_scale_would_not_pass():
    poses = np.stack([worlds.facing((x, -4, 0), (x, 0, 0)) for x in np.linspace(-4, 4, 9)])
    graph = worlds.graph_of(*worlds.relief(1200, half_width=6), poses, stated=FOCAL)
    assert judge(with_points(graph, poses), graph.verified).sound
    poses[5:, 0, 3] *= 1.5
    assert not judge(with_points(graph, poses), graph.verified).sound


def test_a_turntable_is_solved_by_its_subject_and_not_by_its_backdrop(colmap):
    graph = worlds.graph_of(*worlds.relief(400), POSES, stated=FOCAL, fixed=600)
    assert graph.still_share > 0.5 and is_right(solved(colmap, graph).model, POSES)
