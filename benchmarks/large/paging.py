"""What paging costs in quality and time, and saves in memory, beside training the scene whole.

    python -m benchmarks large paging DATA [--counts 1 8]

"Paging" is the time in which rows were chosen and moved, and "GB" what came to the device. Peaks are the memory that
torch allocated on the GPU in training, photos included.
"""

import gc
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
import tyro

from mottle import Gaussians, Trainer, TrainingState, evaluate, read_capture
from mottle.datasets.capture import Capture, View
from mottle.gpu.devices import choose_device
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import DensificationSchedule, Strategy
from mottle.training.paging.culling import camera_table, first_seen, frustums
from mottle.training.paging.host_store import bounds_of
from mottle.training.paging.pager import PagedStep
from mottle.training.settings import TrainSettings


def counted(function: Callable[..., Any], totals: Counter[str]) -> Callable[..., Any]:
    def run(self: Any, *arguments: Any) -> Any:
        began = time.perf_counter()
        if function.__name__ == "swap":
            row = sum(table.nbytes for table in self.tables(slice(1)).values())
            totals.update(swaps=1, bytes=row * len(arguments[1]))
        result = function(self, *arguments)
        totals.update({function.__name__: time.perf_counter() - began})
        return result

    return run


def peak_of(device: torch.device) -> str:
    return (
        f"{torch.cuda.max_memory_allocated(device) / 2**20:,.0f} MiB" if device.type == "cuda" else "unknown"
    )


def seen_by(trainer: Trainer, views: list[View]) -> Gaussians:
    """All that those can draw, which spares copying a huge scene."""
    state = trainer.state
    cameras = camera_table(view.camera.relative_to(state.parameters.origin) for view in views)
    planes = frustums(cameras, cameras[:, None, -2:] * np.array([[-0.1], [1.1]]))
    spheres = bounds_of(state.gaussians), state.host_store.bounds
    masks = [first_seen(each, planes, state.budget) < len(views) for each in spheres]
    if sum(mask.sum() for mask in masks) > state.budget:
        return trainer.gaussians
    state.page_in(*masks)
    return trainer.method.baked(state.gaussians, state)


def train(capture: Capture, settings: TrainSettings, strategy: Strategy | None, scored: int | None) -> None:
    device, totals = choose_device(settings.device), Counter[str]()
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with (
        patch.object(TrainingState, "swap", counted(TrainingState.swap, totals)),
        patch.object(PagedStep, "_survey", counted(PagedStep._survey, totals)),
    ):
        trainer, told = Trainer(capture, settings, strategy=strategy), time.perf_counter()
        for progress in trainer.run():
            if time.perf_counter() > told + 8:
                told = time.perf_counter()
                print(
                    f"  step {progress.step:,}: {progress.total:,} Gaussians, peak {peak_of(device)}",
                    flush=True,
                )
    state, record = trainer.state, trainer.record()
    print(
        *trainer.notes,
        f"--blocks {settings.blocks}: {state.scene_count():,} Gaussians, {state.capacity:,} rows on the device, "
        f"peak {peak_of(device)}, {state.step:,} steps in {trainer.checkpoint().train_seconds:.1f} s. Paging: "
        f"{totals['_survey']:.1f} s to choose and {totals['swap']:.1f} s for {totals['swaps']:,} swaps, "
        f"{totals['bytes'] / 1e9:.1f} GB",
        sep="\n",
        flush=True,
    )
    if scored:
        views = trainer.held_out[:: -(-len(trainer.held_out) // scored)]
        capture = replace(capture, test_names=frozenset(view.name for view in views))
    options = {"max_size": trainer.limits.max_size, "background": settings.background, "device": device}
    scene = seen_by(trainer, views) if scored else trainer.gaussians
    scores = evaluate(scene, capture, holdout=settings.holdout, refined=record.refined_cameras, **options)
    print(f"  PSNR {scores['psnr']:.2f}, SSIM {scores['ssim']:.3f}", flush=True)


def main(
    data: Path,
    /,
    counts: tuple[int, ...] = (1, 8),
    cap: float | None = None,
    doubling: int | None = None,
    scored: int | None = None,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")] = TrainSettings(),
) -> None:
    """
    Args:
        data: A static capture.
        counts: The values of --blocks to train with.
        cap: GiB that torch may take on the GPU.
        doubling: Steps after which densification doubles the count, to reach a huge one in a short run.
        scored: Score only so many of the capture's own held-out views.
    """
    if cap:
        device = choose_device(settings.device)
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(cap * 2**30 / total, device)
    strategy = None
    if doubling:
        schedule = DensificationSchedule(
            start=0, full_at=0, stop=0.875, shortest_interval=doubling, most_growth=1
        )
        strategy = Guided(schedule)
    capture = read_capture(data)
    for count in counts:
        train(capture, replace(settings, blocks=count), strategy, scored)


if __name__ == "__main__":
    tyro.cli(main)
