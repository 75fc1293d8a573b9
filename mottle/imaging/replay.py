"""Repeats a function that draws with an `Adder`: as a CUDA graph on a GPU, and plainly elsewhere."""

from collections.abc import Callable

import torch

from mottle.gpu import graph
from mottle.rasterizer.additive.cuda import CudaAdder
from mottle.rasterizer.additive.stages import Adder

HEADROOM = 1.5  # over the most tile pairs seen


class Replay:
    """Give it the same function each time. The first call runs at the host's pace, and measures the buffers.

    It does not keep the function: in a cycle with that, a graph could be collected while another is recorded.
    """

    def __init__(self, adder: Adder, device: torch.device) -> None:
        self._adder, self._device = adder if isinstance(adder, CudaAdder) else None, device
        self._graph: Callable[[], None] | None = None

    def __call__(self, function: Callable[[], None]) -> None:
        if self._adder and self._adder.capacity is None:
            function()
            self._make_room(self._adder, self._adder.take_most_pairs())
        elif self._device.type == "cuda":
            self._graph = self._graph or graph.record(function, self._device)
            self._graph()
        else:
            function()

    def held(self) -> bool:
        """Whether the buffers held all that was drawn since this was last asked. If not, they grow."""
        if self._adder is None or (pairs := self._adder.take_most_pairs()) <= (self._adder.capacity or 0):
            return True
        self._make_room(self._adder, pairs)
        return False

    def _make_room(self, adder: CudaAdder, pairs: int) -> None:
        adder.capacity, self._graph = int(HEADROOM * pairs) + 1, None
