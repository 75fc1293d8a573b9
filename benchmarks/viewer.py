"""Frames per second that exact mode delivers at 1920x1080, and what an idle viewer costs training.

    python benchmarks/viewer.py RUN [--data DATA] [--seconds S] [--device DEVICE]

The client is another process, on a websocket over loopback. It receives each JPEG and does not decode it.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import tyro

from mottle.cli.scenes import open_scene
from mottle.datasets.capture import View
from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture
from mottle.gpu.devices import choose_device, device_name
from mottle.scene.gaussians import Gaussians
from mottle.training.loop import optimize, step_for
from mottle.training.progress import Progress
from mottle.training.recipe import Recipe
from mottle.training.seeding import scene_extent
from mottle.training.settings import BACKGROUNDS
from mottle.training.state import TrainingState
from mottle.training.step import Problem, Target
from mottle.viewer.pictures import Color
from mottle.viewer.server import Viewer

CLIENT = [sys.executable, str(Path(__file__).with_name("viewer_client.py"))]
TRAINED_VIEWS = 10  # divides the steps between reports, so that each report stands for the same work
PLANNED_STEPS = 200_000
WARM_UP_SECONDS = 1.5


def main(run: Path, /, *, data: Path | None = None, seconds: float = 5.0, device: str = "auto") -> None:
    """Measure the viewer on a run's scene.

    Args:
        run: A run folder.
        data: Its capture, if that has moved.
        seconds: Of the orbit, of training with a viewer, and of training without.
        device: auto, cpu, cuda or cuda:N.
    """
    file, record = open_scene(run)
    if record is None:
        sys.exit(f"{run} is not a run folder.")
    gaussians = file.gaussians.to(choose_device(device))
    views = read_capture(data or record.capture).views
    background = BACKGROUNDS[record.settings["background"]]
    max_size = max(max(camera.width, camera.height) for camera in record.cameras.values())
    print(f"{len(gaussians):,} Gaussians on {device_name(gaussians.device)}", flush=True)

    def open_viewer() -> Viewer:
        options: dict[str, Any] = {"views": views, "background": background, "max_size": max_size}
        return Viewer(gaussians, title=run.name, port=0, mode="exact", **options)

    with open_viewer() as viewer:
        orbit = subprocess.run([*CLIENT, viewer.url, str(seconds)], stdout=subprocess.PIPE, check=True)
    print("moving camera:", orbit.stdout.decode().strip(), flush=True)
    training = endless_training(gaussians, views, max_size, background)
    print("idle viewer:", json.dumps(idle_cost(training, open_viewer, seconds)))


def endless_training(
    gaussians: Gaussians, views: list[View], max_size: int, background: Color
) -> Iterator[Progress]:
    """Steps like a run's last ones: the scene keeps its size and barely changes, and so does their cost."""
    chosen = [views[number * len(views) // TRAINED_VIEWS] for number in range(TRAINED_VIEWS)]
    targets = [
        Target(camera.relative_to(gaussians.origin), torch.from_numpy(photo).to(gaussians.device))
        for camera, photo in load_photos(chosen, max_size=max_size, background=background)
    ]
    extent = scene_extent([target.camera for target in targets], gaussians.means.cpu().double())
    plan = Recipe().plan(
        steps=PLANNED_STEPS, views=len(targets), sh_degree=gaussians.sh_degree, extent=extent, seed=0
    )
    for name in set(plan.dtype.names or ()) - {"view"}:
        plan[name] = plan[name][-1] * (1e-3 if name.endswith("_rate") else 1)
    state = TrainingState.starting_from(gaussians, len(gaussians))
    no_density_control: Any = SimpleNamespace(event_steps=())
    return optimize(
        state, step_for(state, Problem(targets, background, plan)), no_density_control, PLANNED_STEPS
    )


def idle_cost(
    training: Iterator[Progress], open_viewer: Callable[[], Viewer], seconds: float
) -> dict[str, Any]:
    """Train alone, watched, and alone again, so that a drift in speed cancels."""
    steps_per_second(training, WARM_UP_SECONDS)
    before = steps_per_second(training, seconds / 2)
    with open_viewer() as viewer:
        client = subprocess.Popen([*CLIENT, viewer.url], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert client.stdout is not None and client.stdout.readline().strip() == b"ready"
        steps_per_second(training, WARM_UP_SECONDS, viewer)
        watched = steps_per_second(training, seconds, viewer)
        received = json.loads(client.communicate()[0])
    after = steps_per_second(training, seconds / 2)
    return {
        "steps_per_second_alone": [round(before, 2), round(after, 2)],
        "steps_per_second_watched": round(watched, 2),
        "slowdown_percent": round(100 * ((before + after) / 2 / watched - 1), 2),
        "client_received": received,
    }


def steps_per_second(training: Iterator[Progress], seconds: float, viewer: Viewer | None = None) -> float:
    first = progress = next(training)
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        if viewer is not None:
            viewer.follow(progress, save=Path)
        progress = next(training)
    return (progress.step - first.step) / (time.perf_counter() - start)


if __name__ == "__main__":
    tyro.cli(main)
