"""The interface through which all kernels run, on a GPU or in the tests' emulator."""

from array import array
from collections.abc import Sequence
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


class PackedArguments:
    """Kernel arguments as CUDA takes them: `address` points at one pointer per argument."""

    __slots__ = ("_pointers", "_words", "address")

    def __init__(self, arguments: Sequence[Any]) -> None:
        # A frame of `render` waits on the host, so this avoids a Python call per argument.
        values: list[Any] = []
        offsets = []
        for argument in arguments:
            offsets.append(8 * len(values))
            if isinstance(argument, tuple):
                values += argument
            else:
                values.append(argument)
        self._words = array(
            "q", [(each or 0) if type(each) in _PLAIN else each.data_ptr() for each in values]
        )
        base = self._words.buffer_info()[0]
        self._pointers = array("Q", [base + offset for offset in offsets])
        self.address: int = self._pointers.buffer_info()[0]
