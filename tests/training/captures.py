"""A tiny capture, and training on it."""

from mottle.datasets.demo import write_demo_capture
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer

TINY = {"steps": 130, "max_gaussians": 1500, "background": "white", "device": "cpu"}
TINY_FLAGS = [part for name, value in TINY.items() for part in (f"--{name.replace('_', '-')}", str(value))]


def write_tiny_capture(folder):
    write_demo_capture(folder, views=16, width=64, height=48, points=600)
    return folder


def trained(capture, *, start=None, **settings):
    trainer = Trainer(capture, TrainSettings(**TINY | settings), start=start)
    for _ in trainer.run():
        pass
    return trainer
