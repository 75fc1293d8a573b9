"""What each feature or densification strategy costs: whole runs with it, beside the default run.

    python -m benchmarks training features DATA [--only default surface] [--profile] [any flag of `mottle train`]

A short run of each comes first, so that no time is spent compiling. The features of one's own are those in examples/.
"""

import runpy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import torch
import tyro

from benchmarks import ROOT
from benchmarks.common.scoring import held_out_scores
from mottle import Capture, Feature, Trainer, TrainSettings, read_capture

BUILT_IN: dict[str, dict[str, Any]] = {
    "default": {},
    "surface": {"surface": True},
    "surfels": {"surface": True, "surfels": True},
    "neural": {"appearance": "neural"},
    "anchors": {"model": "anchors"},
    "views": {"views": 12},
    "batch": {"batch": 4},
    **{name: {"density": name} for name in ("mcmc", "classic", "steepest")},
}
EXAMPLES = {path.stem.split("_", 1)[1]: path for path in ROOT.glob("examples/*.py")}
OWN = ("regularizer", "attribute", "learned_background", "color_matrix")


def trainer_for(name: str, capture: Capture, settings: TrainSettings) -> Trainer:
    features: Sequence[Feature] = [runpy.run_path(str(EXAMPLES[name]))["feature"]] if name in OWN else []
    return Trainer(capture, replace(settings, **BUILT_IN.get(name, {})), features=features)


def report(name: str, trainer: Trainer) -> None:
    for _ in trainer.run():
        pass
    seconds, steps = trainer.checkpoint().train_seconds, trainer.limits.steps
    scores = held_out_scores(trainer)
    print(
        f"{name:20}{steps:8,}{scores['gaussians']:11,}{seconds:9.2f}{1000 * seconds / steps:11.3f}",
        f"{scores['psnr']:6.2f}",
        *trainer.notes,
        flush=True,
    )


def report_profile(trainer: Trainer) -> None:
    """Of the steps of one report near the run's end. Under the profiler they are not replayed from a graph."""
    run = trainer.run()
    first = next(progress.step for progress in run if progress.step > 0.8 * progress.steps)
    with torch.profiler.profile() as profiler:
        (progress,) = islice(run, 1)
    print(f"Over {progress.step - first} steps:")
    print(profiler.key_averages().table("self_device_time_total", 45, max_name_column_width=70))


def main(
    data: Path,
    /,
    training: Annotated[TrainSettings, tyro.conf.arg(name="")],
    only: tuple[str, ...] = (),
    profile: bool = False,
) -> None:
    """
    Args:
        data: A static capture with held-out views.
        only: Names of the rows to run; by default all.
        profile: List the time of each stage and kernel, in place of the table.
    """
    capture = read_capture(data)
    print(f"{'':20}{'steps':>8}{'Gaussians':>11}{'seconds':>9}{'ms a step':>11}{'PSNR':>7}")
    for name in only or (*BUILT_IN, *OWN):
        if profile:
            report_profile(trainer_for(name, capture, training))
        else:
            list(trainer_for(name, capture, replace(training, steps=300)).run())
            report(name, trainer_for(name, capture, training))


if __name__ == "__main__":
    tyro.cli(main)
