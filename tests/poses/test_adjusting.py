"""Lenses, the linear solver and bundle adjustment, against answers that are known."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
import torch

from mottle.datasets.colmap.records import CameraRecord
from mottle.poses import schur
from mottle.poses.adjusting import adjust
from mottle.poses.cuda.backend import CudaKernels
from mottle.poses.finishing import plain_lenses
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.starting import camera_models
from mottle.poses.triangulating import triangulate
from mottle.poses.vectors import turned
from tests.poses import worlds

POSES = worlds.arc(8, 8)


def lens_of(kind):
    sizes = torch.tensor([[800.0, 400.0]], dtype=torch.float64)
    lenses = Lenses.guessed(torch.tensor([0]), sizes, sizes[0, :1] * torch.nan).changed(0, kind, 400 / np.pi)
    if kind != LensKind.PANORAMA:
        lenses.parameters[0] = torch.tensor([300, -0.05, 0.01, 410, 195])
    return lenses


@pytest.mark.parametrize("kind", LensKind)
def test_a_lens_is_the_one_that_a_reader_sees_and_has_the_right_derivatives(kind):
    lenses, pictures = lens_of(kind), torch.zeros(50, dtype=torch.long)
    pixels = torch.rand(50, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * lenses.sizes
    local = 3 * lenses.rays(pixels, pictures).T
    residuals, by_point, by_lens = lenses.linearized(local, pixels, pictures)
    assert residuals.abs().max() < 1e-6
    written = CameraRecord(*camera_models(lenses)[0][:4]).calibration("")
    assert np.stack(written.project(local.numpy()), 1) == pytest.approx(pixels.numpy(), abs=1e-6)
    for axis, step in enumerate(1e-6 * torch.eye(3, dtype=torch.float64)):
        slope = (lenses.residuals(local + step[:, None], pixels, pictures) - residuals) / 1e-6
        assert slope.numpy() == pytest.approx(by_point[axis].numpy(), rel=1e-3, abs=1e-3)
    for index, step in enumerate(1e-6 * torch.eye(5, dtype=torch.float64)):
        slope = (
            replace(lenses, parameters=lenses.parameters + step).residuals(local, pixels, pictures)
            - residuals
        )
        assert slope.numpy() / 1e-6 == pytest.approx(by_lens[index].numpy(), rel=1e-3, abs=1e-3)


def disturbed(noise, poses=POSES, depth=0.4, stated=worlds.FOCAL):
    graph = worlds.graph_of(*worlds.relief(300, depth=depth), poses, noise=noise, stated=worlds.FOCAL)
    model = triangulate(worlds.model_at(graph, poses), graph.verified, 4)
    random = torch.Generator().manual_seed(0)
    turns, moves = 0.01 * torch.randn(2, len(poses), 3, dtype=torch.float64, generator=random)
    lenses = replace(
        model.lenses.changed(0, LensKind.PERSPECTIVE, 1.03 * worlds.FOCAL),
        stated=torch.tensor([stated]).double(),
    )
    return replace(
        model, lenses=lenses, rotations=turned(model.rotations, turns), centres=model.centres + moves
    )


def moved_to(device, value):
    if is_dataclass(value):
        return replace(
            value, **{each.name: moved_to(device, getattr(value, each.name)) for each in fields(value)}
        )
    return value.to(device) if torch.is_tensor(value) else value


@pytest.mark.parametrize("iterative", [False, True], ids=["factorised", "conjugate gradients"])
def test_exact_tracks_are_fitted_to_the_precision_of_their_pixels(engine, monkeypatch, iterative):
    if iterative:
        monkeypatch.setattr(schur, "DENSE_UP_TO", 0)
        monkeypatch.setattr(schur, "GROUP", 16)
    backend = CudaKernels(engine.launcher) if engine.launcher else worlds.BACKEND
    model = moved_to("cpu", adjust(backend, moved_to(backend.device, disturbed(0)), scale=1.0, steps=30))
    assert model.errors().max() < 1e-4  # they are float32
    assert max(worlds.errors(model, POSES)) < 1e-4


def test_noise_leaves_the_residual_that_theory_predicts():
    model = adjust(worlds.BACKEND, disturbed(0.3), scale=100.0, steps=30)
    unknowns = 3 * len(model.points) + 6 * len(POSES) + 2 - 7
    expected = 0.3 * np.sqrt(1 - unknowns / (2 * len(model.seen)))
    assert float((model.errors().square().mean() / 2).sqrt()) == pytest.approx(expected, rel=0.04)


def test_only_the_cameras_that_may_move_do():
    before = disturbed(0.3)
    after = adjust(worlds.BACKEND, before, scale=1.0, steps=3, moving=torch.arange(8) > 5)
    assert (after.centres != before.centres).any(1).tolist() == [False] * 6 + [True] * 2
    assert torch.equal(after.lenses.parameters, before.lenses.parameters)


def test_a_stated_focal_length_holds_only_where_the_geometry_cannot_fix_it():
    sliding = np.stack([worlds.facing((x, -4, z), (x, 0, z)) for x in (-0.6, 0, 0.6) for z in (-0.4, 0.4)])
    for poses, expected in ((sliding, 1.1), (POSES, 1.0)):
        model = adjust(worlds.BACKEND, disturbed(0.3, poses, stated=1.1 * worlds.FOCAL), scale=1.0, steps=50)
        assert float(model.lenses.focals[0]) == pytest.approx(expected * worlds.FOCAL, rel=0.015)


@pytest.mark.parametrize(("k1", "dropped"), [(0.0008, True), (-0.0008, True), (0.002, False)])
def test_a_distortion_is_dropped_only_if_no_pixel_moves_by_over_a_sixth(k1, dropped):
    model = disturbed(0)
    model.lenses.parameters[0, 1] = k1
    plain, pixels, pictures = plain_lenses(model).lenses, model.features.pixels, model.features.pictures
    assert float(plain.parameters[0, 1]) == (0 if dropped else k1)
    assert plain.residuals(model.lenses.rays(pixels, pictures).T, pixels, pictures).abs().max() < 1 / 6
