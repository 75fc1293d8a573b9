"""Records a function's launches once, and replays them without the host's help.

While one thread records, CUDA forbids every thread to wait for the whole device, and PyTorch allows no
second recording. So Mottle does such things only through this module, where they take turns. Launches,
replays and waits for a single stream take no turn, so autograd's own thread can take part in a recording.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_RECORDING = threading.RLock()


def record(function: Callable[[], object], device: torch.device) -> Callable[[], None]:
    """A function that repeats on `device` what `function` launches. Recording runs nothing.

    Call `function` once beforehand, so that its kernels are loaded. Tensors that it allocates keep
    their addresses for as long as the result lives.
    """
    with (
        _RECORDING,
        _garbage_collection_paused(),
        torch.cuda.device(device),
        torch.cuda.stream(torch.cuda.current_stream(device)),  # torch does not restore it if a capture fails
    ):
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as the viewer's, may go on using the GPU during the capture.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(device), capture_error_mode="thread_local"):
            function()
    return graph.replay


def synchronize(device: torch.device) -> None:
    """Wait for all the work on `device`, once no other thread is recording."""
    with _RECORDING:
        torch.cuda.synchronize(device)


def empty_cache() -> None:
    """Give PyTorch's unused GPU memory back to the driver, once no other thread is recording."""
    with _RECORDING:
        torch.cuda.empty_cache()


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """The collector might destroy an older graph, which is forbidden on a thread that is recording."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
