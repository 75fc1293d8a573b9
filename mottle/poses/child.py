"""Runs the solver in a process of its own: pycolmap's zlib clashes with Python's, and it can abort."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from mottle.errors import MottleError
from mottle.poses.job import Job, Outcome, Report

WORKER = "mottle.poses.worker"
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


def solve_in_child(job: Job, folder: Path, report: Report) -> Outcome:
    """Solve `job` with `folder` as the workspace. A model, if there is one, is left in `sparse/0` there."""
    job.write(folder)
    outcome = None
    # Not multiprocessing, which would run the caller's main module again.
    with (
        (folder / "log.txt").open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER, str(folder)],
            stdin=subprocess.PIPE,  # never written to: the child ends when this closes, however we end
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        ) as child,
    ):
        assert child.stdout is not None
        try:
            for line in child.stdout:
                if not line.endswith(b"\n"):  # cut short by a crash
                    break
                message = json.loads(line)
                if "outcome" in message:
                    outcome = Outcome(**message["outcome"])
                else:
                    report(*message["progress"])
            child.wait()
        finally:
            child.kill()
            child.wait()
    if outcome is None:
        raise SolverError(_why_it_ended(child.returncode, folder / "log.txt"))
    return outcome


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
