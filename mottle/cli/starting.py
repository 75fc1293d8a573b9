"""Shortens the seconds before a command can work."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mottle.gpu.early_start import open_in_background


@contextmanager
def first_imports(device: str | None) -> Iterator[None]:
    """Around the imports that bring in torch. Meanwhile `device` is opened, if it is a GPU.

    They make many objects that last, and looking for garbage among those takes a fifth of their time.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    if device:
        open_in_background(device)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
