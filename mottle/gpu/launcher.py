"""The interface through which all kernels run, on a GPU or in the tests' emulator."""

import struct
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from mottle.gpu.source import Source

Blocks = tuple[int, int, int]
Grid = int | Blocks
_PLAIN = {int, type(None)}


class Kernel(NamedTuple):
    source: Source
    name: str  # of an `extern "C" __global__` function
    threads: int  # per block


class Launcher(Protocol):
    device: torch.device

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        """Queue the kernel on torch's current stream, compiling it on first use. An empty grid does nothing.

        A tensor arrives as a pointer, None as a null pointer, an int as `int` or `long long`, and a
        tuple as a struct of pointers and `long long`s.
        """


def zeros_like_each(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """In one launch."""
    zeros = [*map(torch.empty_like, tensors)]
    if filled := [each for each in zeros if each.numel()]:
        torch._foreach_zero_(filled)
    return zeros


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


def float_argument(value: float) -> int:
    """What to pass for a kernel's parameter of type `float`."""
    return int(np.float32(value).view(np.uint32))


class Arguments:
    """Reusable room for one kernel's arguments as CUDA takes them: `address` points at a pointer to each.

    A frame of `render` waits on the host, so the layout is worked out once, from a first call's arguments.
    """

    def __init__(self, example: Sequence[Any]) -> None:
        lengths = [len(argument) if isinstance(argument, tuple) else 1 for argument in example]
        self._words = array("q", bytes(8 * sum(lengths)))
        self._pack = struct.Struct(f"{sum(lengths)}q").pack_into
        base = self._words.buffer_info()[0]
        self._starts = list(accumulate((8 * length for length in lengths), initial=0))
        self._pointers = array("Q", (base + start for start in self._starts))
        self._structs = [index for index, argument in enumerate(example) if isinstance(argument, tuple)][::-1]
        self.address: int = self._pointers.buffer_info()[0]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def fill(self, arguments: Sequence[Any]) -> None:
        values = list(arguments)
        for index in self._structs:
            values[index : index + 1] = values[index]
        self._pack(
            self._words, 0, *[(each or 0) if type(each) in _PLAIN else each.data_ptr() for each in values]
        )

    def packer(self, layout: Sequence[tuple[int, int]]) -> Callable[[], bytes]:
        """A function that gives the present values as one block, each at its (offset, size) in bytes."""
        sources = np.zeros(max((offset + size for offset, size in layout), default=0), np.intp)
        for (offset, size), (start, end) in zip(layout, pairwise(self._starts), strict=True):
            taken = range(start, end)[:size]  # an `int` is a word's first half
            sources[offset : offset + len(taken)] = taken
        values = np.frombuffer(self._words, np.uint8)
        return lambda: values[sources].tobytes()
