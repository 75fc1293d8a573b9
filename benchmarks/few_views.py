"""`--views` beside plain training on the same photos, with every 8th held out.

python benchmarks/few_views.py DATA [--views 3 9] [--max-size PX]

Plain training has the default settings. It keeps any range of depths that the capture records, but not its points.
"""

from dataclasses import replace
from pathlib import Path

import tyro

import mottle
from mottle.datasets.capture import Capture


def score(name: str, capture: Capture, settings: mottle.TrainSettings) -> float:
    trainer = mottle.Trainer(capture, settings)
    for _ in trainer.run():
        pass
    scores = mottle.evaluate(trainer.gaussians, capture, holdout=8, max_size=trainer.limits.max_size)
    print(
        f"{len(trainer.views):2} views, {name:8} {scores['psnr']:.2f} dB  SSIM {scores['ssim']:.4f}  "
        f"{trainer.limits.steps:,} steps in {trainer.checkpoint().train_seconds:.1f} s",
        flush=True,
    )
    return scores["psnr"]


def main(data: Path, /, views: tuple[int, ...] = (3, 9), max_size: int | None = None, seed: int = 0) -> None:
    capture, settings = (
        mottle.read_capture(data),
        mottle.TrainSettings(holdout=8, max_size=max_size, seed=seed),
    )
    for count in views:
        same = replace(capture.with_few_views(count, 8), depth_range=capture.depth_range)
        plain, few = score("plain", same, settings), score("--views", capture, replace(settings, views=count))
        print(f"{count:2} views, gain     {few - plain:+.2f} dB")


if __name__ == "__main__":
    tyro.cli(main)
