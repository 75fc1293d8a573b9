"""The worker's life and death, with a script in the solver's place."""

import subprocess
import sys

import pytest
from filelock import FileLock

from mottle.poses import child
from mottle.poses.job import Job

WORKER = """
import os, sys, time, types
from pathlib import Path
from filelock import FileLock
from mottle.poses import job, worker

def reconstruct(_, folder, report):
    with FileLock(folder / "alive"):
        os.write(1, b"a library chatters\\n")
        report("working", 1, 2)
        {}

sys.modules["mottle.poses.reconstructing"] = types.SimpleNamespace(reconstruct=reconstruct)
worker.main(Path(sys.argv[1]))
"""
PARENT = """
from pathlib import Path
from mottle.poses import child, job
child.WORKER = "stand_in"
child.solve_in_child(job.Job([], 0), Path.cwd(), lambda *_: print("running", flush=True))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(child, "WORKER", "stand_in")

    def run(statement, report=lambda *_: None):
        (tmp_path / "stand_in.py").write_text(WORKER.format(statement))
        return child.solve_in_child(Job([], 0), tmp_path, report)

    return run


def test_progress_and_the_outcome_come_back(run):
    reports = []
    outcome = run("return job.Outcome(['\\xe9.jpg'])", lambda *progress: reports.append(progress))
    assert (outcome.registered, reports) == (["é.jpg"], [("working", 1, 2)])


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
