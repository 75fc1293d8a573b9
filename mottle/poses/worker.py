"""The solver's process: `python -m mottle.poses.worker FOLDER`. See child.py for the other end."""

import ctypes
import json
import os
import signal
import sys
import threading
import zlib  # noqa: F401 (loaded before pycolmap, whose own `deflate` would otherwise take its place)
from dataclasses import asdict
from pathlib import Path

from PIL import Image  # noqa: F401 (likewise)

from mottle.poses.job import Job

_PR_SET_PDEATHSIG = 1


def main(folder: Path) -> None:
    # Messages get a descriptor of their own, and whatever a library prints goes to the log.
    messages = os.fdopen(os.dup(1), "w", buffering=1, encoding="ascii")
    os.dup2(2, 1)
    from mottle.poses.reconstructing import reconstruct

    _end_with_parent()  # after the imports: on Windows a pending read blocks the loading of libraries

    def send(**message: object) -> None:
        messages.write(json.dumps(message) + "\n")

    outcome = reconstruct(Job.read(folder), folder, lambda *progress: send(progress=progress))
    send(outcome=asdict(outcome))


def _end_with_parent() -> None:
    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # at once, even while a call into pycolmap holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
