"""A GPU loads each kernel on first use, which adds up to a second. A toy run does that while the photos decode."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread

import torch

from mottle.metrics.evaluation import score_view
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.scene.neighbours import morton_order
from mottle.training.data import frame
from mottle.training.densify.control import Densifier
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import SceneInfo
from mottle.training.init import stereo
from mottle.training.init.points import PointSettings, gaussians_at
from mottle.training.optim import camera_optimization
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState
from mottle.training.problem import PhotoList, Pixels, Problem
from mottle.training.step import Step

_SIDE, _ROWS = 128, 10_000  # enough for torch to choose the kernels that it does at full size
_rehearsed: set[tuple[torch.device, int]] = set()


def start_warm_up(device: torch.device, sh_degree: int) -> Thread | None:
    """Join the thread before training. It is None where there is nothing to load."""
    if device.type != "cuda" or (device, sh_degree) in _rehearsed:
        return None
    _rehearsed.add((device, sh_degree))

    def quietly() -> None:
        with suppress(Exception):  # the real run meets the same fault, and reports it
            run_warm_up(device, sh_degree)

    thread = Thread(target=quietly, name="warm-up")
    thread.start()
    return thread


@contextmanager
def warming_up(device: torch.device) -> Iterator[None]:
    """Around work that comes before the harmonics are chosen. Most kernels are the same for any degree."""
    thread = start_warm_up(device, 0)
    try:
        yield
    finally:
        if thread:
            thread.join()


def score_noise(device: torch.device, sh_degree: int) -> dict[str, float]:
    generator = torch.Generator().manual_seed(0)
    shapes = (3,), (3,), (4,), (), (coefficient_count(sh_degree), 3)
    scene = Gaussians(*(torch.rand(16, *shape, generator=generator).to(device) for shape in shapes))  # type: ignore[arg-type]
    image = render(scene, Camera.look_at((3, 0, 1), (0, 0, 0), width=_SIDE, height=_SIDE)).color.clamp(0, 1)
    return score_view(image, (255 * image).round().byte() / 255, None, None, None)


def run_warm_up(device: torch.device, sh_degree: int) -> TrainingState:
    """Stereo points, one step and one densification, on noise. It draws from no shared generator."""
    generator = torch.Generator(device).manual_seed(0)
    cameras = [
        Camera.look_at((3, math.sin(each), 1), (0, 0, 0), width=_SIDE, height=_SIDE) for each in range(3)
    ]
    noise = torch.empty(3, _SIDE, _SIDE, 3, dtype=torch.uint8, device=device).random_(generator=generator)
    photos = PhotoList(map(Pixels, noise))
    first, *others = (stereo.Thumbnail.of(*each, _SIDE - 1) for each in zip(cameras, photos, strict=True))
    points, colors = stereo.sweep(first, others, (1, 5), _ROWS, generator)
    initial = gaussians_at(points, colors, PointSettings(), sh_degree, 1.0)[morton_order(points)]
    state = TrainingState.starting_from(
        initial, 2 * _ROWS, camera_optimization.initial_camera_parameters(cameras, points.cpu())
    )

    survey = SceneInfo(1.0, frame.positions_of(cameras).float().to(device), _SIDE)
    density = Densifier(Guided(), state, survey, steps=100, initial_count=len(initial), seed=0)
    schedule = Hyperparameters().schedule(
        steps=100, views=3, size=_SIDE, sh_degree=sh_degree, extent=1.0, seed=0
    )
    state.step = density.steps[0] - 1
    problem = Problem(cameras, photos, (0.0, 0.0, 0.0), schedule, mixed_precision=True)
    Step(state, problem).advance(state.step + 1)
    density.densify()
    return state
