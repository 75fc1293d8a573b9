"""A patterned tower on a patterned square, under a blue sky, photographed from the ground."""

import math
from functools import cache

import numpy as np
import torch

from mottle import Camera, Trainer, TrainSettings, read_capture, render
from mottle.datasets.demo.writing import frame_entry, write_cameras
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_point_cloud
from mottle.rasterizer.stages import pack_view
from mottle.training.init.points import PointSettings, gaussians_at
from mottle.training.pipeline.context import StepCamera

WIDTH, HEIGHT, VIEWS = 96, 64, 12
FIXED = {  # settings under which a scene stays as it starts
    "learning_rates": dict.fromkeys(["means", "scales", "rotations", "opacities", "base_color"], 0),
    "max_gaussians": 30 * 30 + 24 * 12,
    "sh_degree": 0,
    "dropout": "off",
}


@cache
def truth():
    floor = torch.cartesian_prod(*2 * [torch.linspace(-5, 5, 30)], torch.zeros(1))
    turns, heights = torch.cartesian_prod(torch.arange(24) * math.tau / 24, torch.linspace(0, 1.6, 12)).T
    points = torch.cat([floor, torch.stack([0.6 * turns.cos(), 0.6 * turns.sin(), heights], dim=1)])
    mixing = torch.tensor([[5.0, -3, 4], [3, 5, -4], [4, 5, 6]])
    colors = torch.tensor([0.45, 0.35, 0.2]) + 0.15 * (points @ mixing).sin()
    scene = gaussians_at(points, colors, PointSettings(opacity=0.99, size=0.7), 0, 5)
    scene.log_scales[: len(floor), 2] -= 3
    return scene


def camera_at(turns, height=0.7):
    position = 4 * math.cos(math.tau * turns), 4 * math.sin(math.tau * turns), height
    return Camera.look_at(position, (0, 0, 0.9), width=WIDTH, height=HEIGHT, fov_degrees=50)


def blue_sky(rays):
    return torch.tensor([0.6, 0.75, 0.95]) - rays[..., 2:] * torch.tensor([0.6, 0.4, 0.1])


def white_wall(rays):
    return torch.full_like(rays, 0.72)


def photograph(camera, behind=blue_sky):
    rays = StepCamera(pack_view(camera), WIDTH, HEIGHT).rays()
    return render(truth(), camera, background=behind(rays)).color.clamp(0, 1)


def write_outdoors(folder, behind=blue_sky, spoil=lambda index, photo: photo):
    entries = {"train": [], "test": []}
    for part, turns in (("train", np.arange(VIEWS) / VIEWS), ("test", [0.04, 0.54])):
        for index, camera in enumerate(map(camera_at, turns)):
            photo, name = photograph(camera, behind), f"images/{part}{index:02}.png"
            photo = spoil(index, photo) if part == "train" else photo
            write_image(folder / name, (255 * photo.clamp(0, 1)).round().byte().numpy())
            entries[part].append(frame_entry(name, camera))
    scene = truth()
    write_point_cloud(folder / "points.ply", scene.means.numpy(), np.full((len(scene), 3), 100, np.uint8))
    write_cameras(folder, camera, {}, *entries.values())
    return read_capture(folder)


def trainer_for(capture, start=None, **settings):
    usual = {"steps": 200, "max_gaussians": 4_000, "sh_degree": 1, "refine_poses": "off", "device": "cpu"}
    return Trainer(capture, TrainSettings(**usual | settings), start=start)


def trained(capture, start=None, **settings):
    trainer = trainer_for(capture, start, **settings)
    list(trainer.run())
    return trainer
