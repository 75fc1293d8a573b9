"""Picks the device for a command, and says first if a GPU is going unused."""

import sys

import torch

from mottle.gpu import devices
from mottle.gpu.diagnosis import gpu_problem


def choose_device(name: str) -> torch.device:
    device = devices.choose_device(name)
    if name == "auto" and device.type == "cpu" and (problem := gpu_problem(0)):
        print(f"{problem}\nUntil then Mottle runs on the CPU, which is far slower.", file=sys.stderr)
    return device
