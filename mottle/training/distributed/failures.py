"""Says why ranks could not talk, and ends a process that cannot end by itself."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from mottle.errors import DeviceError, MottleError
from mottle.gpu.memory import is_out_of_memory

PEER_TO_PEER_REMEDY = (
    "Some boards cannot copy straight from one GPU to another: set NCCL_P2P_DISABLE=1, and run it again."
)
_NCCL_LOST_RANK = re.compile(r"ncclRemoteError|remote process exited|Connection (closed|reset)|Broken pipe")
_NCCL_REMEDIES = {
    r"shared memory|dev/shm|posix_fallocate": (
        "NCCL needs more shared memory than there is, and Docker gives only 64 MB: start the container with "
        "--shm-size=1g, or set NCCL_SHM_DISABLE=1."
    ),
    r"(?i)peer access|\bp2p": PEER_TO_PEER_REMEDY,
    r"(?i)socket|interface": "Set NCCL_SOCKET_IFNAME to the network interface that joins the machines.",
    r"": "Set NCCL_DEBUG=INFO to see the cause. On some boards NCCL_P2P_DISABLE=1 helps.",
}
_EXITING = threading.Lock()


class RankLostError(MottleError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Another rank died or stopped answering ({cause}), so the job ends. "
            "Its last checkpoint is whole: run the same command with --resume."
        )


@contextmanager
def explaining(backend: str) -> Iterator[None]:
    """Turns the errors of "gloo" or "nccl" into Mottle's. A shortage of memory stays as it is."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        text = " ".join(str(error).split())
        if backend == "gloo":  # which begins with its source line, and ends with general advice
            raise RankLostError(text.split("] ", 1)[-1].split(". ")[0]) from error
        if _NCCL_LOST_RANK.search(text):
            raise RankLostError(text) from error
        remedy = next(remedy for words, remedy in _NCCL_REMEDIES.items() if re.search(words, text))
        raise DeviceError(f"The GPUs cannot exchange data. {remedy} NCCL reported: {text}") from error


def exit_at_once(status: int, message: str | None = None) -> NoReturn:
    """End the process from any thread, without the clean-up that would wait for a rank that is gone."""
    with _EXITING:  # never released, so that only one thread speaks
        with suppress(OSError, ValueError):  # the terminal may be gone too
            if message:
                print(f"mottle: {message}", file=sys.stderr)
            sys.stderr.flush()
            sys.stdout.flush()
        os._exit(status)
