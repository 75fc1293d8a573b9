"""Shortens the seconds before a command can work, and after it is done."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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


def end_quickly(main: object, status: int) -> None:
    """For a program whose `main` is about to return.

    Python would search all of torch for garbage several times, and then CUDA's libraries would take half a second to
    unload. So after work on a GPU the process leaves as soon as its threads and exit handlers are done.
    """
    gc.freeze()

    def leave() -> None:
        atexit.unregister(leave)
        if getattr(sys.modules["__main__"], "main", None) is main:  # and not a profiler, say, that has run it
            atexit._run_exitfuncs()
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(status)

    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        atexit.register(leave)
