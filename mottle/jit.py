"""How Numba compiles the CPU code, and how its cache on disk is kept honest."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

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
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _QuickCache(function)
    return compiled


class _QuickCache(FunctionCache):
    """Numba's own first imports all of its compiler, and SciPy. That takes a second, and stored code needs neither."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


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
