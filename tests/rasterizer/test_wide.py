"""Equirectangular and fisheye pictures."""

import math
from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Camera, Gaussians
from mottle.rasterizer.wide import levelled, render_wide
from mottle.scene.harmonics import sh_from_colors
from tests.scenes import moving_gaussians, random_gaussians

INSIDE = Camera(torch.eye(4, dtype=torch.float64), 1, 1, 0, 0, 128, 64)


def turned(camera, degrees):
    return replace(camera, camera_from_world=mottle.Similarity.from_euler(degrees).matrix)


def dot_at(position):
    sizes, color = torch.full((1, 3), math.log(0.15)), sh_from_colors(torch.ones(1, 3))
    return Gaussians(torch.tensor([position]), sizes, torch.eye(1, 4), torch.tensor([3.0]), color)


def middle_of(alpha):
    down, across = (torch.arange(size) + 0.5 for size in alpha.shape)
    return [float(alpha.sum(0) @ across / alpha.sum()), float(alpha.sum(1) @ down / alpha.sum())]


def test_a_direction_lands_where_the_projection_puts_it():
    scene = dot_at(
        [2.0, -2 * math.sqrt(2) * math.tan(0.3), -2.0]
    )  # 135 degrees to the right, on an edge of the cube
    picture = render_wide(scene, INSIDE, "equirectangular")
    assert middle_of(picture.alpha) == pytest.approx([112, 32 - 0.3 * 64 / math.pi], abs=0.1)
    assert float(picture.depth[picture.alpha > 0.1].mean()) == pytest.approx(
        float(scene.means.norm()), rel=1e-4
    )

    fisheye = render_wide(dot_at([0.0, 3, 0]), INSIDE, "fisheye", fov_degrees=240)
    assert middle_of(fisheye.alpha) == pytest.approx([64, 32 + 24], abs=0.1)
    assert not render_wide(random_gaussians(200), INSIDE, "fisheye").alpha[:, :32].any()


def test_the_cubes_edges_do_not_show(engine):
    """A turn of the camera moves the edges across the scene, and must only roll the picture."""
    scene = random_gaussians(150, scale=0.15).to(engine.device)
    first, second = (
        render_wide(scene, camera, "equirectangular", backend=engine.backend).color
        for camera in (INSIDE, turned(INSIDE, (0, 45, 0)))
    )
    errors = (first.roll(16, dims=1) - second).abs()
    assert first.std() > 0.1 and errors.mean() < 0.002 and errors.max() < 0.04


@pytest.mark.parametrize("antialiased", [False, True])
def test_straight_ahead_it_is_a_pinholes_picture(antialiased):
    scene = replace(moving_gaussians(150, lifetime=1), antialiased=antialiased, filter_variance=0.3)
    camera = replace(Camera.look_at((30, 5, 9), (0, 0, 0), width=400, height=400), time=0.4)
    focal = 400 / (math.pi / 3)
    pinhole = mottle.render(scene, replace(camera, fx=focal, fy=focal)).color[185:215, 185:215]
    fisheye = render_wide(scene, camera, "fisheye", fov_degrees=60).color[185:215, 185:215]
    assert pinhole.std() > 0.1 and (pinhole - fisheye).abs().mean() < 0.015


@pytest.mark.parametrize("target", [(0, 0, 0), (3, 1, -9)])
def test_a_levelled_camera_keeps_its_place(target):
    camera, up = Camera.look_at((3, 1, 2), target, up=(0, 1, 1), width=8, height=4), torch.eye(3).double()[2]
    level = levelled(camera, up)
    torch.testing.assert_close(level.position, camera.position)
    torch.testing.assert_close(level.camera_from_world[1, :3], -up)
