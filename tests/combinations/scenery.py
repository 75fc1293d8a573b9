"""A ball above a floor, photographed standing still, by a rig, or by one moving camera."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from mottle import Basis, Camera, render
from mottle.datasets.demo.lighting import spiral
from mottle.datasets.demo.writing import frame_entry, write_cameras
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_point_cloud
from mottle.training.init.points import PointSettings, gaussians_at

WIDTH, HEIGHT, PATCH = 48, 32, 12
MAGENTA, GREEN = (255, 0, 255), (0, 255, 0)
# The turns around the scene and the time of each training photo, and of each held-out one.
SHOTS = {
    "static": ([(index / 12, None) for index in range(12)], [(0.13, None), (0.55, None)]),
    "rig": ([(camera / 6, frame / 3) for camera in range(6) for frame in range(4)], [(0.1, 0.0), (0.1, 1.0)]),
    "one camera": ([(0.382 * frame, frame / 15) for frame in range(16)], [(0.1, 0.0), (0.1, 1.0)]),
}


@cache
def truth():
    floor = torch.cartesian_prod(*2 * [torch.linspace(-2, 2, 16)], torch.zeros(1))
    ball = 0.4 * torch.from_numpy(spiral(60, -1, 1)).float() + torch.tensor([-0.2, 0, 0.6])
    mixing = torch.tensor([[3.0, -2, 4], [2, 4, -3], [1, 2, 3]])
    colors = torch.cat([0.3 + 0.2 * (floor @ mixing).sin(), 0.8 + 0.2 * (2 * ball @ mixing).sin()])
    scene = gaussians_at(torch.cat([floor, ball]), colors, PointSettings(opacity=0.95, size=0.7), 0, 5)
    basis = Basis("polynomial", 1)
    scene = replace(scene, motion=basis.still(scene.means), basis=basis)
    scene.moves.travel[len(floor) :, 0, 0] = 0.4
    return scene


def camera_at(turns, time):
    position = 3 * math.cos(math.tau * turns), 3 * math.sin(math.tau * turns), 2.6
    camera = Camera.look_at(position, (0, 0, 0.3), width=WIDTH, height=HEIGHT, fov_degrees=38)
    return replace(camera, time=time)


def write_capture(folder, kind, intruder=None):
    """With depth maps. A square of the `intruder`'s colour hides a part of each training photo, and has a mask."""
    random, entries = np.random.default_rng(0), {"train": [], "test": []}
    (folder / "depths").mkdir(parents=True)
    for part, shots in zip(entries, SHOTS[kind], strict=True):
        for index, (turns, time) in enumerate(shots):
            camera, name = camera_at(turns, time), f"{part}{index:02}"
            seen = render(truth().at(time or 0.0), camera)
            photo = (255 * seen.color.clamp(0, 1)).round().byte().numpy()
            if intruder and part == "train":
                top, left = random.integers(4, HEIGHT - PATCH - 4), random.integers(8, WIDTH - PATCH - 8)
                square, mask = np.s_[top : top + PATCH, left : left + PATCH], np.full_like(photo, 255)
                photo[square], mask[square] = intruder, 0
                write_image(folder / "masks" / f"{name}.png", mask)
            write_image(folder / "images" / f"{name}.png", photo)
            np.save(folder / "depths" / f"{name}.npy", seen.depth.numpy())
            entries[part].append(frame_entry(f"images/{name}.png", camera))
            entries[part][-1] |= {} if time is None else {"time": time}
    points = truth().at(0.0).means.numpy()
    write_point_cloud(folder / "points.ply", points, np.full(points.shape, 100, np.uint8))
    write_cameras(folder, camera, {}, *entries.values())
    return folder
