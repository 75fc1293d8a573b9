"""Opens a card while PyTorch is being imported, since each takes up to a second. Imports no torch."""

import ctypes
import os
import re
from contextlib import suppress
from threading import Thread


def open_in_background(device: str) -> None:
    """Begin to make the context that torch will use for `device`, as `choose_device` reads it.

    Failures are left for `choose_device` to meet and to explain.
    """
    if match := re.fullmatch(r"auto|cuda(?::(\d{1,3}))?", device):
        os.environ.setdefault(
            "CUDA_MODULE_LOADING", "LAZY"
        )  # as torch would, but the driver reads it only once
        Thread(target=_open, args=(int(match[1] or 0),), name="open the GPU").start()


def _open(index: int) -> None:
    with suppress(OSError, AttributeError):
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        card, context = ctypes.c_int(), ctypes.c_void_p()
        if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(card), index) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card)
