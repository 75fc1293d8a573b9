"""A small version of benchmarks/captures/awkward.py."""

import json

import pytest

from benchmarks.captures.awkward import CASES, train
from mottle.datasets.demo import write_demo_capture

SIZE = {"views": 16, "width": 96, "height": 72, "points": 1500}
SETTINGS = {"steps": 200, "max_gaussians": 3000, "sh_degree": 0}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The clean capture's folder, and how it trains."""
    folder = tmp_path_factory.mktemp("awkward") / "clean"
    write_demo_capture(folder, **SIZE)
    return folder, train(folder, folder, CASES["clean"], **SETTINGS)


@pytest.mark.parametrize("case", list(CASES)[1:])
def test_a_flawed_capture_trains_as_well_as_the_clean_one(tmp_path, clean, case):
    write_demo_capture(tmp_path / "data", flaws=CASES[case], **SIZE)
    found = train(tmp_path / "data", clean[0], CASES[case], **SETTINGS)
    assert found.passes(clean[1]), (found, clean[1])


def test_overlooking_the_distortion_would_fail(tmp_path, clean):
    flaws = CASES["barrel distortion"]
    write_demo_capture(tmp_path / "data", flaws=flaws, **SIZE)
    for path in (tmp_path / "data").glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"k1": 0}))
    assert not train(tmp_path / "data", clean[0], flaws, **SETTINGS).passes(clean[1])
