"""Chooses the steps, the Gaussian budget and the photo size that the user left open."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mottle.errors import InputError
from mottle.scene.camera import Camera
from mottle.training.settings import TrainSettings


class Limits(NamedTuple):
    steps: int
    max_gaussians: int
    max_size: int


_DEFAULTS = {"cuda": Limits(30_000, 1_000_000, 1600), "cpu": Limits(2_000, 150_000, 400)}
_GAUSSIANS_PER_PIXEL = 2  # of one photo; more have no detail left to fit
_FEWEST_GAUSSIANS = 1_000


def choose_limits(settings: TrainSettings, cameras: Sequence[Camera], device: torch.device) -> Limits:
    defaults = _DEFAULTS[device.type]
    max_size = settings.max_size or min(
        defaults.max_size, max(max(each.width, each.height) for each in cameras)
    )
    pixels = [each.width * each.height for each in (camera.limited_to(max_size) for camera in cameras)]
    budget = min(defaults.max_gaussians, max(_FEWEST_GAUSSIANS, _GAUSSIANS_PER_PIXEL * max(pixels)))
    limits = Limits(
        defaults.steps if settings.steps is None else settings.steps,
        settings.max_gaussians or budget,
        max_size,
    )
    if device.type == "cuda":
        _check_memory(limits, pixels, settings.sh_degree, device)
    return limits


def _check_memory(limits: Limits, pixels: Sequence[int], sh_degree: int, device: torch.device) -> None:
    """Refuse at once what cannot fit, rather than after loading the photos."""
    photos = 3 * sum(pixels)
    gaussians = limits.max_gaussians * 3 * 4 * (11 + 3 * (sh_degree + 1) ** 2)  # values and two moments
    free = (
        torch.cuda.mem_get_info(device)[0]
        + torch.cuda.memory_reserved(device)
        - torch.cuda.memory_allocated(device)
    )
    if photos + gaussians > free:
        raise InputError(
            f"{len(pixels)} photos at {limits.max_size} px need {photos / 2**30:.1f} GiB and "
            f"{limits.max_gaussians:,} Gaussians {gaussians / 2**30:.1f} GiB, but {device} has "
            f"{free / 2**30:.1f} GiB free. Lower --max-size or --max-gaussians."
        )
