"""What each ingredient of the recipe is worth, and the density strategies beside each other.

python -m benchmarks training recipe DATA --holdout 8 [--seeds 3] [--only mcmc] [any flag of `mottle train`]
"""

import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import tyro

from mottle import Feature, Trainer, TrainSettings, evaluate, read_capture
from mottle.datasets.capture import Capture


class Variant(NamedTuple):
    """Fields to replace in the parts of a run."""

    settings: dict[str, Any] | None = None
    point_settings: dict[str, Any] | None = None
    hyperparameters: dict[str, Any] | None = None
    strategy: dict[str, Any] | None = None


VARIANTS = {
    "whole recipe": Variant(),
    "no stereo points": Variant(point_settings={"stereo_share": 0}),
    "faint, overlapping points": Variant(point_settings={"opacity": 0.1, "size": 1}),
    "no learning-rate decay": Variant(hyperparameters={"final_share": 1}),
    "parents drawn evenly": Variant(strategy={"sharpness": 0}),
    "children far apart": Variant(strategy={"child_offset": 1.35, "child_opacity": 0.6}),
    "no pruning by blend weight": Variant(strategy={"least_weight": 0}),
    "no clearance": Variant(strategy={"least_clearance": 0}),
    **{name: Variant(settings={"density": name}) for name in ("mcmc", "classic", "steepest")},
}


def main(
    data: Path,
    /,
    training: Annotated[TrainSettings, tyro.conf.arg(name="")],
    seeds: int = 3,
    only: tuple[str, ...] = (),
    points: int | None = None,
) -> None:
    """
    Args:
        data: A capture with held-out views.
        seeds: Runs of each variant; the median is printed.
        only: Names of variants; by default all.
        points: Keep so many of the capture's points, to go with a small --max-size.
    """
    capture = read_capture(data)
    rows = np.random.default_rng(0).permutation(len(capture.points))[:points]
    capture = replace(capture, points=capture.points[rows], point_colors=capture.point_colors[rows])
    print(f"{'':28}{'PSNR':>7}{'worst':>7}{'SSIM':>8}{'Gaussians':>11}{'seconds':>9}{'CPU s':>7}")
    for name in only or VARIANTS:
        runs = [train(capture, replace(training, seed=seed), VARIANTS[name]) for seed in range(seeds)]
        psnr, ssim, count, wall, cpu = (statistics.median(each) for each in zip(*runs, strict=True))
        worst = min(run[0] for run in runs)
        print(f"{name:28}{psnr:7.2f}{worst:7.2f}{ssim:8.4f}{count:11,.0f}{wall:9.1f}{cpu:7.1f}", flush=True)


def train(capture: Capture, settings: TrainSettings, variant: Variant) -> tuple[float, ...]:
    class Varied(Trainer):
        point_settings = replace(Trainer.point_settings, **variant.point_settings or {})

    change = Feature("variant", hyperparameters=lambda usual: replace(usual, **variant.hyperparameters or {}))
    trainer = Varied(capture, replace(settings, **variant.settings or {}), features=[change])
    trainer.method.strategy = replace(trainer.method.strategy, **variant.strategy or {})
    began = time.process_time()
    for _ in trainer.run():
        pass
    cpu = time.process_time() - began
    scores = evaluate(
        trainer.gaussians,
        capture,
        holdout=settings.holdout,
        max_size=trainer.limits.max_size,
        background=settings.background,
    )
    return scores["psnr"], scores["ssim"], scores["gaussians"], trainer.checkpoint().train_seconds, cpu


if __name__ == "__main__":
    tyro.cli(main)
