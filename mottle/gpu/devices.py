"""Picks the device to work on."""

import os
import re

import torch

from mottle.errors import DeviceError, InputError
from mottle.gpu.choice import chosen_launcher
from mottle.gpu.diagnosis import gpu_problem
from mottle.gpu.memory import prevent_spilling


def choose_device(name: str) -> torch.device:
    """The device for "cpu", "cuda", "cuda:N" or "auto", which takes a working GPU if there is one."""
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if not match:
        raise InputError(f"--device {name} is not known; use auto, cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    count = torch.cuda.device_count()
    if index >= count > 0:
        raise InputError(f"--device {name} does not exist; the last GPU here is cuda:{count - 1}.")
    problem = gpu_problem(index)
    if problem is None and count > 0:
        chosen_launcher()  # fails now, and not after the photos are loaded
        device = torch.device("cuda", index)
        prevent_spilling(device)
        return device
    if name == "auto":
        return torch.device("cpu")
    raise DeviceError(
        problem or f"--device {name} needs an NVIDIA GPU, and none was found. Use --device cpu."
    )


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} of {os.cpu_count()} threads"


def sent(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """`values.to(like)`, which for a few numbers from the host would wait for all of a GPU's queued work."""
    return values.to(like, non_blocking=like.is_cuda)
