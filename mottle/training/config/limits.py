"""Chooses what the user left open: steps, Gaussians, photo size and photo memory. Predicts the time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mottle.errors import InputError
from mottle.gpu.memory import working_bytes
from mottle.scene.camera import Camera
from mottle.training.config import memory
from mottle.training.config.presets import PRESETS
from mottle.training.data.evidence import views_per_point
from mottle.training.data.kinds import STATIC, Kind
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.paging.host_store import INDEX_BYTES
from mottle.training.settings import TrainSettings


class Limits(NamedTuple):
    steps: int
    max_gaussians: int
    max_size: int


class Budget(NamedTuple):
    limits: Limits
    photo_bytes: int
    notes: list[str]  # where memory overruled a choice
    resident: int | None = None  # if a static scene is paged, the most Gaussians on all ranks' devices


USUAL_VIEWS = 160  # steps grow with the square root of any more
_USUAL_PIXELS = {"cuda": 1_000_000, "cpu": 100_000}  # smaller photos have cheaper steps, and get more
_SMALL_POWER = {"cuda": 0.15, "cpu": 0.25}  # a GPU gains less from their being small
_MOST_VISITS = 300  # steps per photo; past it, a few photos are only overfitted
_FEWEST_STEPS = 1_000  # or the preset's own, if that is less
_ONE_PHOTO_STEPS = 100
_ANCHOR_STEPS = 1.9  # times the usual ones, since anchors are trained after the Gaussians have grown
_GAUSSIANS_PER_PIXEL = 2  # of one photo; more have no detail left to fit
_GAUSSIANS_PER_MOVING_PIXEL = 8  # of a subject that is cut out of a clip, and shows all its sides in turn
_FEW_VIEWS_GAUSSIANS_PER_PIXEL = 0.6  # with more, a few photos are overfitted
# A rig's frames repeat a few viewpoints, which a GPU's usual budget overfits.
_RIG_VISITS = 1 / 3  # of a preset's fewest
_RIG_GAUSSIANS_PER_PIXEL = 1
# The count that the textured pixels of all photos support: this times their square root, or one for so many of them.
# A GPU's runs are long enough for opacity decay, which lets them bear more.
_GAUSSIANS_PER_ROOT, _MOST_EVIDENCE = {"cuda": 330, "cpu": 150}, 100
_LARGE_SITE_PIXELS = 200_000_000  # of all photos; beyond it, a GPU's budget grows in proportion
_FEWEST_GAUSSIANS = 1_000
_MOST_IN_VIEW = 0.25  # of the resident Gaussians, in a typical view of a site that is paged by default
_PHOTO_SHARE = 0.4  # of free memory, at most
# More for each Gaussian that may move: a rig's widest basis, or one camera's posed and baked copies.
_RIG_BYTES, _ONE_CAMERA_BYTES = 400, 1_000
_ANCHOR_BYTES = 700  # for each Gaussian: its decoded copy and its features, with their gradients
_DECODER_BYTES = 1_500  # a pixel: about a dozen pictures of 32 channels, for autograd
_LONG_CLIP_PHOTOS = 320  # room for this many, which is enough to stream them, however long the clip is


def preset_limits(
    settings: TrainSettings,
    cameras: Sequence[Camera],
    device_type: str,
    solid: float = 1.0,
    textured: float | None = None,
    kind: Kind = STATIC,
) -> Limits:
    """`solid` is the share of pixels that are neither transparent nor masked out, and `textured` that with detail."""
    effort, views = PRESETS[device_type][settings.preset], len(cameras)
    longest = max(max(each.width, each.height) for each in cameras)
    max_size = settings.max_size or min(effort.max_size, longest)
    pixels = [max(solid * each, 1) for each in _pixels(cameras, max_size)]

    many, small = max(views / USUAL_VIEWS, 1), max(_USUAL_PIXELS[device_type] / max(pixels), 1)
    steps = min(effort.steps * many**0.5 * min(small ** _SMALL_POWER[device_type], 2), _MOST_VISITS * views)
    gpu_rig = device_type == "cuda" and kind.motion != "none" and not kind.one_camera
    steps = max(
        steps,
        effort.fewest_visits * views * (_RIG_VISITS if gpu_rig else 1),
        min(_FEWEST_STEPS, effort.steps),
    )
    steps *= _ANCHOR_STEPS if settings.model == "anchors" else 1
    density = _FEW_VIEWS_GAUSSIANS_PER_PIXEL if settings.views else _GAUSSIANS_PER_PIXEL
    density = min(density, _RIG_GAUSSIANS_PER_PIXEL / max(solid, 1e-9)) if gpu_rig else density
    if settings.views == 1:  # a Gaussian for each pixel, and only colours to fit
        steps, density = _ONE_PHOTO_STEPS, _GAUSSIANS_PER_PIXEL
    gaussians = min(effort.max_gaussians, density * max(pixels))
    if kind.one_camera:
        whole = density * max(_pixels(cameras, max_size))
        gaussians = min(effort.max_gaussians, whole, _GAUSSIANS_PER_MOVING_PIXEL * max(pixels))
    if device_type == "cuda" and cameras[0].time is None:  # a clip's frames all show the same site
        gaussians = max(gaussians, effort.max_gaussians * sum(pixels) / _LARGE_SITE_PIXELS)
    if textured is not None and cameras[0].time is None and not settings.views:
        evidence = textured * sum(_pixels(cameras, max_size))
        gaussians = min(
            gaussians, max(_GAUSSIANS_PER_ROOT[device_type] * evidence**0.5, evidence / _MOST_EVIDENCE)
        )
    return Limits(int(round(steps, -2)), max(round(gaussians), _FEWEST_GAUSSIANS), max_size)


def plan_budget(
    settings: TrainSettings,
    cameras: Sequence[Camera],
    device: torch.device,
    free: int,
    kind: Kind = STATIC,
    *,
    existing: int = 0,
    solid: float = 1.0,
    textured: float | None = None,
    ranks: Ranks = ALONE,
    free_host: int = 0,
    points: np.ndarray | None = None,
) -> Budget:
    """`free` is in bytes, of one rank. `existing` Gaussians, of a scene or checkpoint to go on from, must all fit.

    A static scene that does not fit a GPU is paged, as far as `free_host` bytes allow. The capture's `points` tell
    how much of it a view sees.
    """
    steps, gaussians, max_size = preset_limits(settings, cameras, device.type, solid, textured, kind)
    pixels, share = _pixels(cameras, max_size), min(2 / settings.blocks, 1)
    gaussians = settings.max_gaussians or max(gaussians, existing)
    if gaussians < existing:
        raise InputError(
            f"The scene has {existing:,} Gaussians already. Raise --max-gaussians or leave it out."
        )

    if settings.photo_memory is not None:
        photo_bytes = int(settings.photo_memory * 2**30)
    elif ranks.size > 1:
        photo_bytes = 0  # a step reads just the rows of its strip
    elif kind.long_clip:
        photo_bytes = min(int(_PHOTO_SHARE * free), _LONG_CLIP_PHOTOS * 3 * max(pixels))
    else:
        photo_bytes = int(_PHOTO_SHARE * share * free)
    spare = free - min(photo_bytes, 5 * sum(pixels)) - working_bytes(max(pixels))
    spare -= _DECODER_BYTES * max(pixels) * (settings.appearance != "harmonics")
    each = memory.bytes_per_gaussian(settings.sh_degree, settings.optimizer)
    if cameras[0].time is not None:
        each += _ONE_CAMERA_BYTES if kind.one_camera else _RIG_BYTES
    each += _ANCHOR_BYTES * (settings.model == "anchors")
    if settings.batch > 1 or settings.has_hooks:  # summed gradients, and with hooks what autograd keeps
        each += each // (2 if settings.has_hooks else 3)
    fitting, resident = ranks.size * (spare // each), None
    may_page = device.type == "cuda" and cameras[0].time is None and settings.optimizer == "adam"
    if fitting >= _FEWEST_GAUSSIANS and (settings.blocks > 1 or (may_page and fitting < gaussians)):
        on_host = free_host // memory.host_bytes_per_gaussian(settings.sh_degree) + existing // 2
        most = min(gaussians, max(on_host, existing), ranks.size * spare // (2 * INDEX_BYTES))
        if not settings.max_gaussians and settings.blocks == 1:  # a default is not worth a much slower run
            known = points is not None and len(points)
            seen = views_per_point(cameras, np.asarray(points)) / len(cameras) if known else 1
            most = min(most, max(int(_MOST_IN_VIEW * fitting / max(seen, 1e-9)), existing))
        if settings.blocks > 1 or most > fitting:
            room = (ranks.size * spare - INDEX_BYTES * most) // each
            fitting, resident = most, min(room, 2 * -(-most // settings.blocks), most)
    if fitting < max(existing, min(gaussians, _FEWEST_GAUSSIANS)):
        raise InputError(
            f"{device} has {free / 2**30:.2f} GiB free, too little for photos of {max_size} px and "
            f"{max(existing, _FEWEST_GAUSSIANS):,} Gaussians. Free some memory, or lower --max-size or --photo-memory."
        )
    notes = []
    if fitting < gaussians:
        notes.append(
            f"{free / 2**30:.1f} GiB of free memory has room for {fitting:,} Gaussians, not {gaussians:,}."
            + " Give --max-gaussians to page more through host memory, which is slower."
            * (may_page and not settings.max_gaussians and settings.blocks == 1)
        )
    limits = Limits(steps if settings.steps is None else settings.steps, min(gaussians, fitting), max_size)
    return Budget(limits, photo_bytes, notes, resident)


def _pixels(cameras: Sequence[Camera], max_size: int) -> list[int]:
    return [each.width * each.height for each in (camera.limited_to(max_size) for camera in cameras)]
