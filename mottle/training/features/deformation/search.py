"""Finds what moves, and follows it.

Structure from motion leaves no points on it, and a fit to all frames at once would erase it as an outlier. So it
is initialised where the middle frame shows something that the scene lacks, and the other frames join in one by one.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from mottle.rasterizer.rendering import render
from mottle.scene.gaussians import Gaussians
from mottle.training.features.deformation.keyframes import MIDDLE
from mottle.training.features.rig.backgrounds import MaskedPhoto, closed
from mottle.training.init import stereo

_WRONG = 0.12  # in any channel, over a few pixels; the scene is still blurred when this is asked
_NEAR_SHARE = 0.1  # the quantile of the depths behind a patch that it must be nearer than
_DEPTHS = (0.8, 1.0)  # of that depth
_FIRST_WINDOW = 0.03  # of the views
_OPEN_AT = 0.8  # of the steps; the rest let the first and last frames catch up
_NEWEST_VIEWS = 8  # get half of the steps


def widening_views(times: np.ndarray, steps: int, seed: int) -> np.ndarray:
    """[steps] views from a window of `times` that opens about the middle of the clip."""
    order, random = np.argsort(abs(times - MIDDLE), kind="stable"), np.random.default_rng([seed, 2])
    opened = np.interp(np.linspace(0, 1, steps), [0, _OPEN_AT], [_FIRST_WINDOW, 1]) * len(order)
    earliest = np.maximum(opened - _NEWEST_VIEWS, 0) * (random.random(steps) < 0.5)
    return order[random.uniform(earliest, opened).astype(int)]


def missing_points(
    scene: Gaussians,
    shot: MaskedPhoto,
    background: tuple[float, float, float],
    usual_depth: float,
    most: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Positions and colours [P, 3].

    One view cannot tell how far off they are. Each patch goes just before what it hides, and no farther than
    `usual_depth`, where people tend to keep their subject.
    """
    from scipy import ndimage

    camera = shot.camera
    drawn = render(scene, camera.relative_to([-x for x in scene.origin]), background=background)
    errors = (shot.color - drawn.color.clamp(0, 1).permute(2, 0, 1)).abs().amax(dim=0, keepdim=True)
    wrong = closed(avg_pool2d(errors, 5, 1, 2)[0] > _WRONG) & (shot.evidence == 1)
    behind = drawn.depth.where(drawn.alpha > 0.5, math.inf).clamp_max(usual_depth).cpu().numpy()
    patches, count = ndimage.label(wrong.cpu().numpy())
    pixels = stereo.sample_pixels(wrong, most, generator)
    if len(pixels) == 0:
        return (shot.color.new_empty(0, 3),) * 2
    near = partial(np.quantile, q=_NEAR_SHARE)
    nearest = ndimage.labeled_comprehension(behind, patches, np.arange(count + 1), near, np.float32, 0)
    depths = torch.from_numpy(nearest[patches]).to(pixels.device).flatten()[pixels]
    depths *= torch.empty_like(depths).uniform_(*_DEPTHS, generator=generator)
    points = stereo.in_world(camera, stereo.rays_through(camera, pixels) * depths[:, None])
    return points, shot.color.flatten(1)[:, pixels].T
