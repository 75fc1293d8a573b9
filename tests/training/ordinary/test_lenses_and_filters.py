"""Focal length refinement, the filters of Mip-Splatting, and opacity decay."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, InputError, TrainSettings, read_scene, render
from mottle.training.data.occupancy import Occupancy
from mottle.training.densify.guided import Guided
from mottle.training.features.focal_length import by_zoom
from mottle.training.features.smoothing import pixel_sizes
from mottle.training.run.folder import read_run
from tests.training.ordinary.outdoors import FIXED, camera_at, trained, trainer_for, truth, write_outdoors


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_outdoors(tmp_path_factory.mktemp("outdoors"), torch.zeros_like)


def zoomed(camera, factor):
    return replace(camera, fx=factor * camera.fx, fy=factor * camera.fy)


def test_the_slopes_of_a_picture_give_its_derivative_by_the_focal_length():
    camera = camera_at(0.1).resized(384, 256)
    wider, plain, longer = (render(truth(), zoomed(camera, each)).color for each in (0.998, 1, 1.002))
    expected, found = (longer - wider) / 0.004, by_zoom(plain, *torch.tensor([camera.cx, camera.cy]))
    assert (found * expected).sum() / found.square().sum() == pytest.approx(
        1, abs=0.15
    )  # pixels blur the slopes
    assert torch.cosine_similarity(found.flatten(), expected.flatten(), dim=0) > 0.95


def test_a_wrong_focal_length_is_corrected_for_training_and_held_out_views(capture, tmp_path):
    views = [replace(view, camera=zoomed(view.camera, 1.02)) for view in capture.views]
    trainer = trained(replace(capture, views=views), truth(), steps=300, refine_focal="on", **FIXED)
    trainer.save(tmp_path)
    run = read_run(tmp_path / "run.json")
    assert run.refined_cameras.keys() == {view.name for view in views}
    for view in capture.views:
        assert run.refined_cameras[view.name].fx == pytest.approx(view.camera.fx, rel=0.004)
        assert run.cameras[view.name].fx == pytest.approx(1.02 * view.camera.fx)


@pytest.mark.parametrize("name", ["refine_focal", "appearance_grid"])
def test_levenberg_marquardt_refuses_what_its_jacobian_lacks(name):
    with pytest.raises(InputError, match="Jacobian"):
        TrainSettings(optimizer="lm", **{name: "on"}).check()


def test_an_antialiased_scene_says_so_and_has_no_gaussian_far_under_a_pixel(capture, tmp_path):
    thinnest = {}
    for antialiased in (False, True):
        trainer = trained(capture, truth(), antialiased=antialiased)
        scene = read_scene(trainer.save(tmp_path / str(antialiased))).gaussians
        assert scene.antialiased == antialiased
        thinnest[antialiased] = (scene.scales.amin(dim=1) / pixel_sizes(scene.means, trainer.cameras)).min()
    assert thinnest[False] < 0.2 and thinnest[True] > 0.29


def test_opacity_decay_follows_the_visits_to_each_photo(capture):
    few, many, on_surfaces = (
        trainer_for(capture, **each).method.strategy
        for each in ({"steps": 100}, {"steps": 1200}, {"steps": 1200, "surface": True})
    )
    assert (few.opacity_decay, on_surfaces.opacity_decay) == (0, 0)
    assert many.opacity_decay == Guided().with_opacity_decay(1200, 12).opacity_decay > 0


def test_opacity_decay_fades_what_no_photo_holds_up_and_spares_the_surfaces(capture):
    scene = truth().with_columns({"aloft": torch.zeros(len(truth()))})
    scene = scene.map(torch.clone)
    scene.means[0], scene.attributes["aloft"][0] = torch.tensor([0, 0, 9.0]), 1
    scene.opacity_logits[0] = 0  # half opaque, as a veil is
    result = trained(capture, scene, steps=900, max_gaussians=len(scene), dropout="off").gaussians
    aloft = result.attributes["aloft"] > 0
    assert result.opacities[aloft].sum() < 0.02
    assert render(result, camera_at(0.04)).alpha[40:, 40:56].mean() > 0.9


def test_the_points_of_a_capture_shelter_what_is_near_them():
    camera, points = Camera.look_at((0, 0, 10), (0, 0, 0), up=(0, 1, 0), width=9, height=9), np.eye(3)[:2] - 1
    places = torch.tensor([[0, -1, -0.9], [-1.1, 0.1, -1.1], [0, -1, -0.5], [1e30, 0, 0], [torch.nan, 0, 0]])
    assert Occupancy(points, [camera], places.device).holds(places).tolist() == 2 * [True] + 3 * [False]
    assert not Occupancy(points[:0], [camera], places.device).holds(places).any()
