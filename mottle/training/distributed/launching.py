"""Starts the ranks of `--gpus`, or joins those of torchrun. Run as a module, it is one of the former."""

from __future__ import annotations  # some builds of torch have no distributed types

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from mottle.errors import InputError, MottleError
from mottle.gpu.devices import choose_device
from mottle.training.distributed.group import PATIENCE, Group, RankLostError
from mottle.training.distributed.trainer import follow

_GRACE = 10  # seconds in which the leader should notice a death by itself; inside NCCL it cannot
_FAREWELL = 2  # seconds that the others get to end by themselves


def launched_ranks() -> int:
    """How many ranks torchrun has started; 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if {"RANK", "MASTER_ADDR"} <= os.environ.keys() else 1


def launcher_identity() -> str | None:
    """The same for each restart of a rank by one torchrun."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    agent = psutil.Process(os.getppid())
    return f"{socket.gethostname()} {agent.pid} {agent.create_time():.0f}"


def place(device: str, local_rank: int, local_size: int) -> tuple[torch.device, int]:
    """A rank's device, and how many ranks share it. A GPU named by its number is shared by all."""
    if device not in ("auto", "cuda"):
        return choose_device(device), local_size
    if local_size > (count := torch.cuda.device_count()):
        remedy = (
            f"Use at most {count}, or share one with --device cuda:0"
            if count
            else "Use --device cpu for CPU ranks"
        )
        raise InputError(f"{local_size} ranks need as many GPUs, and this machine has {count}. {remedy}.")
    return choose_device(f"cuda:{local_rank}"), 1


@contextmanager
def joined(device: str, gpus: int) -> Iterator[Group]:
    """The leader's group. Under torchrun the other ranks come here too, follow the leader, and exit."""
    if not dist.is_available():
        raise InputError(
            "This build of PyTorch has no torch.distributed. Install another, or leave out --gpus."
        )
    with ExitStack() as stack:
        group = _join_torchrun(device, gpus) if launched_ranks() > 1 else _start(device, gpus, stack)
        stack.callback(group.close)
        if group.rank:
            sys.exit(_follow(group))
        status = 1
        try:
            yield group
            status = 0
        except SystemExit:  # stopped and saved
            status = 0
            raise
        finally:
            with suppress(RankLostError):
                group.dismiss(["end", {"status": status}])


def _join_torchrun(device: str, gpus: int) -> Group:
    if gpus not in (1, launched_ranks()):
        raise InputError(
            f"torchrun has started {launched_ranks()} ranks, not --gpus {gpus}. Leave --gpus out."
        )
    chosen, sharers = place(
        device, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    )
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=PATIENCE)))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The ranks cannot meet ({error}). Check torchrun's addresses and ports.") from error
    return Group(_of_this_attempt(store), rank, size, chosen, sharers=sharers)


def _of_this_attempt(store: dist.Store) -> dist.Store:
    """The store may outlive a restart, with the addresses of the dead in it."""
    return dist.PrefixStore(f"attempt {os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _start(device: str, size: int, stack: ExitStack) -> Group:
    chosen, sharers = place(device, 0, size)
    meeting = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "ranks")
    os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback()))
    threads = max(torch.get_num_threads() // size, 1)
    stack.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(threads)
    others = [
        subprocess.Popen([sys.executable, "-m", __name__, *map(str, (meeting, rank, size, threads)), device])
        for rank in range(1, size)
    ]
    done = threading.Event()
    stack.callback(_reap, others)
    stack.callback(done.set)
    threading.Thread(target=_watch, args=(others, done), daemon=True).start()
    return Group(dist.FileStore(str(meeting), -1), 0, size, chosen, sharers=sharers)


def loopback() -> str:
    addresses = psutil.net_if_addrs()
    return next(
        (name for name in addresses if any(each.address == "127.0.0.1" for each in addresses[name])), "lo"
    )


def _watch(others: list[subprocess.Popen], done: threading.Event) -> None:
    while not done.wait(0.5):
        for rank, process in enumerate(others, 1):
            if process.poll() and not done.wait(_GRACE):
                print(
                    f"mottle: {RankLostError(f'rank {rank} ended with status {process.returncode}')}",
                    file=sys.stderr,
                )
                for other in others:
                    other.kill()
                os._exit(2)


def _reap(others: list[subprocess.Popen]) -> None:
    for process in others:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_FAREWELL)
        process.kill()
        process.wait()


def _leave_signals_to_the_leader() -> None:
    """It stops all ranks at one step, and saves."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _follow(group: Group) -> int:
    _leave_signals_to_the_leader()
    try:
        return follow(group)
    except RankLostError:  # the leader says so, unless it is the one
        if group.rank == 1:
            print("mottle: rank 1 lost touch with the others, and ends.", file=sys.stderr)
    except MottleError as error:
        time.sleep(2 * _FAREWELL)  # a leader with the same error says it once, and ends this process
        print(f"mottle: rank {group.rank}: {error}", file=sys.stderr)
    return 2


def _main(meeting: str, rank: int, size: int, threads: int, device: str) -> int:
    _leave_signals_to_the_leader()
    torch.set_num_threads(threads)
    chosen, sharers = place(device, rank, size)
    group = Group(dist.FileStore(meeting, -1), rank, size, chosen, sharers=sharers)
    try:
        return _follow(group)
    finally:
        group.close()


if __name__ == "__main__":
    _meeting, _rank, _size, _threads, _device = sys.argv[1:]
    sys.exit(_main(_meeting, int(_rank), int(_size), int(_threads), _device))
