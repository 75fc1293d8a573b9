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
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from mottle.errors import InputError, MottleError
from mottle.gpu.devices import choose_device
from mottle.gpu.memory import is_out_of_memory
from mottle.training.distributed.failures import RankLostError, exit_at_once
from mottle.training.distributed.group import GRACE, TIMEOUT, Group
from mottle.training.distributed.trainer import follow

_FAREWELL = 2  # seconds that the others get to end by themselves
# A terminal sends these to all the ranks at once. Each system has only some of them.
_TERMINAL_SIGNALS = ("SIGINT", "SIGHUP", "SIGBREAK")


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
        if group.rank:
            sys.exit(_follow(group))
        status, failed = 0, False
        try:
            yield group
        except BaseException as error:
            status, failed = (
                _exit_status(error),
                not isinstance(error, SystemExit),
            )  # that has stopped and saved
            raise
        finally:
            if group.dismiss(["end", {"status": int(failed)}]) and not failed:
                group.close()
            else:
                group.abort(status)


def _exit_status(error: BaseException) -> int:
    """As the command line gives it."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(bool(error.code))
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return 2 if isinstance(error, MottleError) or is_out_of_memory(error) else 1


def _join_torchrun(device: str, gpus: int) -> Group:
    if gpus not in (1, launched_ranks()):
        raise InputError(
            f"torchrun has started {launched_ranks()} ranks, not --gpus {gpus}. Leave --gpus out."
        )
    chosen, sharers = place(
        device, int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    )
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=TIMEOUT)))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The ranks cannot meet ({error}). Check torchrun's addresses and ports.") from error
    got_sigterm = _leave_signals_to_the_leader() if rank else lambda: False
    return Group(_of_this_attempt(store), rank, size, chosen, sharers=sharers, got_sigterm=got_sigterm)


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
    command = [sys.executable, "-m", __name__, *map(str, (meeting, os.getpid(), size, threads)), device]
    others = [subprocess.Popen([*command, str(rank)]) for rank in range(1, size)]
    stack.callback(_reap, others)
    give_up, connected = partial(_end_all, others), threading.Event()
    threading.Thread(target=_watch_start, args=(others, connected, give_up), daemon=True).start()
    try:
        return Group(dist.FileStore(str(meeting), -1), 0, size, chosen, sharers=sharers, give_up=give_up)
    finally:
        connected.set()


def loopback() -> str:
    addresses = psutil.net_if_addrs()
    return next(
        (name for name in addresses if any(each.address == "127.0.0.1" for each in addresses[name])), "lo"
    )


def _watch_start(
    others: list[subprocess.Popen], connected: threading.Event, give_up: Callable[[MottleError], object]
) -> None:
    """Until the ranks have connected, there is no heartbeat."""
    while not connected.wait(0.5):
        for rank, process in enumerate(others, 1):
            if process.poll() and not connected.wait(GRACE):
                give_up(RankLostError(f"rank {rank} ended with status {process.returncode}"))


def _watch_leader(leader: int) -> None:
    """However the leader ends, and even before the ranks have connected, this one must free its GPU."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(leader)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    exit_at_once(2)


def _end_all(others: list[subprocess.Popen], error: MottleError) -> None:
    for process in others:
        process.kill()
    exit_at_once(2, str(error))


def _reap(others: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + _FAREWELL
    for process in others:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        process.kill()
        process.wait()


def _leave_signals_to_the_leader() -> Callable[[], bool]:
    """It stops all ranks at one step and saves, for which it needs them alive.

    The result tells whether SIGTERM has come since the last call. A Python handler would not run while this
    rank waits in an exchange, but the wake-up socket is written at once.
    """
    for name in _TERMINAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, lambda *_: None)

    def got_sigterm() -> bool:
        try:
            return signal.SIGTERM in reader.recv(64)
        except BlockingIOError:
            return False

    return got_sigterm


def _follow(group: Group) -> int:
    """Do as the leader says, and leave the group. Returns the exit status."""
    status = 1
    try:
        status = follow(group)
    except RankLostError:  # the leader says so, unless it is the one
        status = 2
        if group.rank == 1:
            print("mottle: rank 1 lost touch with the others, and ends.", file=sys.stderr)
    except SystemExit as dismissal:
        status = _exit_status(dismissal)
    except Exception as error:
        if (status := _exit_status(error)) == 1:
            raise
        time.sleep(2 * _FAREWELL)  # a leader with the same error says it once, and ends this process
        print(f"mottle: rank {group.rank}: {error}", file=sys.stderr)
    finally:
        if status:
            group.abort(status)
        else:
            group.close()
    return status


def _main(meeting: str, leader: int, size: int, threads: int, device: str, rank: int) -> int:
    got_sigterm = _leave_signals_to_the_leader()
    threading.Thread(target=_watch_leader, args=(leader,), daemon=True).start()
    torch.set_num_threads(threads)
    try:
        chosen, sharers = place(device, rank, size)
        store = dist.FileStore(meeting, -1)
        group = Group(
            store, rank, size, chosen, sharers=sharers, give_up=_end_quietly, got_sigterm=got_sigterm
        )
    except MottleError as error:
        print(f"mottle: rank {rank}: {error}", file=sys.stderr)
        return 2
    return _follow(group)


def _end_quietly(_: MottleError) -> None:
    """The leader, which shares this terminal, says why."""
    exit_at_once(2)


if __name__ == "__main__":
    _meeting, _leader, _size, _threads, _device, _rank = sys.argv[1:]
    sys.exit(_main(_meeting, int(_leader), int(_size), int(_threads), _device, int(_rank)))
