"""Codes every Gaussian of a scene, without photos, pruning or fine-tuning, for someone who may look from anywhere.

A few views measure what matters. Each Gaussian also keeps a share of the sensitivity that it would have in
plain sight on a large screen, so that what those views miss is not rounded away.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mottle.compression.coding import LAMBDAS
from mottle.compression.importance import Sensitivity, ViewSet, sensitivity
from mottle.compression.parts import Parts
from mottle.compression.sampling import spread, views_needed
from mottle.compression.viewpoints import cameras_around
from mottle.formats.scene_file import SceneFile
from mottle.rasterizer.conventions import DILATION
from mottle.scene.camera import Camera
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import drawing_order

FEW = 1000  # Gaussians. So few are kept as exactly as the format allows, and still make a small file
VIEWS, MOST_VIEWS = 40, 400  # the latter of a long clip
SCREEN = 1600  # pixels across, at a field of view of 53 degrees
IN_PLAIN_SIGHT = 0.1  # its weight beside what the views measure
# Lambda, over the mean sensitivity to colour. The steps of a typical Gaussian are then the same in every scene.
COARSENESS = 1.75e-5

_ELSEWHERE = 0.25  # the share of looks that come from any direction
_PIXELS_PER_GAUSSIAN = 4  # a view with more measures nothing new
_CONTRAST2 = 0.07  # the squared difference between a Gaussian's colour and what lies behind it
_MEASURES = ("removal", "shifts", "stretches", "turns", "colors")


def code_whole_scene(scene: SceneFile, cameras: Sequence[Camera], background: Sequence[float]) -> bytes:
    """The .mottle file of one or more finite Gaussians with unit rotations. `cameras` are the capture's, if any."""
    gaussians = scene.gaussians[drawing_order(scene.gaussians)]
    if len(gaussians) <= FEW:
        weights, lambda_ = _in_plain_sight(gaussians, gaussians.means.new_zeros(1, 3)), LAMBDAS[0]
    else:
        weights = _weights(gaussians, _view_set(gaussians, cameras, background))
        lambda_ = max(COARSENESS * float(weights.colors.sum()) / len(gaussians), LAMBDAS[0])
    parts = Parts(gaussians, weights)
    return parts.pack(scene, parts.draft(lambda_))


def _view_set(gaussians: Gaussians, cameras: Sequence[Camera], background: Sequence[float]) -> ViewSet:
    count = min(views_needed(gaussians, VIEWS), MOST_VIEWS)
    size = min(round(math.sqrt(_PIXELS_PER_GAUSSIAN * len(gaussians))), SCREEN)
    if gaussians.motion is not None:
        cameras = [camera for camera in cameras if camera.time is not None]
    chosen = [cameras[index] for index in spread(cameras, count)] if cameras else []
    red, green, blue = background
    return ViewSet(
        [camera.limited_to(size).relative_to(gaussians.origin) for camera in chosen]
        or cameras_around(gaussians, count, size, 0),
        (red, green, blue),
        gaussians.antialiased,
        elsewhere=_ELSEWHERE,
    )


def _weights(gaussians: Gaussians, view_set: ViewSet) -> Sensitivity:
    measured = sensitivity(gaussians, view_set)
    guessed = _in_plain_sight(gaussians, measured.viewpoints)
    share = IN_PLAIN_SIGHT * float(measured.removal.sum() / guessed.removal.sum())
    if not 0 < share < math.inf:  # the views show nothing
        return guessed
    for name in _MEASURES:
        getattr(measured, name).add_(getattr(guessed, name), alpha=share)
    return replace(measured, pixel_sizes=guessed.pixel_sizes)


def _in_plain_sight(gaussians: Gaussians, viewpoints: Tensor) -> Sensitivity:
    """Of each Gaussian alone, from any side and at the distance of the nearest viewpoint, in closed form."""
    distances = torch.cdist(gaussians.centres(), viewpoints).amin(dim=1)
    pixel_sizes = distances.clamp(estimate_frame(gaussians).radius / 2, 1e18) / SCREEN
    own = (
        (gaussians.log_scales.clamp(-30, 30).exp() / pixel_sizes[:, None]).clamp_max(SCREEN).square()
    )  # px^2
    drawn = own + DILATION
    drawn = drawn.maximum(
        (drawn * drawn.median(dim=1, keepdim=True).values).sqrt()
    )  # a disc is seldom edge-on
    area = math.pi * (drawn.prod(dim=1) / drawn.amin(dim=1)).sqrt()
    colors = gaussians.opacities.square().clamp_min(1e-6) * area / (3 * SCREEN**2)
    if gaussians.motion is not None:
        colors *= (math.sqrt(math.pi) * gaussians.moves.log_lifetimes.exp()).clamp(1e-6, 1)
    removal = _CONTRAST2 * colors[:, None]
    unevenness = (own.roll(1, 1) - own.roll(2, 1)).square() / (drawn.roll(1, 1) * drawn.roll(2, 1))
    return Sensitivity(
        removal=removal[:, 0],
        shifts=removal / (3 * drawn * pixel_sizes[:, None].square()),
        stretches=removal * (own / drawn).square() / 2,
        turns=removal * unevenness / 6,
        colors=(colors / len(viewpoints))[:, None].expand(-1, len(viewpoints)),
        viewpoints=viewpoints,
        pixel_sizes=pixel_sizes,
        elsewhere=1.0,
    )
