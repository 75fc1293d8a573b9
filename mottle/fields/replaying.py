"""Repeats a step of training as a CUDA graph. A field's kernels are short, and would otherwise wait for Python."""

from collections.abc import Callable

import torch

from mottle.gpu.graph import record

_WARM_UP = 2  # calls, in which kernels compile and an optimizer makes its state


def replayed(step: Callable[[], object], device: torch.device | str) -> Callable[[], None]:
    """A function that does what `step` does. On a GPU it is recorded after two calls, and replayed from then on.

    So `step` must change tensors in place, never wait for the GPU, and keep no state in Python. Give a torch optimizer
    `capturable=True`, and its learning rate as a tensor.
    """
    device, calls, replay = torch.device(device), 0, None

    def run() -> None:
        nonlocal calls, replay
        calls += 1
        with torch.autograd.set_multithreading_enabled(False):
            if replay is None and device.type == "cuda" and calls > _WARM_UP:
                replay = record(step, torch.empty(0, device=device).device)
            (replay or step)()

    return run
