"""Tells a dead rank from a slow one."""

from __future__ import annotations  # some builds of torch have no distributed types

import os
import signal
import threading
from collections.abc import Callable
from enum import IntEnum

import torch
import torch.distributed as dist

from mottle.errors import MottleError
from mottle.training.distributed.failures import RankLostError, explaining

_PERIOD = 0.5  # seconds


class Status(IntEnum):
    WORKING = 0
    TERMINATED = 1  # it got SIGTERM, and works on until the leader has saved
    DONE = 2
    FAILED = 3


class Heartbeat:
    """A thread on each rank tells all the others its status, whatever the rank's main thread is doing.

    It has torch's default process group to itself, whose timeout is how long a rank may stay silent.
    """

    def __init__(self, on_loss: Callable[[MottleError], object], got_sigterm: Callable[[], bool]) -> None:
        """Its thread calls both. A SIGTERM that another rank got is sent on to the leader, which then saves."""
        self._status, self._on_loss, self._got_sigterm = Status.WORKING, on_loss, got_sigterm
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mottle-heartbeat", daemon=True)
        self._thread.start()

    def leave(self, status: Status) -> None:
        """Tell the others that this rank is done or has failed, which ends their heartbeats too."""
        self._status = status
        self._leaving.set()
        self._thread.join(4 * _PERIOD)

    def _run(self) -> None:
        try:
            self._beat()
        except (MottleError, RuntimeError) as error:
            self._on_loss(error if isinstance(error, MottleError) else RankLostError(str(error)))

    def _beat(self) -> None:
        heard, passed_on = [torch.tensor([0]) for _ in range(dist.get_world_size())], dist.get_rank() != 0
        while True:
            status = self._status or (Status.TERMINATED if self._got_sigterm() else Status.WORKING)
            with explaining("gloo"):
                dist.all_gather(heard, torch.tensor([int(status)]))
            statuses = torch.cat(heard).tolist()
            if Status.FAILED in statuses:
                raise RankLostError(f"rank {statuses.index(Status.FAILED)} failed")
            if Status.DONE in statuses:
                return
            if Status.TERMINATED in statuses and not passed_on and not self._leaving.is_set():
                passed_on = True
                os.kill(os.getpid(), signal.SIGTERM)
            self._leaving.wait(_PERIOD)
