"""A small scene with a capture and a run of it, and ways to wait for a viewer and to judge its pictures."""

import io
import json
import math
import time
from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import torch

from mottle import Camera
from mottle.datasets.photos import write_image
from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import write_ply
from mottle.scene.motion import Clip
from mottle.training.run.folder import Run
from mottle.viewer.pictures import Style, draw, psnr
from tests.scenes import moving_gaussians, random_gaussians

TIMEOUT = 120  # seconds; only a failing test waits this long
PHOTO_BLUE = (0.0, 0.0, 1.0)  # behind the scene in the photos, which tells a photo from a render


def subject(count=300, *, degree=1, seed=0):
    gaussians = random_gaussians(count, degree=degree, seed=seed, scale=0.07)
    return replace(gaussians, opacity_logits=gaussians.opacity_logits.abs())


def mover(count=300, *, degree=1, lifetime=0.08, **options):
    """11 frames in a second. Every fifth Gaussian is still."""
    gaussians = moving_gaussians(count, degree=degree, scale=0.09, lifetime=lifetime, **options)
    return replace(gaussians, opacity_logits=gaussians.opacity_logits.abs(), clip=Clip(11, 1.0))


def ring(count=6, *, arc=2 * math.pi, center=(0.0, 0.0, 0.0)):
    """Cameras 4 from the vertical axis and 1.5 up, facing the centre. Z is up."""
    center = torch.tensor(center, dtype=torch.float64)
    offsets = [(4 * math.cos(arc * n / count), 4 * math.sin(arc * n / count), 1.5) for n in range(count)]
    return [Camera.look_at(center + center.new_tensor(each), center, width=64, height=48) for each in offsets]


def write_capture(folder, gaussians, *, background=PHOTO_BLUE):
    """Returns its views, whose photos are images/0.png and so on."""
    named = {f"images/{number}.png": camera for number, camera in enumerate(ring())}
    return write_photos(folder, gaussians, named, background)


def write_moving_capture(folder, gaussians):
    """Three cameras at three times. Returns the views: 0/0.png, 0/10.png, 0/5.png, 1/0.png and so on."""
    named = {
        f"{number}/{frame}.png": replace(camera, time=frame / 10)
        for number, camera in enumerate(ring()[:3])
        for frame in (0, 5, 10)
    }
    return write_photos(folder, gaussians, named, PHOTO_BLUE)


def write_photos(folder, gaussians, named, background):
    frames = []
    for name, camera in named.items():
        write_image(folder / name, draw(gaussians, camera, Style(background=background)))
        matrix = camera.camera_from_world.inverse() * torch.tensor([1, -1, -1, 1])
        timed = {} if camera.time is None else {"time": camera.time, "camera": name[0]}
        frames.append({"file_path": name, "transform_matrix": matrix.tolist(), **timed})
    lens = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy, "w": 64, "h": 48}
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
    return read_capture(folder).views


def write_run(folder, gaussians, capture, views):
    """A run on white that held out every third view."""
    write_ply(folder / "scene.ply", gaussians)
    cameras = {view.name: view.camera for view in views}
    Run(capture, {"background": "white"}, cameras, [view.name for view in views[::3]]).write(folder)
    return folder


def until(condition, *, meanwhile=None):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        if meanwhile:
            meanwhile()
        time.sleep(0.02)
    return value


def decoded(data):
    return np.ascontiguousarray(iio.imread(io.BytesIO(data))[..., :3])


def alike(picture, expected, decibels):
    return picture.shape == expected.shape and psnr(picture, expected) > decibels
