"""Ranks that are slow, fail or get signals. The processes are real; NCCL and its errors are mocked."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from unittest.mock import patch

import psutil
import pytest
import torch
import torch.distributed as dist

from mottle import DeviceError
from mottle.training.distributed import group as groups
from mottle.training.distributed import launching
from mottle.training.distributed.failures import RankLostError, explaining
from mottle.training.distributed.group import Group
from tests.training.distributed import troubles

CPU = torch.device("cpu")
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    meetings, context = tmp_path_factory.mktemp("meetings"), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, troubles.prepare, (context.Barrier(2),)) as pool:

        def run(function):
            meeting = str(meetings / uuid.uuid4().hex)
            return list(pool.map(troubles.on_rank, 2 * [meeting], range(2), 2 * [function]))

        yield run


def test_a_rank_that_is_slower_than_the_timeout_is_waited_for(on_two_ranks):
    assert on_two_ranks(troubles.one_is_slow) == [[0, 1], [0, 1]]


def test_a_rank_that_is_stuck_as_in_nccl_is_ended_when_another_fails(on_two_ranks):
    assert "rank 1 failed" in on_two_ranks(troubles.one_fails)[0]


def test_a_rank_that_goes_silent_counts_as_dead(on_two_ranks):
    assert "died or stopped answering (Timed out" in on_two_ranks(troubles.one_goes_silent)[0]


@pytest.mark.parametrize(
    ("last_error", "kind", "remedy"),
    [
        (
            "Error while creating shared memory segment /dev/shm/nccl-a1 (size 9637888)",
            DeviceError,
            "--shm-size",
        ),
        (
            "Cuda failure 217 'peer access is not supported between these two devices'",
            DeviceError,
            "P2P_DISABLE=1,",
        ),
        ("Bootstrap : no socket interface found", DeviceError, "NCCL_SOCKET_IFNAME"),
        ("Cuda failure 35 'CUDA driver version is insufficient'", DeviceError, "NCCL_DEBUG=INFO to see"),
        ("socketProgress: Connection closed by remote peer node2<41234>", RankLostError, "--resume"),
    ],
)
def test_nccls_errors_keep_their_text_and_get_their_own_remedy(last_error, kind, remedy):
    text = f"NCCL error in: NCCLUtils.cpp:94, unhandled error. NCCL version 2.28.9\nLast error:\n{last_error}"
    with pytest.raises(kind) as caught, explaining("nccl"):
        raise RuntimeError(text)
    assert remedy in str(caught.value) and last_error in str(caught.value)


@pytest.fixture
def lone_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", launching.loopback())
    with closing(Group(dist.FileStore(str(tmp_path / "ranks"), -1), 0, 1, CPU)) as group:
        monkeypatch.setattr(dist, "new_group", lambda **_: None)
        yield group


def test_a_first_exchange_that_hangs_or_garbles_names_the_peer_to_peer_switch(lone_group, monkeypatch):
    lone_group._start_nccl()  # a sound one passes
    reasons, ended = [], threading.Event()
    monkeypatch.setattr(groups, "TIMEOUT", 0.05)
    monkeypatch.setattr(lone_group, "_give_up", lambda error: (reasons.append(str(error)), ended.set()))
    monkeypatch.setattr(lone_group, "pooled", lambda rows: ended.wait(60) and 0 * rows)
    with pytest.raises(DeviceError, match=r"arrived changed.*NCCL_P2P_DISABLE=1"):
        lone_group._start_nccl()
    assert "exchanged nothing" in reasons[0] and "NCCL_P2P_DISABLE=1" in reasons[0]


def test_followers_leave_ctrl_break_to_the_leader(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", 21, raising=False)
    with (
        patch.object(signal, "signal") as handle,
        patch.object(signal, "set_wakeup_fd", lambda fd, **_: None),
    ):
        launching._leave_signals_to_the_leader()
    handle.assert_any_call(21, signal.SIG_IGN)


@pytest.fixture
def start_job():
    processes = []

    def start(function):
        """The leader and its follower, once they have connected."""
        code = f"from {troubles.__name__} import {function.__name__} as lead; lead()"
        leader = psutil.Popen(
            [sys.executable, "-c", code],
            cwd=os.path.commonpath([troubles.__file__, launching.__file__]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        processes.append(leader)
        assert leader.stdout.readline() == "connected\n"
        processes.extend(leader.children())
        return processes

    yield start
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def ends_soon(process):
    deadline = time.monotonic() + 60  # a third of the timeout
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
    return True


@posix
def test_a_follower_passes_sigterm_on_and_does_not_outlive_its_leader(start_job):
    leader, follower = start_job(troubles.lead_and_report_signals)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        follower.send_signal(number)
    assert leader.stdout.readline() == "SIGTERM\n" and follower.status() != psutil.STATUS_ZOMBIE
    leader.kill()
    assert ends_soon(follower)


def test_a_follower_watches_its_leader_even_before_they_connect(monkeypatch):
    statuses, leader = [], subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    monkeypatch.setattr(launching, "exit_at_once", statuses.append)
    watch = threading.Thread(target=launching._watch_leader, args=(leader.pid,))
    watch.start()
    watch.join(0.1)
    assert statuses == []
    leader.communicate(b"\n")
    watch.join(60)
    assert statuses == [2]


def test_an_error_is_printed_and_ends_the_job_where_shutting_nccl_down_would_hang(start_job):
    leader, follower = start_job(troubles.lead_and_fail_under_nccl)
    output = leader.communicate("\n", timeout=60)[0]
    assert leader.returncode == 2 and "mottle: The photo is damaged." in output and ends_soon(follower)
