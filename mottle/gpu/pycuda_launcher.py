"""Loads and launches the same compiled kernels through PyCUDA."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import pycuda.driver as pycuda
import torch
from cuda.bindings import driver

from mottle.errors import DeviceError
from mottle.gpu.compiler import compiled
from mottle.gpu.driver_launcher import DriverLauncher, checked
from mottle.gpu.launcher import Arguments, Blocks, Kernel
from mottle.gpu.source import Source

Made = TypeVar("Made")
_NON_BLOCKING = 1  # a stream that does not synchronise with the default one, as torch's own do not


class PyCudaLauncher(DriverLauncher):
    """Takes from its base the switch to torch's context, and each kernel's layout of arguments.

    PyCUDA hands the driver all arguments as one block of bytes, but has no call that tells where each belongs.
    """

    def __init__(self, device: torch.device, target: str | None = None) -> None:
        super().__init__(device, target)
        if checked(driver.cuDriverGetVersion())[0] < 12040:  # which added cuFuncGetParamInfo
            raise DeviceError(
                "MOTTLE_LAUNCHER=pycuda needs NVIDIA driver 550 or newer. Update it, or unset MOTTLE_LAUNCHER."
            )
        pycuda.init()
        self._primary = _kept(pycuda.Device(device.index).retain_primary_context())
        self._own_modules: dict[Source, Any] = {}
        self._prepared: dict[Kernel, tuple[Any, Callable[[], bytes]]] = {}
        self._beside: dict[int, tuple[Any, torch.cuda.Stream]] = {}  # by the handle of a stream of torch's

    def _queue(self, kernel: Kernel, function: Any, blocks: Blocks, room: Arguments, stream: int) -> None:
        try:
            if kernel not in self._prepared:
                self._prepared[kernel] = self._prepare(kernel, function, room)
            prepared, packed = self._prepared[kernel]
            if not stream:  # the default one, which PyCUDA calls None
                return prepared.prepared_async_call(blocks, (kernel.threads, 1, 1), None, packed())
            # PyCUDA launches only on streams that it made. One of those takes its turn within torch's, by an
            # event each way. While a graph is recorded the events become its edges, and cost nothing later.
            own, wrapped = self._stream_beside(stream)
            current = torch.cuda.current_stream(self.device)
            wrapped.wait_stream(current)
            prepared.prepared_async_call(blocks, (kernel.threads, 1, 1), own, packed())
            current.wait_stream(wrapped)
        except pycuda.Error as error:
            raise DeviceError(f"PyCUDA reported: {error}. Run `mottle doctor` to find the cause.") from error

    def _prepare(self, kernel: Kernel, function: Any, room: Arguments) -> tuple[Any, Callable[[], bytes]]:
        if kernel.source not in self._own_modules:
            image = compiled(kernel.source, self.target)
            self._own_modules[kernel.source] = self._make(lambda: pycuda.module_from_buffer(image))
        packed = room.packer([checked(driver.cuFuncGetParamInfo(function, i)) for i in range(len(room))])
        return self._own_modules[kernel.source].get_function(kernel.name).prepare(
            [f"{len(packed())}s"]
        ), packed

    def _stream_beside(self, handle: int) -> tuple[Any, torch.cuda.Stream]:
        """Each stream has its own, or one thread's launches would land in the graph that another records."""
        if handle not in self._beside:
            own = self._make(lambda: pycuda.Stream(_NON_BLOCKING))
            self._beside[handle] = own, torch.cuda.ExternalStream(own.handle, self.device)
        return self._beside[handle]

    def _make(self, constructor: Callable[[], Made]) -> Made:
        """PyCUDA makes things only in a context on its own stack, and aborts if a thread ends with one there."""
        self._primary.push()
        try:
            return _kept(constructor())
        finally:
            self._primary.pop()
            checked(driver.cuCtxSetCurrent(self._context))  # PyCUDA went back to the caller's, if it has one


def _kept(thing: Made) -> Made:
    """Never to be freed: graphs may still use it, and PyCUDA frees only on the thread that opened the context."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing
