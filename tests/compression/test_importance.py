"""Measured importance against finite differences, and the two ways to prune."""

from dataclasses import replace

import pytest
import torch

import mottle
from mottle.compression.importance import removal_errors, sensitivity
from mottle.compression.pruning_rounds import Ranking, best_rows
from mottle.compression.searching import search
from mottle.compression.spectral import high_pass, spectral_scores
from mottle.compression.viewpoints import cameras_around
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.scene.rotations import matrix_from_quaternion, multiply_quaternions
from tests.compression.coding import landscape, ring
from tests.scenes import random_gaussians


def error_between(first, second, view_set):
    pictures = (
        mottle.render(each, view_set.cameras, background=view_set.background).color
        for each in (first, second)
    )
    return float(torch.sub(*pictures).square().mean())


def test_sensitivities_predict_the_error_of_a_small_change():
    gaussians = random_gaussians(12, degree=0, scale=0.3)  # all grey below, so that their order is moot
    gaussians = replace(gaussians, opacity_logits=gaussians.opacity_logits.clamp(0, 2), sh=0 * gaussians.sh)
    view_set = ring(150, size=24)._replace(background=(1.0, 0.5, 0.0))
    measured, row, nudge = sensitivity(gaussians, view_set), 3, 0.02

    def changed(name, value):
        scene = gaussians.map(torch.clone)
        getattr(scene, name)[row] = value
        return error_between(scene, gaussians, view_set) / nudge**2

    one, unit = gaussians[row : row + 1], nudge * torch.eye(3)
    assert error_between(gaussians[torch.arange(12) != row], gaussians, view_set) == pytest.approx(
        float(measured.removal[row]), rel=1e-3
    )
    brighter = changed("sh", one.sh + unit[0] / 0.2820948)
    assert brighter == pytest.approx(float(measured.colors[row].sum()), rel=1e-2)
    for axis in range(3):  # the mean of 150 squared probes is good to about 15 percent
        turn = torch.cat([torch.ones(1), unit[axis] / 2])
        for estimate, actual in (
            (
                measured.shifts,
                changed("means", one.means + matrix_from_quaternion(one.rotations) @ unit[axis]),
            ),
            (measured.stretches, changed("log_scales", one.log_scales + unit[axis])),
            (measured.turns, changed("rotations", multiply_quaternions(one.rotations, turn))),
        ):
            assert float(estimate[row, axis]) == pytest.approx(actual, rel=0.4)


def test_the_cuda_stages_measure_the_same(cuda_engine):
    gaussians, view_set = random_gaussians(40), ring(3, size=24)
    expected = sensitivity(gaussians, view_set)
    measured = sensitivity(gaussians.to(cuda_engine.device), view_set, CudaBackend(cuda_engine.launcher))
    same_probes = ("shifts", "stretches", "turns") if cuda_engine.device.type == "cpu" else ()
    for name in ("removal", "colors", "pixel_sizes", *same_probes):
        torch.testing.assert_close(
            getattr(measured, name).cpu(), getattr(expected, name), rtol=0.01, atol=1e-8
        )


def test_pruning_by_removal_error_beats_chance():
    gaussians, view_set = random_gaussians(1500, scale=0.05), ring()
    best = gaussians[best_rows(removal_errors(gaussians, view_set), 300)]
    assert error_between(best, gaussians, view_set) < 0.4 * error_between(
        gaussians[:300], gaussians, view_set
    )


def test_the_high_pass_finds_the_border_and_the_outlier_of_a_lattice():
    lattice = torch.cartesian_prod(torch.arange(9.0), torch.arange(9.0), torch.zeros(1))
    inside = ((lattice[:, :2] > 0) & (lattice[:, :2] < 8)).all(dim=1)
    responses = high_pass(torch.cat([lattice, torch.tensor([[4.0, 4.0, 9.0]])]))
    assert responses[:-1][inside].max() < 1e-6 and responses[:-1][~inside].min() > 0.3
    assert responses.argmax() == 81


def test_spectral_pruning_keeps_both_ends_of_the_spectrum():
    points = random_gaussians(200).means
    rising = high_pass(points).argsort().tolist()
    assert set(best_rows(spectral_scores(points), 60).tolist()) == {*rising[:30], *rising[-30:]}


def test_gaussians_that_matter_alike_are_not_all_pruned():
    ranking = Ranking(torch.full((1000,), 1e-7), recovery=1)
    counts = [ranking.for_quality(quality, 1e-3)[0] for quality in ("low", "medium", "high")]
    assert 500 < counts[0] <= counts[1] <= counts[2] == 1000


def test_placed_cameras_see_nearly_every_gaussian():
    gaussians = landscape(2000)
    cameras = cameras_around(gaussians, 12, 96, seed=0)
    seen = removal_errors(gaussians, ring()._replace(cameras=cameras)) > 0
    assert len(cameras) == 12 and seen[gaussians.opacities > 0.02].float().mean() > 0.99


@pytest.mark.parametrize("power", [-0.1, -1.0, 2.0])
def test_a_search_meets_its_size_from_a_wrong_guess_and_slope(power):
    def make(setting):
        return 500 + round(1000 * setting**power), None

    assert 3900 <= search(make, 1.0, (1e-20, 1e20), (3900, 4000), 0.3 * power).size <= 4000
    assert search(make, 1.0, (0.5, 2.0), (90, 100), power).size == min(make(0.5), make(2.0))[0]
    assert search(make, 1.0, (0.5, 2.0), (9e4, 1e5), power).size == max(make(0.5), make(2.0))[0]
