"""The first view of a page, with a lens that suits a window of any shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.scene.camera import Camera
from mottle.scene.clearance import clearance
from mottle.scene.first_view import FirstView, first_view
from mottle.scene.framing import SAMPLE_SIZE, cut_out, estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64
from mottle.scene.sky import without_sky

_SHARE = 0.995  # of an object's opacity that is to be in view
_SIDE_MARGIN, _TOP_MARGIN = 1.1, 1.2  # the latter leaves room for the controls
_FLATTEST = 2.0  # width over height; a flatter object grows taller as soon as the view is tilted


def page_view(
    gaussians: Gaussians, cameras: Sequence[Camera], stored_from_world: Similarity
) -> dict[str, Any]:
    """As orbit.mjs reads it, in the coordinates that the page stores."""
    gaussians = without_sky(gaussians)
    frame = estimate_frame(gaussians, cameras)
    view = first_view(gaussians, cameras, frame)
    if (ball := cut_out(gaussians)) and (view.position - ball[0]).norm() > ball[1]:
        is_photographed = bool(cameras) and torch.equal(view.position, as_float64(cameras[0].position))
        view = _fitted(view, gaussians, frame.up, keep_lens=is_photographed)
    elif (
        ball is None
    ):  # a wide photo's sides are surroundings, and fitting them would show more sky than was seen
        view = view._replace(aspect=min(view.aspect, 1.0))
    return {
        "position": stored_from_world(view.position).tolist(),
        "target": stored_from_world(view.target).tolist(),
        "up": (stored_from_world.rotation @ frame.up).tolist(),
        "fov": view.fov_degrees,
        "aspect": view.aspect,
        "radius": stored_from_world.scale * frame.radius,
        "clearance": clearance(frame, cameras),
    }


def _fitted(view: FirstView, gaussians: Gaussians, up: Tensor, *, keep_lens: bool) -> FirstView:
    """To an object's own height, and to the width that it takes on a whole orbit, so that it fills a narrow window."""
    sample = gaussians[:: len(gaussians) // SAMPLE_SIZE + 1]
    offsets = as_float64(sample.centres()) + as_float64(gaussians.origin) - view.target
    sizes, weights = as_float64(sample.scales.amax(dim=1)), as_float64(sample.opacities).clamp_min(1e-9)
    distance, forward = (view.target - view.position).norm(), normalize(view.target - view.position, dim=0)
    upward = normalize(up - (up @ forward) * forward, dim=0)

    def slope(across: Tensor, depths: Tensor) -> float:
        slopes = (across + sizes) / depths.clamp_min(distance / 10)
        return float(np.quantile(slopes.numpy(), _SHARE, weights=weights.numpy(), method="inverted_cdf"))

    heights = offsets @ up
    radii, along = (offsets - heights[:, None] * up).norm(dim=1), distance + heights * (up @ forward)
    wide = _SIDE_MARGIN * slope(radii, (along.square() - radii.square()).clamp_min(0).sqrt())
    if keep_lens:
        return view._replace(aspect=min(view.aspect, wide / math.tan(math.radians(view.fov_degrees) / 2)))
    tall = max(_TOP_MARGIN * slope((offsets @ upward).abs(), distance + offsets @ forward), wide / _FLATTEST)
    return view._replace(fov_degrees=2 * math.degrees(math.atan(tall)), aspect=wide / tall)
