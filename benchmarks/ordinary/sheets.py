"""The picture sheets of captures.py."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import mottle
from benchmarks.ordinary.scores import Target
from mottle import Camera, Gaussians

_RAISED, _BACK = 0.3, 0.5  # of the depth in the middle of the view


def viewpoints(targets: Sequence[Target], reference: Gaussians) -> list[Target]:
    """The last and the first held-out view; both raised, and the first moved back, each with its photo dimmed."""
    last, first = targets[-1], targets[0]
    moves = (last, _RAISED, 0.0), (first, _RAISED, 0.0), (first, 0.0, _BACK)
    return [last, first, *(_moved(target, reference, up, back) for target, up, back in moves)]


def _moved(target: Target, reference: Gaussians, up: float, back: float) -> Target:
    camera, (height, width, _) = target.camera, target.photo.shape
    depths = mottle.render(reference, camera).depth[
        height // 2 : 3 * height // 4, width // 4 : 3 * width // 4
    ]
    depth, (_, down, ahead) = float(depths.median()), camera.camera_from_world[:3, :3]
    position, aim = camera.position - depth * (up * down + back * ahead), camera.position + depth * ahead
    pose = Camera.look_at(position, aim, up=-down, width=width, height=height).camera_from_world
    return Target(replace(camera, camera_from_world=pose), target.photo / 4)


@torch.no_grad()
def column(scene: Gaussians | None, targets: Sequence[Target], width: int = 400) -> np.ndarray:
    """The scene from each viewpoint, one below the other; or without a scene, the photos."""
    images = [each.photo if scene is None else mottle.render(scene, each.camera).color for each in targets]
    return np.concatenate([_shrunk(image, width) for image in images])


def _shrunk(image: Tensor, width: int) -> np.ndarray:
    picture = Image.fromarray((255 * image.clamp(0, 1)).round().byte().cpu().numpy())
    return np.asarray(
        picture.resize((width, width * picture.height // picture.width), Image.Resampling.LANCZOS)
    )
