"""`--surface` and `--depths` on the demo's island, whose true depths and normals are known."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from mottle import InputError, read_capture, render
from mottle.datasets.demo.island import island
from mottle.datasets.demo.tracing import Tracer
from mottle.scene.rotations import matrix_from_quaternion
from mottle.training.features.depths import DepthMaps
from mottle.training.features.surface.feature import lay_flat
from mottle.training.optim.state import TrainingState
from mottle.training.trainer import Trainer
from tests.scenes import random_gaussians
from tests.training.captures import TINY, TrainSettings, trained


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def truth(capture):
    tracer = Tracer(island())
    return {view.name: tracer.trace(view.camera) for view in capture.views}


@pytest.fixture(scope="module")
def errors_of(capture, truth):
    def measure(scene):
        """The median errors of depth and of the normal's cosine, in the held-out views."""
        depths, normals = [], []
        for view in capture.split(None)[1]:
            picture, hits = render(scene.to("cpu"), view.camera, surface=True), truth[view.name]
            both = (picture.median_depth > 0) & torch.from_numpy(hits.shape >= 0)
            depths.append((picture.depth - torch.from_numpy(hits.depth))[both].abs())
            in_world = picture.normal[both] @ view.camera.camera_from_world[:3, :3].float()
            exact = torch.from_numpy(hits.surface[..., 3:])[both]
            normals.append(1 - (normalize(in_world) * normalize(exact)).sum(dim=1))
        return torch.cat(depths).median(), torch.cat(normals).median()

    return measure


@pytest.fixture(scope="module")
def plain_errors(capture, errors_of):
    return errors_of(trained(capture).gaussians)


def write_maps(folder, truth, convert=lambda depth: depth):
    for name, hits in truth.items():
        np.save(folder / name.rpartition("/")[2].replace(".png", ".npy"), convert(hits.depth))
    return str(folder)


@pytest.mark.parametrize(("surfels", "device"), [(False, "cpu"), (True, "cpu"), (True, "cuda")])
def test_surface_gives_flat_gaussians_and_truer_geometry(capture, errors_of, plain_errors, surfels, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    scene = trained(capture, surface=True, surfels=surfels, device=device).gaussians
    shortest, middle, _ = scene.scales.sort(dim=1).values.T
    assert (shortest / middle).max() < 0.025
    depth, normal = errors_of(scene)
    assert depth < 0.9 * plain_errors[0]
    assert normal < 0.9 * plain_errors[1]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_depth_maps_bring_the_depths_nearer_to_the_truth(
    capture, truth, errors_of, plain_errors, tmp_path, device
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    folder = write_maps(tmp_path, truth)
    for view in capture.split(None)[1]:  # never read
        (tmp_path / view.path.name).with_suffix(".npy").write_text("held out")
    scene = trained(capture, depths=folder, depth_kind="absolute", depth_weight=5.0, device=device).gaussians
    assert errors_of(scene)[0] < 0.8 * plain_errors[0]


def test_the_kind_of_the_maps_is_told_from_the_initial(capture, truth, tmp_path):
    trainer = Trainer(capture, TrainSettings(**TINY))

    def kind(asked, convert):
        settings = TrainSettings(depths=write_maps(tmp_path, truth, convert), depth_kind=asked)
        maps = DepthMaps(capture, trainer.views, trainer.cameras, settings, trainer.device)
        maps.choose_kind(trainer.state)
        return maps.kind

    assert kind("auto", lambda depth: 1000 * depth) == "scaled"
    assert kind("auto", lambda depth: 5 / depth + 1) == "inverse"
    with pytest.raises(InputError, match="not in the capture's units"):
        kind("absolute", lambda depth: 1000 * depth)
    with pytest.raises(InputError, match="no positive value"):
        kind("auto", np.zeros_like)


def test_a_resumed_run_takes_the_same_steps(capture):
    settings = TrainSettings(**TINY | {"steps": 30, "surface": True, "surfels": True})
    whole = Trainer(capture, settings)
    for progress in whole.run():
        if progress.step == 10:
            resumed = Trainer(capture, settings, start=whole.checkpoint())
    assert len(list(resumed.run())) == 2
    assert resumed.gaussians.rotations.equal(whole.gaussians.rotations)


def test_laying_flat_changes_no_shape():
    def covariances(gaussians):
        axes = matrix_from_quaternion(gaussians.rotations) * gaussians.scales[:, None]
        return axes @ axes.mT

    state = TrainingState.starting_from(random_gaussians(30), 30, torch.zeros(0))
    lay_flat(state)
    assert (state.gaussians.log_scales.argmin(dim=1) == 2).all()
    torch.testing.assert_close(covariances(state.gaussians), covariances(random_gaussians(30)))
