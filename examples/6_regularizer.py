"""Adds a loss on the Gaussians, which keeps them from growing into needles. Writes the run to run/."""

import sys

import torch

import mottle


def needles(step: mottle.StepContext) -> torch.Tensor:
    """How far the longest axis exceeds three times the shortest, in logarithms."""
    log_scales = step.gaussians.log_scales
    return 0.1 * (log_scales.amax(dim=1) - log_scales.amin(dim=1) - 1.1).relu().mean()


feature = mottle.Feature("needles", regularizer=needles)


def main(capture: mottle.Capture, steps: int = 600) -> mottle.Trainer:
    settings = mottle.TrainSettings(steps=steps, max_size=240, holdout=8)
    trainer = mottle.Trainer(capture, settings, features=[feature])
    for progress in trainer.run():
        if progress.step % 100 == 0:
            print(f"step {progress.step}: {progress.losses}")
    print(f"{trainer.finish('run')['psnr']:.1f} dB on held-out views")
    return trainer


if __name__ == "__main__":
    main(mottle.read_capture(sys.argv[1]) if sys.argv[1:] else mottle.demo_capture())
