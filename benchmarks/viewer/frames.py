"""Frames per second that exact mode delivers at 1920x1080, and what an idle viewer costs training.

    python -m benchmarks viewer frames RUN [--data DATA] [--seconds S] [--steps N] [--device DEVICE]

The client is another process, on a websocket over loopback. It receives each JPEG and does not decode it.
"""

import json
import math
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import tyro

from mottle.cli.scenes import capture_for, open_scene
from mottle.datasets.capture import Capture
from mottle.gpu.devices import choose_device, device_name
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from mottle.viewer.server import Viewer

CLIENT = [sys.executable, "-m", "benchmarks.common.viewer_client"]
TRAINED_VIEWS = 24  # more would add to the loading, and not to the cost of a step
STEPS = {"cuda": 4000, "cpu": 400}


def main(
    run: Path,
    /,
    *,
    data: Path | None = None,
    seconds: float = 4.0,
    steps: int | None = None,
    device: str = "auto",
) -> None:
    """Measure the viewer on a run's scene, and on new runs with its photo size and its number of Gaussians.

    Args:
        run: A run folder.
        data: Its capture, if that has moved.
        seconds: Of the orbit.
        steps: Of each of the three timed trainings; by default 4000 on a GPU and 400 on the CPU.
        device: auto, cpu, cuda or cuda:N.
    """
    file, record = open_scene(run)
    if record is None:
        sys.exit(f"{run} is not a run folder.")
    gaussians = file.gaussians.to(choose_device(device))
    capture = capture_for(gaussians, data or record.capture)
    print(f"{len(gaussians):,} Gaussians on {device_name(gaussians.device)}", flush=True)

    with Viewer(gaussians, title=run.name, views=capture.views, port=0, mode="exact") as viewer:
        orbit = subprocess.run([*CLIENT, viewer.url, str(seconds)], stdout=subprocess.PIPE, check=True)
    print("moving camera:", orbit.stdout.decode().strip(), flush=True)

    capture = replace(capture, views=capture.views[:: math.ceil(len(capture.views) / TRAINED_VIEWS)])
    steps = steps or STEPS[gaussians.device.type]
    settings = TrainSettings(
        steps=steps,
        max_gaussians=len(gaussians),
        max_size=max(max(camera.width, camera.height) for camera in record.cameras.values()),
        background=record.settings["background"],
        device=device,
    )
    steps_per_second(Trainer(capture, replace(settings, steps=steps // 4)))  # compiles and loads the kernels
    # The same run alone, watched and alone again, so that a drift in speed cancels.
    before = steps_per_second(Trainer(capture, settings))
    watched, details = train_watched(capture, settings)
    after = steps_per_second(Trainer(capture, settings))
    result = {
        "steps_per_second_alone": [round(before, 2), round(after, 2)],
        "steps_per_second_watched": round(watched, 2),
        "slowdown_percent": round(100 * ((before + after) / 2 / watched - 1), 2),
    }
    print("idle viewer:", json.dumps(result | details))


def train_watched(capture: Capture, settings: TrainSettings) -> tuple[float, dict[str, Any]]:
    trainer = Trainer(capture, settings)
    with Viewer(
        trainer.gaussians,
        title="training",
        views=trainer.views,
        background=trainer.background,
        max_size=settings.max_size,
        port=0,
        mode="exact",
        device=trainer.device,
    ) as viewer:
        client = subprocess.Popen([*CLIENT, viewer.url], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if client.stdout is None or client.stdout.readline().strip() != b"ready":
            sys.exit("The client got no frame.")
        speed = steps_per_second(trainer, viewer)
        received = json.loads(client.communicate()[0])
    return speed, {"final_gaussians": len(trainer.gaussians), "client_received": received}


def steps_per_second(trainer: Trainer, viewer: Viewer | None = None) -> float:
    """By the wall clock, from the first report to the last."""
    marks = []
    for progress in trainer.run():
        marks.append((progress.step, time.perf_counter()))
        if viewer is not None:
            viewer.follow(progress, save=Path, scene=lambda: trainer.gaussians)
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


if __name__ == "__main__":
    tyro.cli(main)
