import math
from dataclasses import replace

import pytest
import torch

from mottle import Camera, Gaussians, InputError
from mottle.meshing import field
from mottle.meshing.field import opacity_at
from mottle.rasterizer.conventions import MAX_ALPHA, MIN_ALPHA
from mottle.scene.rotations import matrix_from_quaternion
from tests.meshing.subjects import ball, cameras_all_round
from tests.scenes import moving_gaussians, random_gaussians

FRONT, BACK = (Camera.look_at((x, 0, 0), (0, 0, 0), width=40, height=40, fov_degrees=120) for x in (5, -5))


def one_gaussian(log_scales=(0.0, 0.0, 0.0)):
    opacity = torch.tensor([0.8]).logit()
    return Gaussians(
        torch.zeros(1, 3), torch.tensor([log_scales]), torch.eye(4)[:1], opacity, torch.zeros(1, 1, 3)
    )


def random_points(count):
    return 2 * torch.rand(count, 3, generator=torch.Generator().manual_seed(1), dtype=torch.float64) - 1


def test_a_gaussian_rises_to_its_peak_and_holds_it():
    points = torch.tensor([[4.0, 0, 0], [1, 0, 0], [0, 0, 0], [-2, 0, 0], [9, 0, 0]])
    rising = 0.8 * math.exp(-0.5)
    assert opacity_at(one_gaussian(), points, FRONT).tolist() == pytest.approx([0, rising, 0.8, 0.8, 1])
    clearest = [0, rising, 0.8, 0.8 * math.exp(-2)]
    assert opacity_at(one_gaussian(), points, [FRONT, BACK]).tolist() == pytest.approx([*clearest, 0.8])
    assert opacity_at(one_gaussian(), points).tolist() == pytest.approx([*clearest, 0])


def test_a_flat_gaussian_is_a_step():
    points = torch.tensor([[1e-4, 0, 0], [-1e-4, 1, 0]])
    found = opacity_at(one_gaussian((-20.0, 0.0, 0.0)), points, FRONT)
    assert found.tolist() == pytest.approx([0, 0.8 * math.exp(-0.5)], abs=1e-4)


def test_it_matches_a_search_along_every_ray(monkeypatch):
    monkeypatch.setattr(field, "_PAIRS_AT_ONCE", 97)
    scene, points = random_gaussians(30, scale=0.25).to(torch.float64), random_points(25)
    camera = Camera.look_at((1.3, 0.2, 0.1), (0, 0, 0), width=40, height=40, fov_degrees=170)
    samples = torch.lerp(camera.position, points[:, None], torch.linspace(0, 1, 500).double()[:, None])
    offsets = torch.einsum(
        "psni,nij->psnj", samples[:, :, None] - scene.means, matrix_from_quaternion(scene.rotations)
    )
    alphas = scene.opacities * (-0.5 * (offsets / scene.scales).square().sum(dim=-1).amin(dim=1)).exp()
    wanted = 1 - (1 - alphas.clamp_max(MAX_ALPHA) * (alphas >= MIN_ALPHA)).prod(dim=1)
    assert wanted.std() > 0.2
    torch.testing.assert_close(opacity_at(scene, points, camera), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("cameras", [None, [FRONT, BACK]], ids=["axes", "cameras"])
def test_the_gradient_matches_finite_differences(cameras):
    scene = random_gaussians(8, degree=0, scale=0.4).to(torch.float64)
    leaves = [
        each.clone().requires_grad_() for each in (random_points(10), *list(scene.columns().values())[:4])
    ]

    def query(points, *columns):
        return opacity_at(Gaussians(*columns, scene.sh), points, cameras)

    assert query(*leaves).max() > 0.1
    assert torch.autograd.gradcheck(query, leaves, fast_mode=True)


@pytest.mark.parametrize("cameras", [None, cameras_all_round()], ids=["axes", "cameras"])
def test_a_hollow_ball_is_solid_inside(cameras):
    points = 1.2 * random_points(400)
    found, radii = opacity_at(ball(), points, cameras), points.norm(dim=1)
    assert found[radii < 0.9].min() > 0.95 and found[(radii > 1.1) & (radii < 1.3)].max() < 0.05


def test_origins_times_and_devices(engine):
    scene, points, origin = moving_gaussians(40, scale=0.3), random_points(50), (4e6, 5e5, 0.0)
    moved = replace(scene, origin=origin).to(engine.device)
    found = opacity_at(moved, points + points.new_tensor(origin), time=0.6)
    torch.testing.assert_close(found.cpu(), opacity_at(scene.at(0.6), points))
    assert opacity_at(scene[:0], points).max() == 0 and opacity_at(scene, points[:0], FRONT).shape == (0,)


def test_bad_points_are_refused():
    with pytest.raises(InputError, match=r"shape \[P, 3\]"):
        opacity_at(one_gaussian(), torch.zeros(3))
