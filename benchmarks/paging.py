"""What paging costs in quality and time, and saves in memory, beside training the scene whole.

    python benchmarks/paging.py DATA [--counts 1 8]
    python benchmarks/paging.py DATA --counts 1 --cap 24 --max-gaussians 100000000 --doubling 1008 --steps 8064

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

import torch
import tyro

from mottle import Trainer, TrainingState, evaluate, read_capture
from mottle.datasets.capture import Capture
from mottle.gpu.devices import choose_device
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import DensificationSchedule, Strategy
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


def train(capture: Capture, settings: TrainSettings, strategy: Strategy | None, scored: int | None) -> None:
    device, totals = choose_device(settings.device), Counter[str]()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with (
        patch.object(TrainingState, "swap", counted(TrainingState.swap, totals)),
        patch.object(PagedStep, "_survey", counted(PagedStep._survey, totals)),
    ):
        trainer, told = Trainer(capture, settings, strategy=strategy), time.perf_counter()
        for progress in trainer.run():
            if time.perf_counter() > told + 10:
                told = time.perf_counter()
                print(
                    f"  step {progress.step:,}: {progress.total:,} Gaussians, loss {progress.loss:.4f}",
                    flush=True,
                )
    peak = torch.cuda.max_memory_allocated(device) / 2**20 if device.type == "cuda" else 0
    state, record = trainer.state, trainer.record()
    print(
        *trainer.notes,
        f"--blocks {settings.blocks}: {state.scene_count():,} Gaussians, {state.capacity:,} rows on the device, "
        f"peak {peak:,.0f} MiB, {state.step:,} steps in {trainer.checkpoint().train_seconds:.1f} s. Paging: "
        f"{totals['_survey']:.1f} s to choose and {totals['swap']:.1f} s for {totals['swaps']:,} swaps, "
        f"{totals['bytes'] / 1e9:.1f} GB",
        sep="\n",
        flush=True,
    )
    if scored:
        names = [view.name for view in trainer.held_out]
        capture = replace(capture, test_names=frozenset(names[:: -(-len(names) // scored)]))
    options = {"max_size": trainer.limits.max_size, "background": settings.background, "device": device}
    scene = trainer.gaussians
    del trainer, state, progress
    gc.collect()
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
            start=0, full_at=0, stop=0.75, shortest_interval=doubling, most_growth=1
        )
        strategy = Guided(schedule)
    capture = read_capture(data)
    for count in counts:
        train(capture, replace(settings, blocks=count), strategy, scored)


if __name__ == "__main__":
    tyro.cli(main)
