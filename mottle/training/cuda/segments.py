"""CUDA graphs for a step that the host must interrupt."""

from collections.abc import Callable

import torch

from mottle.gpu import graph

Segment = Callable[[], None]


class Segments:
    """Functions that run in the same order at every step, and may leave tensors for those after them.

    Each runs as it is the first time, which loads its kernels, and is replayed from then on.
    """

    def __init__(self, device: torch.device, use_graph: bool) -> None:
        self._device, self._use_graph = device, use_graph
        self._replays: dict[str, Segment | None] = {}  # by name, or a method would keep its step alive

    def run(self, segment: Segment) -> None:
        name = segment.__name__
        replay = self._replays.get(name)
        if replay is None and self._use_graph:
            loaded = name in self._replays
            self.forget(segment)
            replay = self._replays[name] = graph.record(segment, self._device) if loaded else None
        (replay or segment)()

    def forget(self, segment: Segment) -> None:
        """Its tensors move, so it and all that follow start again."""
        while segment.__name__ in self._replays:
            self._replays.popitem()
