"""A pillar on a floor inside a fence, with +Z up, and a run whose photos are renders of it."""

import json
import math

import torch

from mottle import Gaussians, concatenate, render, write_picture
from mottle.scene.harmonics import sh_from_colors
from tests.editing.runs import ring, write_run

FLOOR, TOP, RADIUS = -0.8, 0.8, 0.35  # of the pillar
CAMERAS = ring(12, size=(64, 48))


def blobs(means, size, color=None, opacity_logit=3.0):
    count = len(means)
    colors = 0.5 + 0.35 * (4 * means).sin() if color is None else torch.tensor(color).expand(count, 3)
    return Gaussians(
        means,
        torch.full((count, 3), math.log(size)),
        torch.eye(4)[0].repeat(count, 1),
        torch.full((count,), opacity_logit),
        sh_from_colors(colors, 0),
    )


def _spiral(count):
    shares, turns = (torch.arange(count) + 0.5) / count, math.pi * (3 - math.sqrt(5)) * torch.arange(count)
    return shares, torch.stack([turns.cos(), turns.sin()], dim=1)


def disc(count, radius, height, size):
    shares, outward = _spiral(count)
    return blobs(
        torch.cat([radius * shares.sqrt()[:, None] * outward, torch.full((count, 1), height)], dim=1), size
    )


def tube(count, radius, low, high, size):
    shares, outward = _spiral(count)
    return blobs(torch.cat([radius * outward, low + (high - low) * shares[:, None]], dim=1), size)


def sky(count=400, radius=120.0):
    shares, outward = _spiral(count)
    z = 1 - 2 * shares[:, None]
    means = radius * torch.cat([(1 - z * z).sqrt() * outward, z], dim=1)
    return blobs(means, radius * math.sqrt(4 * math.pi / count), (0.5, 0.7, 0.9))


def clump(count, center, spread=0.08, color=(1.0, 0.1, 0.9)):
    offsets = torch.randn(count, 3, generator=torch.Generator().manual_seed(count))
    return blobs(torch.tensor(center) + spread * offsets, spread / 2, color)


def with_sky(scene):
    whole = concatenate([scene, sky()])
    return whole.with_columns({"sky": (torch.arange(len(whole)) >= len(scene)).float()})


PILLAR = concatenate([tube(1200, RADIUS, FLOOR, TOP, 0.035), disc(130, RADIUS, TOP, 0.035)])
YARD = concatenate([PILLAR, disc(4000, 6.0, FLOOR, 0.1), tube(1500, 6.0, FLOOR, 1.0, 0.14)])


def write_yard(folder, trained=YARD, seen=YARD):
    """The run `folder`/run holds `trained`, and its photos show `seen` with a little noise."""
    capture, frames, noise = folder / "capture", [], torch.Generator().manual_seed(0)
    for index, camera in enumerate(CAMERAS):
        picture = render(seen, camera, time=0.0).color
        write_picture(picture + 0.02 * torch.randn(picture.shape, generator=noise), capture / f"{index}.png")
        pose = camera.camera_from_world.inverse() @ torch.diag(torch.tensor([1.0, -1, -1, 1])).double()
        frames.append({"file_path": f"{index}.png", "transform_matrix": pose.tolist()})
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
    fields = lens | {"w": camera.width, "h": camera.height, "frames": frames}
    (capture / "transforms.json").write_text(json.dumps(fields))
    return write_run(folder / "run", trained, CAMERAS, capture)
