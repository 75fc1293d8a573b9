"""Repeats a function that draws with an `Adder`: as a CUDA graph on a GPU, and plainly elsewhere."""

from collections.abc import Callable

import torch

from mottle.gpu import graph
from mottle.rasterizer.additive.cuda import CudaAdder
from mottle.rasterizer.additive.stages import Adder

HEADROOM = 1.5  # over the most tile pairs seen


class Replay:
    """The first call runs at the host's pace, and measures the buffers for the later ones."""

    def __init__(self, function: Callable[[], None], adder: Adder, device: torch.device) -> None:
        self._function, self._device = function, device
        self._adder = adder if isinstance(adder, CudaAdder) else None
        self._recorded: Callable[[], None] | None = None

    def __call__(self) -> None:
        (self._recorded or self._function)()
        if self._adder and not self._recorded:
            self._record(self._adder, self._adder.take_most_pairs())

    def held(self) -> bool:
        """Whether the buffers held all that was drawn since this was last asked. If not, they grow."""
        if self._adder is None or (pairs := self._adder.take_most_pairs()) <= (self._adder.capacity or 0):
            return True
        self._record(self._adder, pairs)
        return False

    def _record(self, adder: CudaAdder, pairs: int) -> None:
        adder.capacity, self._recorded = int(HEADROOM * pairs) + 1, None
        on_gpu = self._device.type == "cuda"
        self._recorded = graph.record(self._function, self._device) if on_gpu else self._function
