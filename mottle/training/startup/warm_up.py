"""A GPU loads each kernel on first use, which adds up to a second. A toy run does that while the photos decode."""

import math
from contextlib import suppress
from threading import Thread

import torch

from mottle.scene.camera import Camera
from mottle.scene.neighbours import morton_order
from mottle.training import corrections
from mottle.training.data import frame
from mottle.training.densify.control import DensityControl
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import Survey
from mottle.training.init import stereo
from mottle.training.init.points import Sowing, gaussians_at
from mottle.training.optim.schedule import Recipe
from mottle.training.optim.state import TrainingState
from mottle.training.step import PhotoList, Pixels, Problem
from mottle.training.stepping import step_for

_SIDE, _ROWS = 128, 10_000  # enough for torch to choose the kernels that it does at full size
_rehearsed: set[tuple[torch.device, int]] = set()


def start_rehearsal(device: torch.device, sh_degree: int) -> Thread | None:
    """Join the thread before training. It is None where there is nothing to load."""
    if device.type != "cuda" or (device, sh_degree) in _rehearsed:
        return None
    _rehearsed.add((device, sh_degree))

    def quietly() -> None:
        with suppress(Exception):  # the real run meets the same fault, and reports it
            rehearse(device, sh_degree)

    thread = Thread(target=quietly, name="rehearsal")
    thread.start()
    return thread


def rehearse(device: torch.device, sh_degree: int) -> TrainingState:
    """Stereo seeds, one step and one growth, on noise. It draws from no shared generator."""
    generator = torch.Generator(device).manual_seed(0)
    cameras = [
        Camera.look_at((3, math.sin(each), 1), (0, 0, 0), width=_SIDE, height=_SIDE) for each in range(3)
    ]
    noise = torch.empty(3, _SIDE, _SIDE, 3, dtype=torch.uint8, device=device).random_(generator=generator)
    photos = PhotoList(map(Pixels, noise))
    first, *others = (stereo.Thumbnail.of(*each, _SIDE - 1) for each in zip(cameras, photos, strict=True))
    points, colors = stereo.sweep(first, others, (1, 5), _ROWS, generator)
    seeds = gaussians_at(points, colors, Sowing(), sh_degree, 1.0)[morton_order(points)]
    state = TrainingState.starting_from(
        seeds, 2 * _ROWS, corrections.initial_corrections(cameras, points.cpu())
    )

    survey = Survey(1.0, frame.positions_of(cameras).float().to(device), _SIDE)
    density = DensityControl(Guided(), state, survey, steps=100, seed_count=len(seeds), seed=0)
    plan = Recipe().plan(steps=100, views=3, size=_SIDE, sh_degree=sh_degree, extent=1.0, seed=0)
    state.step = density.event_steps[0] - 1
    step_for(state, Problem(cameras, photos, (0.0, 0.0, 0.0), plan), use_graph=False).advance(state.step + 1)
    density.adjust()
    return state
