"""What training in blocks costs in quality and time, and saves in memory, beside training the scene whole.

    python benchmarks/blocks.py DATA [--counts 6 16] [--cap 0.333]

Each run has a fresh process, and the same budget of Gaussians and size of photos as the whole one. On a GPU, torch
may allocate only `cap` times the whole run's peak, photos included; a CPU has only the rows on the device to show.
A run whose budget the cap lowers says so. Blocks get the whole run's steps times the blocks that a view trains, as
they do by default, and times `effort`.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import tyro

from mottle import InputError, MottleError, Trainer, read_capture
from mottle.datasets.capture import Capture
from mottle.gpu.devices import choose_device
from mottle.training.config.limits import plan_budget
from mottle.training.paging.blocks.partition import blocks_per_view
from mottle.training.settings import TrainSettings

_MOST_BLOCKS = 32
_CPU_COUNTS = (6, 16)


class Sample(NamedTuple):
    data: Path
    every: int
    points_every: int

    def read(self) -> Capture:
        capture, kept = read_capture(self.data), slice(None, None, self.points_every)
        views = capture.views[:: self.every]
        return replace(
            capture, views=views, points=capture.points[kept], point_colors=capture.point_colors[kept]
        )


def train(sample: Sample, settings: TrainSettings, most_bytes: float | None) -> dict[str, Any]:
    device, capture = choose_device(settings.device), sample.read()
    if most_bytes:
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(most_bytes / total, device)
    if settings.blocks > 1 and settings.steps:
        cameras = [view.camera for view in capture.split(settings.holdout)[0]]
        each = blocks_per_view(cameras, capture.points, settings.blocks)
        settings = replace(settings, steps=round(settings.steps * each))
    trainer, began = Trainer(capture, settings), time.process_time()
    for note in [*trainer.notes, *(note for progress in trainer.run() for note in progress.notes)]:
        print(note)
    cpu_seconds = time.process_time() - began
    with tempfile.TemporaryDirectory() as folder:
        metrics = trainer.finish(folder)
    return metrics | {"rows": trainer.state.capacity, "limits": trainer.limits, "cpu_seconds": cpu_seconds}


def report(*arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        result = fresh.submit(train, *arguments).result()
    peak = f"{result['peak_gpu_bytes'] / 2**20:.0f}" if "peak_gpu_bytes" in result else "-"
    print(
        f"{arguments[1].blocks:>6}{result['rows']:>12,}{peak:>10}{result['gaussians']:>12,}{result['steps']:>9,}"
        f"{result['train_seconds']:>9.1f}{result['cpu_seconds']:>9.1f}{result['psnr']:>7.2f}{result['ssim']:>7.3f}",
        flush=True,
    )
    return result


def fewest_blocks(sample: Sample, settings: TrainSettings, most_bytes: float) -> int:
    """That leave the budget of Gaussians whole."""
    capture, device = sample.read(), choose_device(settings.device)
    cameras = [view.camera for view in capture.split(settings.holdout)[0]]
    for count in range(2, _MOST_BLOCKS + 1):
        with suppress(InputError):
            if not plan_budget(
                replace(settings, blocks=count), cameras, device, int(most_bytes) - 2**20
            ).notes:
                return count
    raise SystemExit(
        f"{_MOST_BLOCKS} blocks do not fit under that cap. Lower --max-size, or raise --max-gaussians."
    )


def main(
    data: Path,
    /,
    counts: tuple[int, ...] = (),
    cap: float = 1 / 3,
    effort: float = 1.0,
    every: int = 1,
    points_every: int = 1,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")] = TrainSettings(holdout=8),
) -> None:
    """
    Args:
        data: A static capture.
        counts: Of blocks. By default the fewest that fit under the cap, or on a CPU 6 and 16.
        cap: Their share of the whole run's peak GPU memory.
        effort: Times their default steps.
        every: Use only every K-th photo.
        points_every: And every K-th point, so that a small budget must grow as much as a large one.
    """
    sample = Sample(data, every, points_every)
    print("blocks device rows  peak MiB   Gaussians    steps  seconds    CPU s   PSNR   SSIM")
    whole = report(sample, settings, None)
    limits = whole["limits"]._replace(steps=round(effort * whole["steps"]))._asdict()
    settings, most_bytes = replace(settings, **limits), cap * whole.get("peak_gpu_bytes", 0)
    for count in counts or ([fewest_blocks(sample, settings, most_bytes)] if most_bytes else _CPU_COUNTS):
        try:
            report(sample, replace(settings, blocks=count), most_bytes)
        except (MottleError, torch.OutOfMemoryError) as error:
            print(f"{count:>6}  {error}")


if __name__ == "__main__":
    tyro.cli(main)
