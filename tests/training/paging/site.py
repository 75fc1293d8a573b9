"""A small aerial survey, in which each photo shows a few hundredths of the ground."""

from itertools import product

import torch

from mottle import Camera, render
from mottle.datasets.demo.writing import frame_entry, write_cameras
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_point_cloud
from mottle.training.init.points import PointSettings, gaussians_at

SIDE = 9  # views


def write_site(folder):
    generator, across = torch.Generator().manual_seed(0), torch.linspace(-1.5, SIDE + 0.5, 70)
    points = torch.cartesian_prod(across, across, torch.zeros(1))
    points += 0.04 * torch.randn(points.shape, generator=generator)
    colors = 0.5 + 0.3 * (points @ torch.tensor([[5.0, -3, 7], [3, 6, -4], [1, 2, 3]])).sin()
    ground = gaussians_at(points, colors, PointSettings(opacity=0.95, size=0.7), 0, 5)
    entries = {"train": [], "test": []}
    for index, (x, y) in enumerate(product(range(SIDE), repeat=2)):
        camera = Camera.look_at((x, y, 5), (x, y, 0), up=(0, 1, 0), width=40, height=40, fov_degrees=28)
        photo = (255 * render(ground, camera).color.clamp(0, 1)).round().byte().numpy()
        write_image(folder / (name := f"images/{index:02}.png"), photo)
        inner = min(x, y) > 0 and max(x, y) < SIDE - 1
        entries["test" if inner and (3 * x + y) % 8 == 0 else "train"].append(frame_entry(name, camera))
    known = torch.randperm(len(points), generator=generator)[:2500]
    write_point_cloud(folder / "points.ply", points[known].numpy(), (255 * colors[known]).byte().numpy())
    write_cameras(folder, camera, {}, *entries.values())
    return folder
