"""pycolmap's process: `python -m mottle.poses.colmap.worker`. See child.py for the other end."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import zlib  # noqa: F401 (loaded before pycolmap, whose own `deflate` would otherwise take its place)
from queue import SimpleQueue
from typing import Any

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # Replies get a descriptor of their own, and whatever a library prints goes to the log.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    from mottle.poses.colmap import mapping

    requests = _listen()  # after the imports: on Windows a pending read blocks the loading of libraries

    def send(finished: bool, value: Any) -> None:
        replies.write(pickle.dumps((finished, value)))
        replies.flush()

    while True:
        name, arguments = requests.get()
        send(True, getattr(mapping, name)(lambda done: send(False, done), *arguments))


def _listen() -> SimpleQueue[tuple[str, tuple[Any, ...]]]:
    """The parent's requests. This process ends with the parent, also in the middle of one."""
    requests: SimpleQueue[tuple[str, tuple[Any, ...]]] = SimpleQueue()

    def read() -> None:
        try:
            with os.fdopen(os.dup(0), "rb") as stream:
                while True:
                    requests.put(pickle.load(stream))
        finally:
            os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    if sys.platform == "linux":  # at once, even while a call into pycolmap holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return requests


if __name__ == "__main__":
    main()
