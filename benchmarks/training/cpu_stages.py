"""Time each stage of the CPU back end, drawing and training a scene from a capture's cameras.

    python -m benchmarks training cpu_stages SCENE DATA [--max-size PX] [--steps N] [--threads N]

The first call compiles, or loads Numba's cache. To time a cold start, set NUMBA_CACHE_DIR to an empty folder.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro

from mottle.cli.scenes import open_scene
from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture
from mottle.rasterizer.cpu.backend import CpuBackend
from mottle.rasterizer.rendering import render
from mottle.training.cpu.stages import CpuStages
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, PhotoList, Pixels, Problem
from mottle.training.step import Step

BLACK = (0.0, 0.0, 0.0)
RATE = 1e-6  # every value is still written, but the scene stays the one that was asked for


def main(
    scene: Path, data: Path, /, max_size: int | None = None, steps: int = 100, threads: int | None = None
) -> None:
    """
    Args:
        scene: A scene file.
        data: The capture that it shows.
        max_size: The longest side of the images, in pixels.
        steps: Calls to time, which take the views in turn.
        threads: By default as many as torch uses.
    """
    threads = threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    gaussians = open_scene(scene)[0].in_capture_frame()
    photos = list(load_photos(read_capture(data).views[:steps], max_size=max_size, background=BLACK))
    cameras = [camera for camera, _ in photos]
    size = f"{cameras[0].width}x{cameras[0].height}"
    print(f"{len(gaussians):,} Gaussians of degree {gaussians.sh_degree}, {size}, {threads} threads")

    def draw(call: int) -> None:
        render(gaussians, cameras[call % len(cameras)])

    report("render", draw, steps, CpuBackend, ["project", "bin", "blend"])

    schedule = np.zeros(steps + 1, SCHEDULE_ROW)
    schedule["view"], schedule["sh_degree"] = np.arange(len(schedule)) % len(photos), gaussians.sh_degree
    for name in SCHEDULE_ROW.names:
        if name.endswith("_lr"):
            schedule[name] = RATE
    cameras = [camera.relative_to(gaussians.origin) for camera, _ in photos]
    problem = Problem(
        cameras, PhotoList(Pixels(torch.from_numpy(photo)) for _, photo in photos), BLACK, schedule
    )
    state = TrainingState.starting_from(
        gaussians, len(gaussians), initial_camera_parameters(cameras, gaussians.means)
    )
    step = Step(state, problem)
    stages = ["project", "blend", "photometric", "blend_grad", "project_grad"]
    report("training step", lambda call: step.advance(call + 1), steps, CpuStages, stages)

    learned = gaussians.map(lambda column: column.clone().requires_grad_())

    def differentiate(call: int) -> None:
        color = render(learned, cameras[call % len(cameras)]).color
        torch.autograd.grad(color.sum(), list(learned.columns().values()))

    report("render and backward", differentiate, steps, CpuBackend, ["blend_grad", "project_grad"])


def report(title: str, work: Callable[[int], Any], calls: int, owner: Any, stages: list[str]) -> None:
    """Print the mean time of `work`, and of the functions of `owner` that are named in `stages`."""
    start = time.perf_counter()
    work(0)
    print(f"\n{title} (first call {time.perf_counter() - start:.1f} s)\n{'':16}{'wall ms':>9}{'CPU ms':>9}")
    spent: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            wall, cpu = time.perf_counter(), time.process_time()
            result = function(*arguments, **keywords)
            spent[name] += time.perf_counter() - wall, time.process_time() - cpu
            return result

        return wrapper

    with ExitStack() as patches:
        for name in stages:
            patches.enter_context(patch.object(owner, name, timed(name, getattr(owner, name))))
        for call in range(1, calls + 1):
            timed("total", work)(call)
    for name, (wall, cpu) in spent.items():
        print(f"  {name:14}{1000 * wall / calls:9.2f}{1000 * cpu / calls:9.2f}")


if __name__ == "__main__":
    tyro.cli(main)
