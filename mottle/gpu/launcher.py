"""The interface through which all kernels run, on a GPU or in the tests' emulator."""

import struct
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import torch

from mottle.gpu.source import Source

Grid = int | tuple[int, int, int]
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


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


class Arguments:
    """Reusable room for one kernel's arguments as CUDA takes them: `address` points at a pointer to each.

    A frame of `render` waits on the host, so the layout is worked out once, from a first call's arguments.
    """

    def __init__(self, example: Sequence[Any]) -> None:
        lengths = [len(argument) if isinstance(argument, tuple) else 1 for argument in example]
        self._words = array("q", bytes(8 * sum(lengths)))
        self._pack = struct.Struct(f"{sum(lengths)}q").pack_into
        base = self._words.buffer_info()[0]
        self._pointers = array("Q", accumulate((8 * length for length in lengths), initial=base))
        self._structs = [index for index, argument in enumerate(example) if isinstance(argument, tuple)][::-1]
        self.address: int = self._pointers.buffer_info()[0]

    def fill(self, arguments: Sequence[Any]) -> None:
        values = list(arguments)
        for index in self._structs:
            values[index : index + 1] = values[index]
        self._pack(
            self._words, 0, *[(each or 0) if type(each) in _PLAIN else each.data_ptr() for each in values]
        )
