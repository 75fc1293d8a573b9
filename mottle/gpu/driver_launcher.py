"""Launches kernels through the CUDA driver, in torch's context and on torch's streams."""

import threading
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from mottle.errors import DeviceError
from mottle.gpu.compiler import compiled, nvrtc_version, target_for
from mottle.gpu.launcher import Arguments, Blocks, Grid, Kernel
from mottle.gpu.source import Source

# The public call builds a Stream object, which takes as long as the launch itself.
_current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)


class DriverLauncher:
    def __init__(self, device: torch.device, target: str | None = None) -> None:
        """`target` overrides the card's own, as "compute_75" does to run the oldest code path."""
        nvrtc_version()  # fails with the remedy if the compiler is missing
        major, minor = torch.cuda.get_device_capability(device)
        self.device, self._index = device, device.index
        self.target = target or target_for(10 * major + minor)
        self._context = primary_context(device.index)
        self._modules: dict[Source, Any] = {}
        self._functions: dict[Kernel, tuple[Any, Arguments]] = {}
        self._lock = threading.Lock()  # a kernel's arguments have one place

    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None:
        blocks = (grid, 1, 1) if isinstance(grid, int) else grid
        if 0 in blocks:
            return
        if int(driver.cuCtxGetCurrent()[1]) != int(self._context):  # it is another card's, or there is none
            checked(driver.cuCtxPushCurrent(self._context))
            try:
                return self.launch(kernel, grid, *arguments)
            finally:
                driver.cuCtxPopCurrent()
        with self._lock:
            function, room = self._functions.get(kernel) or self._load(kernel, arguments)
            room.fill(arguments)
            self._queue(kernel, function, blocks, room, _current_stream(self._index))

    def _queue(self, kernel: Kernel, function: Any, blocks: Blocks, room: Arguments, stream: int) -> None:
        checked(driver.cuLaunchKernel(function, *blocks, kernel.threads, 1, 1, 0, stream, room.address, 0))

    def _load(self, kernel: Kernel, arguments: tuple[Any, ...]) -> tuple[Any, Arguments]:
        if kernel.source not in self._modules:
            (self._modules[kernel.source],) = checked(
                driver.cuModuleLoadData(compiled(kernel.source, self.target))
            )
        (function,) = checked(driver.cuModuleGetFunction(self._modules[kernel.source], kernel.name.encode()))
        self._functions[kernel] = function, Arguments(arguments)
        return self._functions[kernel]


@cache
def primary_context(index: int) -> Any:
    """The context in which torch works on that card."""
    return checked(driver.cuDevicePrimaryCtxRetain(*checked(driver.cuDeviceGet(index))))[0]


def checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceError(
            "The GPU has too little memory free (CUDA_ERROR_OUT_OF_MEMORY). Close other programs that use it, "
            "or choose another --device."
        )
    if result[0]:
        raise DeviceError(
            f"The CUDA driver reported {result[0].name}. Run `mottle doctor` to find the cause."
        )
    return result[1:]
