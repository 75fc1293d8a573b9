"""Records a function's launches once, and replays them without the host's help.

While one thread records, CUDA forbids every thread to wait for the whole device, and PyTorch allows no
second recording. So Mottle does such things only through this module, where they take turns. Launches,
replays and waits for a single stream take no turn.
"""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

_RECORDING = threading.RLock()


class _Thread(threading.local):
    interrupt: Callable[[Callable[[], None]], None] | None = None  # while it records
    on_host = False


_thread = _Thread()


class Pool:
    """Memory for recordings that never replay at the same time, and leave no tensors for each other."""

    def __init__(self, device: torch.device) -> None:
        empty_cache()  # a recording cannot take over what PyTorch has cached, nor free it
        self._handle, self._device = torch.cuda.graph_pool_handle(), device
        self._stream = _recording_stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # PyTorch frees a pool with its last graph

    @contextmanager
    def capture(self, generators: Sequence[torch.Generator]) -> Iterator[Callable[[], None]]:
        """Yields what will replay the launches of the block."""
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        for generator in generators:
            graph.register_generator_state(generator)
        self._stream.wait_stream(current)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            # Other threads, such as the viewer's, may go on using the GPU during the capture.
            graph.capture_begin(self._handle, capture_error_mode="thread_local")
            try:
                yield graph.replay
            finally:
                self._latest, _earlier = graph, self._latest  # destroying a graph must wait for the end
                graph.capture_end()
        current.wait_stream(self._stream)


def record(
    function: Callable[[], object],
    device: torch.device,
    pool: Pool | None = None,
    generators: Sequence[torch.Generator] = (),
) -> Callable[[], None]:
    """A function that repeats on `device` what `function` launches. Recording runs nothing.

    Call `function` once beforehand, so that its kernels are loaded. Tensors that it allocates keep their addresses for
    as long as the result lives. It may draw random numbers from `generators`, and call `on_host`.
    """
    with _RECORDING, _garbage_collection_paused(), ExitStack() as capturing:
        memory = pool or Pool(device)
        parts = [capturing.enter_context(memory.capture(generators))]

        def interrupt(work: Callable[[], None]) -> None:
            capturing.close()
            parts.extend([work, capturing.enter_context(memory.capture(generators))])

        _thread.interrupt = interrupt
        try:
            function()
        finally:
            _thread.interrupt = None

    def replay() -> None:
        for part in parts:
            part()

    return replay


def on_host(work: Callable[[], None]) -> None:
    """Run `work`, which a graph cannot hold. In a recording it ends one graph, and runs before the next at each replay.

    So it must hand on its results in tensors that existed beforehand.
    """
    if _thread.interrupt:
        return _thread.interrupt(work)
    _thread.on_host = True
    try:
        work()
    finally:
        _thread.on_host = False


def is_on_host() -> bool:
    return _thread.on_host


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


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
