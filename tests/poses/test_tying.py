"""Ground control points in the solver, on a flight whose model has bent into a dome."""

from dataclasses import replace
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
import torch

from mottle import read_capture, solve_poses
from mottle.poses.adjusting import adjust
from mottle.poses.job import SolveSummary, SourceImage
from mottle.poses.triangulating import triangulate
from mottle.poses.tying import tied
from mottle.scene.georeference import Georeference, to_geocentric
from tests.datasets.surveys import geodetic_of, on_map, write_flight
from tests.poses import worlds

POSES = np.array(
    [np.c_[np.diag([1.0, -1, -1]), (x, y, 50)] for x, y in product(range(-36, 37, 18), range(-24, 25, 12))]
)
TARGETS = np.array([(-38.0, -26, 0), (38, -26, 1), (38, 26, 0), (-38, 26, 1), (0, 0, 0), (20, 10, 0.5)])
NAMES = ["a", "b", "c", "d", "middle", "CHK-1"]
PICTURES = [SourceImage(f"{n}.jpg", "", 2 * worlds.WIDTH, 2 * worlds.HEIGHT, "") for n in range(len(POSES))]


@pytest.fixture(scope="module")
def domed():
    """The best fit of the matches to a slightly wrong lens."""
    random = np.random.default_rng(0)
    ground = random.uniform((-65, -45, 0), (65, 45, 1), (900, 3))
    graph = worlds.graph_of(ground, random.integers(90, size=(900, 128)), POSES, stated=worlds.FOCAL)
    model = triangulate(worlds.model_at(graph, POSES), graph.verified, 4)
    parameters = model.lenses.parameters.clone()
    parameters[:, 1] = 0.02
    model = replace(model, lenses=replace(model.lenses, parameters=parameters))
    # One camera stays, and so does the lens that it shares.
    return adjust(worlds.BACKEND, model, scale=1.0, steps=30, moving=torch.arange(len(POSES)) != 12)


def tie(model, folder, surveyed=TARGETS):
    lines, outcome = ["WGS84 UTM 33N"], SolveSummary()
    for name, target, place in zip(NAMES, TARGETS, on_map(surveyed), strict=True):
        for picture, pose in zip(PICTURES, POSES, strict=True):
            x, y, z = (target - pose[:, 3]) @ pose[:, :3]
            pixel = 2 * worlds.FOCAL * np.array([x, y]) / z + (worlds.WIDTH - 0.5, worlds.HEIGHT - 0.5)
            lines.append(" ".join(map(str, [*place, *pixel, picture.name, name])))
    (folder / "gcp_list.txt").write_text("\n".join(lines))
    return tied(worlds.BACKEND, model, PICTURES, folder / "gcp_list.txt", outcome), outcome


def test_the_dome_is_flattened_and_the_model_stands_on_the_earth(domed, tmp_path):
    assert worlds.errors(domed, POSES)[1] > 0.3
    model, outcome = tie(domed, tmp_path)
    assert worlds.errors(model, POSES)[1] < 0.08
    assert [each["role"] for each in outcome.reference["residuals"]] == [*["control"] * 5, "check"]
    assert abs(outcome.reference["residuals"][-1]["up"]) < 0.03
    place = Georeference.east_north_up(
        *(outcome.reference[key] for key in ("longitude", "latitude", "altitude"))
    )
    offsets = to_geocentric(place.geodetic(model.centres)) - to_geocentric(geodetic_of(POSES[:, :, 3]))
    assert np.linalg.norm(offsets, axis=1).max() < 0.3


def test_roughly_surveyed_points_do_not_warp_the_model(domed, tmp_path):
    model, outcome = tie(domed, tmp_path, TARGETS + np.random.default_rng(0).normal(0, 1, TARGETS.shape))
    assert "only place the model" in " ".join(outcome.notes)
    assert float(model.errors().mean()) == pytest.approx(float(domed.errors().mean()), rel=1e-3)


def test_too_few_points_leave_the_model_to_the_gps(domed, tmp_path):
    (tmp_path / "gcp_list.txt").write_text("EPSG:4326\n16.9 48.2 310 5 5 0.jpg")
    outcome = SolveSummary()
    assert tied(worlds.BACKEND, domed, PICTURES, tmp_path / "gcp_list.txt", outcome) is None
    assert outcome.reference is None and "are not used" in outcome.notes[-1]


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")
def test_points_that_come_later_place_the_kept_poses_until_those_are_overwritten(tmp_path):
    photos, out = tmp_path / "flight", tmp_path / "poses"
    write_flight(photos)
    (photos / "gcp_list.txt").rename(tmp_path / "later.txt")
    solve_poses(photos, out, device="cpu")
    assert read_capture(out).georeference.source == "GPS"

    (tmp_path / "later.txt").rename(photos / "gcp_list.txt")
    assert "only place them" in str(solve_poses(photos, out, device="cpu"))
    assert read_capture(out).georeference.source == "ground control points"
    assert "Tied to 6" in str(solve_poses(photos, out, device="cpu", overwrite=True))
    assert solve_poses(photos, out, device="cpu", overwrite=True).reused
    (photos / "gcp_list.txt").unlink()
    assert len(read_capture(out).georeference.residuals) == 6
