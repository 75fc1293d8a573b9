"""Keeps the viewer's GPU work out of the trainer's queue."""

from contextlib import AbstractContextManager, nullcontext

import torch

from mottle.scene.gaussians import Gaussians


def own_stream(device: torch.device) -> AbstractContextManager[object]:
    """A context whose work does not wait behind training steps that are already queued."""
    return (
        torch.cuda.stream(torch.cuda.Stream(device, priority=-1)) if device.type == "cuda" else nullcontext()
    )


def settled(gaussians: Gaussians) -> Gaussians:
    """The Gaussians once this thread's work on them is done, so that another stream may read them."""
    if gaussians.device.type == "cuda":
        torch.cuda.current_stream(gaussians.device).synchronize()
    return gaussians.map(torch.Tensor.detach)
