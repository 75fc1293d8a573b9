"""Learns a number for each Gaussian, and saves it in run/scene.ply.

The number is blended like a colour, and compared with a label for each pixel. Here the label says whether the photo is
red there. Labels from a segmentation network would come in through `view_data`.
"""

import sys

import torch

import mottle


def mismatch(step: mottle.StepContext) -> torch.Tensor:
    red, green, blue = step.photo.unbind(dim=2)
    label = (red > torch.maximum(green, blue)) * step.alpha.detach()
    return 0.01 * (step.channels["labels"][..., 0] - label).square().mean()


feature = mottle.Feature(
    "labels",
    parameters={"red": mottle.Parameter(0.0, learning_rate=0.05, domain="gaussian", bounds=(0, 1))},
    channels=lambda step: step.gaussians.attributes["red"][:, None],
    loss=mismatch,
)


def main(capture: mottle.Capture, steps: int = 600) -> mottle.Trainer:
    settings = mottle.TrainSettings(steps=steps, max_size=240, holdout=8)
    trainer = mottle.Trainer(capture, settings, features=[feature])
    for _ in trainer.run():
        pass
    red = mottle.read_scene(trainer.save("run")).gaussians.attributes["red"]
    print(f"{int((red > 0.5).sum()):,} of the {len(red):,} saved Gaussians are red")
    return trainer


if __name__ == "__main__":
    main(mottle.read_capture(sys.argv[1]) if sys.argv[1:] else mottle.demo_capture())
