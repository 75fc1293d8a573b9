"""Tells a scene that is only a part of what its photos show, such as a crop."""

import math

import torch

from mottle.datasets.capture import Capture
from mottle.datasets.photos import load_layers
from mottle.formats.scene_file import SceneFile
from mottle.rasterizer.rendering import render

_VIEWS, _PHOTO_SIZE = 12, 160
_SOLID, _CLEAR = 0.9, 0.5  # alphas
_LEAST_MISSING = 0.02  # of the pixels
_LEAST_ERROR_RATIO = 1.5  # of the error over all to that where it is solid; 1.3 when training has just begun
_MOST_ERROR = 0.04  # mean squared, where the scene is solid; about 14 dB


def is_part_of(scene: SceneFile, capture: Capture, background: tuple[float, float, float]) -> bool:
    """Whether it matches the photos where it is solid, and is far worse over all for what it leaves clear.

    Fitted to those photos, such a scene would smear itself over all that was cut away.
    """
    if scene.gaussians.motion is not None and capture.clip is None:
        return False
    views = capture.views[:: math.ceil(len(capture.views) / _VIEWS)]
    errors, alphas, solid_errors = [], [], []
    for camera, photo in load_layers(views, max_size=_PHOTO_SIZE, background=background):
        [camera] = scene.cameras_in_file_frame([camera])
        drawn = render(scene.gaussians, camera, background=background)
        kept = (
            torch.ones(photo.color.shape[:2], dtype=torch.bool)
            if photo.keep is None
            else torch.from_numpy(photo.keep) > 0
        )
        error = (
            (drawn.color.clamp(0, 1).cpu() - torch.from_numpy(photo.color) / 255).square().mean(dim=2)[kept]
        )
        alpha = drawn.alpha.cpu()[kept]
        errors.append(error)
        alphas.append(alpha)
        solid_errors.append(error[alpha > _SOLID].mean())
    error, clear = torch.cat(errors), torch.cat(alphas) < _CLEAR
    # The median, since what was cut away may hide the rest in some photos.
    solid_error = torch.stack(solid_errors).nanmedian()
    missing = (clear & (error > 0.01)).float().mean() > _LEAST_MISSING
    return bool(missing and solid_error < min(_MOST_ERROR, float(error.mean()) / _LEAST_ERROR_RATIO))
