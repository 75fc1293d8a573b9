"""Thousands of photos under a small photo budget: load time, memory, and speed beside photos held in memory.

    python -m benchmarks large streaming RUN [--photos 2000] [--photo-memory 0.25]

The run's scene is trained further on its own photos, listed again and again until there are enough.
Each listing is decoded and stored separately. Every case runs in a fresh process.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
import tyro

from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import read_ply
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import DensificationSchedule
from mottle.training.run.folder import locate_scene
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer


def measure(folder: Path, photos: int, photo_memory: float, steps: int, device: str) -> str:
    file, run = locate_scene(folder)
    assert run is not None, f"{folder} is not a run"
    capture, scene = read_capture(run.capture), read_ply(file)
    trained = [view for view in capture.views if view.name not in run.held_out]
    views = [replace(view, name=f"{number:06}") for number, view in enumerate(islice(cycle(trained), photos))]
    settings = TrainSettings(
        steps=steps,
        max_gaussians=len(scene),
        max_size=run.settings["max_size"],
        photo_memory=photo_memory,
        device=device,
    )
    if device != "cpu" and torch.cuda.is_available():
        torch.zeros(1, device="cuda")  # starting CUDA is no part of loading
    began = time.perf_counter()
    capture, fixed = (
        replace(capture, views=views, test_names=frozenset()),
        Guided(DensificationSchedule(stop=0)),
    )
    trainer = Trainer(capture, settings, strategy=fixed, start=scene)
    loading = time.perf_counter() - began

    marks = [
        (progress.step, time.perf_counter(), psutil.Process().memory_info().rss) for progress in trainer.run()
    ]
    (first, start, _), (last, end, _) = marks[0], marks[-1]
    gpu = torch.cuda.max_memory_allocated() if trainer.device.type == "cuda" else 0
    return (
        f"{photos:>6}{photo_memory:>8}{trainer.photos.streamed:>10}{loading:>8.1f}"
        f"{max(mark[2] for mark in marks) / 2**30:>10.2f}{gpu / 2**30:>9.2f}{(last - first) / (end - start):>9.1f}"
    )


def main(
    run: Path, /, photos: int = 2000, photo_memory: float = 0.25, steps: int = 3000, device: str = "auto"
) -> None:
    print("photos  budget  streamed  load s  host GiB  GPU GiB  steps/s")
    cases = [(photos // 4, photo_memory), (photos // 2, photo_memory), (photos, photo_memory), (photos, 1000)]
    for count, budget in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, run, count, budget, steps, device).result(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
