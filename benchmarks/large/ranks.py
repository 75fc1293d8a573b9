"""Whole runs on one rank with batches of one, and beside them the same on several ranks or in batches.

    python -m benchmarks large ranks DATA --gpus 2 --device cuda:0
    python -m benchmarks large ranks DATA --batch 4 --steps 30000
    python -m benchmarks large ranks DATA --max-gaussians 40000000 --steps 1300

Scenes are scored in memory and never written, as 40 million Gaussians fill 10 GB. Memory is the most that torch held
on the first rank's GPU after initialisation, less the photos; the ranks' shards are equal.
"""

import gc
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
import tyro

from benchmarks.common.scoring import held_out_scores
from mottle import Trainer, read_capture
from mottle.training.distributed.launching import joined
from mottle.training.distributed.trainer import ShardedTrainer
from mottle.training.settings import TrainSettings

_LAST_SHARE = 0.7  # of the steps; densification is over by then


def report(name: str, trainer: Trainer) -> tuple[float, float]:
    """Returns the PSNR and the memory."""
    state, on_gpu = trainer.state, trainer.device.type == "cuda"
    if on_gpu:
        rows = *state.parameters.columns().values(), *state.moments.values(), state.statistics
        others = torch.cuda.memory_allocated(trainer.device) - sum(column.nbytes for column in rows)
        torch.cuda.reset_peak_memory_stats(trainer.device)
    most, late = 0, [(0, time.perf_counter())]
    for progress in trainer.run():
        most = max(most, progress.total)
        late.append((progress.step, time.perf_counter()))
        late = late if progress.step > _LAST_SHARE * progress.steps else late[-1:]
        for note in progress.notes:
            print(note)
    memory = torch.cuda.max_memory_allocated(trainer.device) - others if on_gpu else float("nan")
    (first, began), (last, ended) = late[0], late[-1]
    psnr = held_out_scores(trainer)["psnr"]
    print(
        f"{name:<18}{most:>14,}{last:>8,}{trainer.checkpoint().train_seconds:>9.1f}"
        f"{1000 * (ended - began) / max(last - first, 1):>15.2f}{memory / 2**20:>9.0f}{psnr:>7.2f}",
        *trainer.notes,
        flush=True,
    )
    return psnr, memory


def main(
    data: Path,
    /,
    gpus: int = 1,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")] = TrainSettings(holdout=8),
) -> None:
    """
    Args:
        data: A capture.
        gpus: Ranks of the second run.
    """
    capture = read_capture(data, masks=settings.masks, dynamic=settings.dynamic)
    print(f"{'':<18}most Gaussians   steps  seconds  ms, when full      MiB   PSNR")
    psnr, memory = report("1 rank, batch 1", Trainer(capture, replace(settings, batch=1)))
    gc.collect()
    name = f"{gpus} rank{'s' * (gpus > 1)}, batch {settings.batch}"
    if gpus > 1:
        with joined(settings.device, gpus) as group:
            other_psnr, other_memory = report(name, ShardedTrainer(group, capture, settings))
    elif settings.batch > 1:
        other_psnr, other_memory = report(name, Trainer(capture, settings))
    else:
        return
    print(f"{other_psnr - psnr:+.2f} dB, with {other_memory / memory:.0%} of the memory on a rank.")


if __name__ == "__main__":
    tyro.cli(main)
