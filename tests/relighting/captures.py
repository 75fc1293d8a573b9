"""Small captures of a ball on a sheet, under known lights."""

import json
import math
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import mottle
from mottle.relighting.sphere import even_directions
from tests.relighting.surfaces import ball_on_sheet

SUN = mottle.Sun((0.7, 0.2, 0.7), 2.5)
SIZE, FIELD_OF_VIEW = 40, 45


def write_capture(folder, picture_at, count=20, lamps=None):
    """`picture_at(index, camera)` gives a rendering. Every fifth view is held out."""
    parts = {"train": [], "test": []}
    folder.mkdir(parents=True)
    for index, place in enumerate(3.2 * even_directions(count, 0.3)):
        camera = mottle.Camera.look_at(place, (0, 0, 0.1), width=SIZE, height=SIZE, fov_degrees=FIELD_OF_VIEW)
        drawn = picture_at(index, camera)
        alpha = drawn.alpha[..., None]
        layers = torch.cat([drawn.color / alpha.clamp_min(1e-6), alpha], dim=2).clamp(0, 1)
        Image.fromarray((255 * layers).round().byte().numpy()).save(folder / f"{index:02}.png")
        matrix = np.linalg.inv(camera.camera_from_world.numpy()) * [1, -1, -1, 1]
        frame = {"file_path": f"{index:02}", "transform_matrix": matrix.tolist()}
        parts["test" if index % 5 == 2 else "train"].append(
            frame | ({"pl_pos": lamps[index]} if lamps else {})
        )
    for part, frames in parts.items():
        document = {"camera_angle_x": math.radians(FIELD_OF_VIEW), "frames": frames}
        (folder / f"transforms_{part}.json").write_text(json.dumps(document))
    return mottle.read_capture(folder)


def write_run(folder, capture, scene):
    settings = mottle.TrainSettings(steps=0, device="cpu", light="fixed", sh_degree=scene.sh_degree)
    mottle.Trainer(capture, settings, start=scene).save(folder)
    return folder


def write_sunlit_run(folder):
    """Its scene has the true shapes and the baked light, and no materials."""
    baked = mottle.Relighter(ball_on_sheet()).bake([SUN, mottle.Environment(0.2)], sh_degree=0)
    capture = write_capture(folder / "capture", lambda _, camera: mottle.render(baked, camera))
    return write_run(folder / "run", capture, replace(baked, up=(0, 0, 1)))


def write_lamp_capture(folder, count=30):
    relighter = mottle.Relighter(ball_on_sheet(roughness=0.5, specular=1.0), bounces=False)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    lamps = (4 * even_directions(count, 0.35))[order].tolist()
    return write_capture(
        folder, lambda index, camera: relighter.draw(mottle.Lamp(lamps[index], 50), camera), count, lamps
    )
