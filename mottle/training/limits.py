"""Chooses what the user left open: steps, Gaussians, photo size and photo memory. Predicts the time."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training import memory
from mottle.training.settings import TrainSettings


class Limits(NamedTuple):
    steps: int
    max_gaussians: int
    max_size: int


class Budget(NamedTuple):
    limits: Limits
    photo_bytes: int
    notes: list[str]  # where memory overruled a choice


_DEFAULTS = {"cuda": Limits(30_000, 1_000_000, 1600), "cpu": Limits(2_000, 200_000, 400)}
# Steps per photo. Past the most, a few photos are only learned by heart; a large site needs the fewest.
_MOST_VISITS = 300
_FEWEST_VISITS = {"cuda": 40, "cpu": 5}
_FEWEST_STEPS = 1_000
_GAUSSIANS_PER_PIXEL = 2  # of one photo; more have no detail left to fit
_PHOTO_PIXELS_PER_GAUSSIAN = 200  # of all photos: raises the budget of a large site
_FEWEST_GAUSSIANS = 1_000
_PHOTO_SHARE = 0.4  # of free memory, at most


def plan_budget(
    settings: TrainSettings, cameras: Sequence[Camera], device: torch.device, *, existing: int = 0
) -> Budget:
    """`existing` Gaussians, of a scene or checkpoint to go on from, must all fit."""
    defaults = _DEFAULTS[device.type]
    max_size = settings.max_size or min(
        defaults.max_size, max(max(each.width, each.height) for each in cameras)
    )
    pixels = [each.width * each.height for each in (camera.limited_to(max_size) for camera in cameras)]

    steps = min(defaults.steps, _MOST_VISITS * len(cameras))
    steps = max(steps, _FEWEST_VISITS[device.type] * len(cameras), _FEWEST_STEPS)
    gaussians = min(defaults.max_gaussians, _GAUSSIANS_PER_PIXEL * max(pixels))
    if device.type == "cuda":
        gaussians = max(gaussians, sum(pixels) // _PHOTO_PIXELS_PER_GAUSSIAN)
    gaussians = settings.max_gaussians or max(gaussians, _FEWEST_GAUSSIANS, existing)
    if gaussians < existing:
        raise InputError(
            f"The scene has {existing:,} Gaussians already. Raise --max-gaussians or leave it out."
        )

    free = memory.free_bytes(device)
    photo_bytes = int(_PHOTO_SHARE * free if settings.photo_memory is None else settings.photo_memory * 2**30)
    spare = free - min(photo_bytes, 5 * sum(pixels)) - memory.working_bytes(max(pixels))
    fitting = spare // memory.bytes_per_gaussian(settings.sh_degree)
    if fitting < max(existing, min(gaussians, _FEWEST_GAUSSIANS)):
        raise InputError(
            f"{device} has {free / 2**30:.2f} GiB free, too little for photos of {max_size} px and "
            f"{max(existing, _FEWEST_GAUSSIANS):,} Gaussians. Free some memory, or lower --max-size or --photo-memory."
        )
    notes = []
    if fitting < gaussians:
        notes.append(
            f"{free / 2**30:.1f} GiB of free memory has room for {fitting:,} Gaussians, not {gaussians:,}."
        )
    limits = Limits(steps if settings.steps is None else settings.steps, min(gaussians, fitting), max_size)
    return Budget(limits, photo_bytes, notes)


def expected_seconds(steps: int, gaussians: int, pixels: float, device: torch.device) -> float:
    """Good to about a factor of two: times of an H200 and of one server core, scaled by cores."""
    if device.type == "cuda":
        slowdown = 132 / torch.cuda.get_device_properties(device).multi_processor_count
        return steps * (0.1e-3 + slowdown * (0.25e-9 * pixels + 0.9e-9 * gaussians))
    return steps * (285e-9 * pixels + 220e-9 * gaussians) / torch.get_num_threads() ** 0.8
