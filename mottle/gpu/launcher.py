"""The interface through which all kernels run, on a GPU or in the tests' emulator."""

import struct
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mottle.gpu.source import Source

Grid = int | tuple[int, int, int]


class Kernel(NamedTuple):
    source: Source
    name: str  # of an `extern "C" __global__` function
    threads: int  # per block


class Launcher(Protocol):
    device: torch.device

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        """Queue the kernel on torch's current stream, compiling it on first use. An empty grid does nothing.

        A tensor arrives as a pointer, None as a null pointer, an int as `int` or `long long`, a float
        as `float`, and a tuple as a struct of pointers and `long long`s.
        """


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)


class PackedArguments:
    """Kernel arguments as CUDA takes them: `address` points at one pointer per argument."""

    __slots__ = ("_pointers", "_words", "address")

    def __init__(self, arguments: Sequence[Any]) -> None:
        words, starts = array("q"), []
        for argument in arguments:
            starts.append(len(words))
            if isinstance(argument, tuple):
                words.extend(map(_word, argument))
            else:
                words.append(_word(argument))
        base = words.buffer_info()[0]
        self._words, self._pointers = words, array("Q", [base + 8 * start for start in starts])
        self.address: int = self._pointers.buffer_info()[0]


def _word(value: Tensor | int | float | None) -> int:
    if isinstance(value, Tensor):
        return value.data_ptr()
    if isinstance(value, float):
        return int.from_bytes(struct.pack("<f", value), "little")
    return value or 0
