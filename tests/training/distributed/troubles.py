"""What test_failures.py runs in other processes."""

import atexit
import os
import queue
import signal
import sys
import time
from unittest.mock import patch

import torch
import torch.distributed as dist

from mottle import InputError
from mottle.training.distributed import group as groups
from mottle.training.distributed import heartbeat
from mottle.training.distributed.launching import joined, loopback

TIMEOUT = 3  # seconds, in place of 180
_shared = {}


def prepare(barrier):
    os.environ["GLOO_SOCKET_IFNAME"] = loopback()
    _shared["barrier"] = barrier


def on_rank(meeting, rank, function):
    """`function` takes the group, and a queue of the errors with which the group would end the process."""
    reasons = queue.Queue()
    _shared["barrier"].wait()
    with patch.multiple(groups, TIMEOUT=TIMEOUT, GRACE=0.1):
        store = dist.FileStore(meeting, -1)
        group = groups.Group(store, rank, 2, torch.device("cpu"), sharers=2, give_up=reasons.put)
        try:
            return function(group, reasons)
        finally:
            group.close() if function is one_is_slow else group.abort(2)


def one_is_slow(group, reasons):
    time.sleep(1.3 * TIMEOUT * group.rank)
    counts = group.counts(group.rank)
    assert reasons.empty()
    return counts


def one_fails(group, reasons):
    return None if group.rank else str(reasons.get(timeout=60))


def one_goes_silent(group, reasons):
    """Its connections stay open, as when its machine has lost power."""
    if group.rank == 0:
        reason = str(reasons.get(timeout=60))
        _shared["barrier"].wait()
        return reason
    with patch.object(heartbeat, "_PERIOD", 60):
        _shared["barrier"].wait()


def lead_and_report_signals():
    signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM", flush=True))
    with joined("cpu", 2):
        print("connected", flush=True)
        sys.stdin.readline()


def lead_and_fail_under_nccl():
    """Shutting down hangs, whether Mottle asks for it or the interpreter's exit does."""
    dist.destroy_process_group = lambda: time.sleep(600)
    atexit.register(dist.destroy_process_group)
    try:
        with joined("cpu", 2) as group:
            group._nccl, group._idle = object(), False  # in the middle of a step
            print("connected", flush=True)
            sys.stdin.readline()
            raise InputError("The photo is damaged.")
    except InputError as error:
        print(f"mottle: {error}", file=sys.stderr)
        sys.exit(2)
