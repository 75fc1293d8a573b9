"""How Numba compiles the CPU code, and how its cache on disk is kept honest."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from (mottle[\w.]*) import", re.MULTILINE)

# Kernels never allocate, so Numba's reference counting (`_nrt`) would only slow them and their compilation.
# `fastmath` stays off: it would delete the tests for NaN and infinity.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use. It runs without the GIL.

    Numba notices edits to the kernel's own file only, yet bakes in functions and constants from
    others. It names cache files after the function, so the name gains a digest of those files too.
    """
    function.__qualname__ += "_" + source_digest(function.__module__, _ROOT)
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder is writable
        return numba.njit(function, nogil=True, **_OPTIONS)


@cache
def source_digest(module: str, root: Path) -> str:
    """A digest of `module` and of all the modules of Mottle that it imports, directly or not."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = root.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_bytes()
            waiting += [found.decode() for found in _IMPORT.findall(sources[name])]
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]
