"""Learns a colour matrix for each photo, for cameras that mix the colours differently. Writes the run to run/.

The matrices are dropped at the end. A loss draws them toward the identity, so the scene keeps the photos' average look.
"""

import sys

import torch

import mottle


def mix(step: mottle.StepContext) -> None:
    change = step.parameters["color_change"]  # this photo's own
    step.color = step.color + step.color @ change
    step.losses["color_change"] = 0.01 * change.square().sum()


change = mottle.Parameter(torch.zeros(3, 3), learning_rate=0.02, domain="view")
feature = mottle.Feature("color matrix", {"color_change": change}, after=mix)


def main(capture: mottle.Capture, steps: int = 600) -> mottle.Trainer:
    settings = mottle.TrainSettings(steps=steps, max_size=240, holdout=8, exposure="off")
    trainer = mottle.Trainer(capture, settings, features=[feature])
    for _ in trainer.run():
        pass
    print(f"{trainer.finish('run')['psnr']:.1f} dB on held-out views")
    return trainer


if __name__ == "__main__":
    main(mottle.read_capture(sys.argv[1]) if sys.argv[1:] else mottle.demo_capture())
