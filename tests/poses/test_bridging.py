"""Three ray-traced photos, of which no match is common to all."""

from copy import copy
from importlib.util import find_spec

import pytest
import torch

from mottle.poses.colmap.child import running_colmap
from mottle.poses.features import extract_features
from mottle.poses.graph import ViewGraph
from mottle.poses.job import Job, SourceImage
from mottle.poses.mapping import Mapper
from tests.poses import room
from tests.poses.worlds import BACKEND, quiet

pytestmark = pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """Gives the model if each feature of the middle photo may match only the first photo, or only the last."""
    folder, pictures = tmp_path_factory.mktemp("bridging"), []
    for index, x in enumerate((-1.5, -0.5, 1.5)):
        pose = room.pose(x, 14 * x)
        pose[1, 3] = -1.5
        room.photograph(pose).save(path := folder / f"{index}.png")
        pictures.append(SourceImage(path.name, str(path), room.WIDTH, room.HEIGHT, "lens", room.FOCAL))
    features = extract_features(BACKEND, pictures, quiet)
    whole = ViewGraph(BACKEND, Job(pictures, 0), features, quiet)

    def parted(matches, for_first):
        (first, last), (_, of_last) = matches.features.T, features.pictures[matches.features].T
        to_first, to_last = of_last == 1, features.pictures[first] == 1
        return matches.where((to_first & for_first[last]) | (to_last & ~for_first[first]))

    def solve(rule):
        graph, for_first = copy(whole), rule(*features.pixels.T)
        graph.candidates, graph.verified = (
            parted(each, for_first) for each in (whole.candidates, whole.verified)
        )
        return Mapper(BACKEND, colmap, graph, 0, quiet).best().model

    with running_colmap(folder) as colmap:
        yield solve


def test_baselines_of_one_and_two_have_a_ratio_of_two(solved):
    model = solved(lambda x, y: (x + y).long() % 2 == 0)
    assert model.placed.all() and model.lengths.max() == 2
    first, second = model.centres.diff(dim=0).norm(dim=1)
    assert float(second / first) == pytest.approx(2, rel=0.02)


def test_pairs_that_show_no_surface_in_common_are_not_joined(solved):
    model = solved(lambda _, y: y < room.HEIGHT / 2)
    assert model.size == 2 and torch.isfinite(model.points).all()
