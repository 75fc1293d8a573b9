"""Records a function's launches once, and replays them without the host's help."""

from collections.abc import Callable

import torch


def record(function: Callable[[], object], device: torch.device) -> Callable[[], None]:
    """A function that repeats on `device` what `function` launches. Recording runs nothing.

    Call `function` once beforehand, so that its kernels are loaded. Tensors that it allocates keep
    their addresses for as long as the result lives.
    """
    graph = torch.cuda.CUDAGraph()
    # Other threads, such as the viewer's, may go on using the GPU during the capture.
    with (
        torch.cuda.device(device),
        torch.cuda.graph(graph, stream=torch.cuda.Stream(device), capture_error_mode="thread_local"),
    ):
        function()
    return graph.replay
