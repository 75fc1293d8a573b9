"""Runs pycolmap in a process of its own: its zlib clashes with Python's, and it can abort."""

import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mottle.errors import MottleError

WORKER = "mottle.poses.colmap.worker"
_STACK_TRACE = re.compile(r"\s*(@|\*\*\*|PC:|$)")  # what COLMAP prints after the cause of a crash
_INSTALL = (
    "Run `pip install pycolmap`, which has wheels for x86-64 Linux and Windows and for Apple silicon, "
    "or solve the cameras with COLMAP and give the folder that holds `images` and `sparse`."
)


class SolverError(MottleError, RuntimeError):
    """pycolmap is missing or has crashed."""


def require_pycolmap() -> None:
    if find_spec("pycolmap") is None:
        raise SolverError(f"Solving camera poses needs pycolmap, which is not installed. {_INSTALL}")


class Colmap:
    """Calls the functions of `mapping` in the worker."""

    def __init__(self, child: subprocess.Popen[bytes], folder: Path) -> None:
        self._child, self.folder = child, folder

    def call(self, name: str, *arguments: Any, progress: Callable[[int], None] = lambda _: None) -> Any:
        requests, replies = self._child.stdin, self._child.stdout
        assert requests is not None and replies is not None
        with suppress(OSError):  # if it has ended, the reply will show that
            requests.write(pickle.dumps((name, arguments)))
            requests.flush()
        while True:
            try:
                finished, value = pickle.load(replies)
            except (EOFError, pickle.UnpicklingError):
                raise SolverError(_why_it_ended(self._child.wait(), self.folder / "log.txt")) from None
            if finished:
                return value
            progress(value)


@contextmanager
def running_colmap(folder: Path) -> Iterator[Colmap]:
    """Start the worker, which loads pycolmap while this process goes on. It keeps its files in `folder`."""
    # Not multiprocessing, which would run the caller's main module again.
    with (folder / "log.txt").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER],
            stdin=subprocess.PIPE,  # the child ends when this closes, however we end
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
    try:
        yield Colmap(child, folder)
    finally:
        child.kill()
        child.communicate()


def _why_it_ended(status: int, log: Path) -> str:
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    last = next((line.strip() for line in reversed(lines) if not _STACK_TRACE.match(line)), "")[:300]
    how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
    said = f" Its last words: {last.rstrip('.')}." if last else ""
    if last.startswith(("ImportError", "ModuleNotFoundError")):
        return f"pycolmap cannot be loaded.{said} {_INSTALL}"
    return (
        f"The pose solver, pycolmap, stopped ({how}).{said} The usual cause is a lack of memory or disk "
        "space: free some, or use fewer photos or --frames. Otherwise try another --seed."
    )
