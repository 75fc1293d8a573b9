"""Arrays for kernels to write, which training reuses from step to step."""

import math

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


class Workspace:
    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._addresses: dict[str, int] = {}

    def empty(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
        """An array that starts on a cache line. It overwrites the last one of the same name."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            spare = 0 if buffer is None else size // 4  # what has grown once will grow again
            buffer = np.empty(size + spare + _CACHE_LINE, np.uint8)
            address = buffer.ctypes.data
            skipped = -address % _CACHE_LINE
            buffer = self._buffers[name] = buffer[skipped:]
            self._addresses[name] = address + skipped
        return buffer[:size].view(dtype).reshape(shape)

    def holding(self, address: int, shape: tuple[int, ...]) -> np.ndarray | None:
        """The float32 array of that shape which begins at `address`, if that is one of these."""
        found = (name for name, start in self._addresses.items() if start == address)
        return next((self.empty(name, shape) for name in found), None)

    def zeros(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
        array = self.empty(name, shape, dtype)
        array.fill(0)
        return array
