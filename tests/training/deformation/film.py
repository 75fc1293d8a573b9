"""One camera's film of a known motion: a ball that sways above a floor. Only the floor has seed points."""

import math
from dataclasses import replace

import numpy as np
import torch

from mottle import Basis, Camera, render
from mottle.datasets.demo.lighting import spiral
from mottle.datasets.demo.writing import frame_entry, write_cameras
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_point_cloud
from mottle.training.init.points import PointSettings, gaussians_at

FRAMES, SWAY, HEIGHT = 48, 0.45, 0.6


def ball_centre(time):
    return torch.tensor([SWAY * math.sin(2 * math.pi * time), 0, HEIGHT])


def write_film(folder):
    """The camera jumps about, so that depth is not in doubt. Every sixth frame has a held-out twin."""
    floor = torch.cartesian_prod(*2 * [torch.linspace(-2, 2, 40)], torch.zeros(1))
    ball = 0.3 * torch.from_numpy(spiral(200, -1, 1)).float()
    mixing = torch.tensor([[3.0, -2, 4], [2, 4, -3], [1, 2, 3]])
    colors = torch.cat([0.3 + 0.2 * (floor @ mixing).sin(), 0.7 + 0.3 * (2 * ball @ mixing).sin()])
    scene = gaussians_at(
        torch.cat([floor, ball + ball_centre(0)]), colors, PointSettings(opacity=0.95, size=0.7), 0, 5
    )
    basis = Basis("fourier", 3)
    scene = replace(scene, motion=basis.still(scene.means), basis=basis)
    scene.moves.travel[len(floor) :, 2, 0] = SWAY

    def shoot(name, turns, time):
        position = 3 * math.cos(math.tau * turns), 3 * math.sin(math.tau * turns), 2.6
        camera = Camera.look_at(position, (0, 0, 0.3), width=56, height=42, fov_degrees=38)
        write_image(
            folder / name, (255 * render(scene, camera, time=time).color.clamp(0, 1)).round().byte().numpy()
        )
        return camera, frame_entry(name, camera) | {"time": time}

    times = np.linspace(0, 1, FRAMES).tolist()
    train = [shoot(f"train/{index:02}.png", 0.382 * index, time) for index, time in enumerate(times)]
    test = [shoot(f"test/{index}.png", 0.13 * index, time) for index, time in enumerate(times[3::6])]
    write_point_cloud(folder / "points.ply", floor.numpy(), (255 * colors[: len(floor)]).byte().numpy())
    write_cameras(folder, train[0][0], {}, *([entry for _, entry in part] for part in (train, test)))
    return folder
