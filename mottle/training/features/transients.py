"""Ignores passers-by and other things that only some photos show, by their residuals, after RobustNeRF.

A thin error is detail still to be learned, and a broad blob of error is something in the way. But a part of the scene
that few photos show begins as such a blob too, and would never be learned. So a blob counts only where it covers points
of the capture, which other photos agree on. It then keeps a small weight, and those photos outvote it.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.config.setup import Setup
from mottle.training.feature import Feature
from mottle.training.init.points import FEWEST_POINTS
from mottle.training.init.stereo import pixels_of
from mottle.training.pipeline.context import StepContext

_NAME = "transients"
_CELLS = 160  # along a photo's longest side; pictures are compared at this size, where detail does not count
# An outlier has more than the first, plus so many times the photo's usual error.
_LEAST_ERROR, _USUAL_ERRORS = 0.03, 3.0
_BLOB, _MARGIN = 5, 5  # cells across a window that is over half outliers, and by which that is widened
_AROUND, _FAIR_SHARE = 9, 0.5  # cells across a window that has so much of the mean density of points
_MOST_POINTS = 50_000
_WEIGHT = 0.03
# At first all of the scene is in error, so it begins after so many steps a photo, within these shares of the run.
_FIRST_VISITS, _STARTS, _RAMP = 3, (0.03, 0.5), 0.07


def blobs(color: Tensor, photo: Tensor) -> Tensor:
    """[h, w] 1 in the cells where two [h, w, 3] pictures broadly differ, and elsewhere 0."""
    errors = (color - photo).abs().mean(dim=-1)
    usual = (errors + 1e-3).log().mean().exp()
    outliers = (errors > _LEAST_ERROR + _USUAL_ERRORS * usual).float()[None]
    broad = avg_pool2d(outliers, _BLOB, 1, _BLOB // 2, count_include_pad=False) > 0.5
    return max_pool2d(broad.float(), _MARGIN, 1, _MARGIN // 2)[0]


def well_known(camera: Camera, points: Tensor) -> Tensor:
    """[h, w] 1 in the cells around which the view has its fair share of the capture's `points`, and elsewhere 0."""
    size = _cell_size(camera.width, camera.height)
    pixels, inside = pixels_of(camera, points)
    height, width = -(-camera.height // size), -(-camera.width // size)
    x, y = (pixels.where(inside[:, None], 0).long() // size).unbind(dim=1)
    counts = (
        points.new_zeros(height * width).index_add_(0, y * width + x, inside.float()).view(1, height, width)
    )
    around = avg_pool2d(counts, _AROUND, 1, _AROUND // 2, count_include_pad=False)[0]
    return (around > _FAIR_SHARE * counts.mean()).float()


def transients_feature(setup: Setup) -> Feature:
    if len(setup.capture.points) < FEWEST_POINTS or setup.photos.transparent:
        raise InputError(
            f"--ignore-transients needs opaque photos and the capture's points, and {setup.capture.path} lacks one of "
            "them; --views sets the points aside. Mask what passes by, or solve the poses with `mottle poses`."
        )
    sample = setup.capture.points[:: len(setup.capture.points) // _MOST_POINTS + 1] - np.array(setup.origin)
    points = torch.from_numpy(sample).float().to(setup.device)
    known = [well_known(camera, points).bool() for camera in setup.cameras]
    start = np.clip(_FIRST_VISITS * len(known) / max(setup.limits.steps, 1), *_STARTS)
    return Feature(
        _NAME,
        schedules={_NAME: lambda done: _WEIGHT ** np.clip((done - start) / _RAMP, 0, 1)},
        view_data=known.__getitem__,
        after=_weigh,
    )


def _cell_size(width: int, height: int) -> int:
    return math.ceil(max(width, height) / _CELLS)


@torch.no_grad()
def _weigh(step: StepContext) -> None:
    height, width = step.alpha.shape
    size = _cell_size(width, height)
    color, photo = (
        avg_pool2d(each.permute(2, 0, 1)[None], size, ceil_mode=True)[0].permute(1, 2, 0)
        for each in (step.color, step.pixels.color / 255)
    )
    weights = step.value(_NAME) ** (blobs((color * step.exposure).clamp_max(1), photo) * step.data[_NAME])
    step.weight = interpolate(weights[None, None], scale_factor=size)[0, 0, :height, :width]
