"""Seeds of a ball that flies past a still wall of Gaussians, where the truth is known."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, render
from mottle.training.data.layout import RigLayout, is_rig
from mottle.training.features.rig.backgrounds import BackgroundImage
from mottle.training.features.rig.moving_points import RigPhotos
from mottle.training.features.rig.still_points import still_points
from mottle.training.features.rig.velocities import TimedPoints, velocities
from mottle.training.init.points import PointSettings, gaussians_at
from mottle.training.problem import PhotoList, Pixels

FRAMES, RADIUS, WALL = 9, 0.3, 2.0


class Photos(PhotoList):
    photo = PhotoList.__getitem__


def ball_centre(time):
    return torch.tensor([2.4 * (time - 0.5), 0.0, 0.0])


@pytest.fixture(scope="module")
def rig():
    generator = torch.Generator().manual_seed(0)
    wall = torch.cartesian_prod(torch.linspace(-6, 6, 80), torch.tensor([WALL]), torch.linspace(-6, 6, 80))
    ball = RADIUS * torch.nn.functional.normalize(torch.randn(800, 3, generator=generator))
    greys = 0.1 + 0.8 * torch.rand(len(wall), 1, generator=generator).expand(-1, 3)
    colors = torch.cat(
        [greys, (0.5 + ball / (2 * RADIUS)) * torch.tensor([0, 1, 1]) + torch.tensor([1, 0, 0])]
    )
    cameras, photos = [], Photos()
    for time in np.linspace(0, 1, FRAMES).tolist():
        points = torch.cat([wall, ball + ball_centre(time)])
        scene = gaussians_at(points, colors, PointSettings(opacity=0.99, size=0.7), 0, 10.0)
        scene.log_scales[: len(wall)] -= (
            0.7  # apart, or the nearest would hide the others and seem nearer still
        )
        for turn in range(8):
            position = 2 * math.cos(turn * math.tau / 8), -4.0, 1.5 * math.sin(turn * math.tau / 8)
            camera = Camera.look_at(position, (0, 0, 0), width=96, height=72, fov_degrees=50)
            cameras.append(replace(camera, time=time))
            photos.append(Pixels((255 * render(scene, camera).color.clamp(0, 1)).round().byte()))
    return cameras, photos


def test_views_fall_into_instants_and_stations(rig):
    cameras = rig[0][::-1]
    layout = RigLayout(cameras)
    assert layout.times.tolist() == np.linspace(0, 1, FRAMES).tolist() and len(layout.stations) == 8
    assert layout.leaders.tolist() == FRAMES * list(range(8))
    assert is_rig(cameras) and not is_rig(cameras[::9]) and not is_rig([*cameras[::8], *cameras[1::8]])


def test_moving_initial_lie_on_the_ball_of_their_frame(rig):
    rig_photos = RigPhotos(*rig, RigLayout(rig[0]))
    clouds = list(rig_photos.clouds(400, (1.5, 30.0), None, torch.Generator().manual_seed(0)))
    assert len(clouds) == FRAMES
    for cloud in clouds:
        off = (cloud.points - ball_centre(cloud.time)).norm(dim=1) - RADIUS
        assert len(off) > 200 and off.abs().median() < 0.07 and off.quantile(0.9) < 0.2


def test_still_initial_lie_on_the_wall_whatever_the_exposure(rig):
    cameras, photos = rig
    background_images = [
        BackgroundImage.of(cameras[station], photos, range(station, len(cameras), 8)) for station in range(8)
    ]
    background_images[::2] = [
        background_image._replace(
            pixels=background_image.pixels._replace(color=(0.7 * background_image.pixels.color).byte())
        )
        for background_image in background_images[::2]
    ]
    points, _ = still_points(background_images, (1.5, 30.0), 4000, torch.Generator().manual_seed(0))
    assert len(points) > 3000 and (points[:, 1] - WALL).abs().quantile(0.7) < 0.3


@pytest.mark.parametrize("spacings", [0.4, 3.0])
def test_a_shifted_cloud_gets_its_velocity(spacings):
    points = torch.cartesian_prod(*3 * [torch.arange(6.0)])
    colors, shift = (
        torch.rand(len(points), 3, generator=torch.Generator().manual_seed(0)),
        torch.eye(3)[0] * spacings,
    )
    others = [TimedPoints(0.4, points - shift, colors), TimedPoints(0.6, points + shift, colors)]
    found = velocities(TimedPoints(0.5, points, colors), others)
    assert (found - 10 * shift).norm(dim=1).median() < 0.01 * 10 * spacings
