"""The worker's life and death, with a script in the solver's place."""

import subprocess
import sys

import pytest
from filelock import FileLock

from mottle.poses.colmap import child

WORKER = """
import os, sys, time, types
from filelock import FileLock
import mottle.poses.colmap
from mottle.poses.colmap import worker

def work(progress, folder):
    with FileLock(folder / "alive"):
        os.write(1, b"a library chatters\\n")
        progress(1)
        {}

mottle.poses.colmap.mapping = types.SimpleNamespace(work=work)
worker.main()
"""
PARENT = """
from pathlib import Path
from mottle.poses.colmap import child
child.WORKER = "stand_in"
with child.running_colmap(Path.cwd()) as colmap:
    colmap.call("work", Path.cwd(), progress=lambda _: print("running", flush=True))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(child, "WORKER", "stand_in")

    def run(statement, progress=lambda _: None):
        (tmp_path / "stand_in.py").write_text(WORKER.format(statement))
        with child.running_colmap(tmp_path) as colmap:
            return [colmap.call("work", tmp_path, progress=progress) for _ in range(2)]

    return run


def test_progress_and_results_come_back_and_torch_is_never_loaded(run):
    reports = []
    assert run("return 'torch' in sys.modules", reports.append) == [False, False]
    assert reports == [1, 1]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("os.kill(os.getpid(), 9)", r"stopped \((signal|exit status) 9.*memory"),
        ("raise ValueError('Check failed')", "last words: ValueError: Check failed"),
        ("os.write(2, b'  what(): bad_alloc\\n*** Aborted\\n   @ 0x1\\n'); os._exit(3)", "bad_alloc"),
        ("raise ImportError('libGL.so.1')", "cannot be loaded.*libGL.*pip install"),
    ],
)
def test_a_crash_is_one_message(run, statement, message):
    with pytest.raises(child.SolverError, match=message):
        run(statement)


def test_an_interrupt_ends_the_child(run, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run("time.sleep(600)", interrupt)
    with FileLock(tmp_path / "alive", timeout=30) as lock:
        assert lock.is_locked


@pytest.mark.parametrize("platform", [sys.platform, "elsewhere"])
def test_the_child_dies_with_its_parent(tmp_path, platform):
    script = WORKER.format("time.sleep(120)").replace(
        "worker.main", f"sys.platform = {platform!r}; worker.main"
    )
    (tmp_path / "stand_in.py").write_text(script)
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip() == b"running"
        parent.kill()
    with FileLock(tmp_path / "alive", timeout=30) as lock:
        assert lock.is_locked
