"""Commands under signals, closed pipes, full disks and names that would steer a terminal."""

import errno
import io
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from mottle import Trainer
from mottle.cli import info
from mottle.cli.streams import as_text
from mottle.training.run.checkpoint import read_checkpoint
from mottle.viewer import pictures
from tests.folders import contents

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, limits and names")
RESUME = "train --out run --resume --steps 300"


@pytest.fixture(autouse=True)
def _run(shell):
    shutil.copytree(Path(__file__).with_name("release-0.1.0") / "still", "run")


class Failing(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        raise OSError(self.number, os.strerror(self.number))


def saved_step():
    return read_checkpoint(Path("run/checkpoint.npz")).state.step


@pytest.fixture
def hang_up(monkeypatch):
    """The terminal closes as training begins."""
    run = Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda trainer: signal.raise_signal(signal.SIGHUP) or run(trainer))
    before = signal.signal(signal.SIGHUP, lambda *_: pytest.fail("SIGHUP would have killed the process"))
    yield
    signal.signal(signal.SIGHUP, before)


@posix
def test_a_closing_terminal_saves_the_run(shell, hang_up, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, Failing(errno.EIO))
    assert shell(RESUME)[0] == 129 and 40 < saved_step() < 300


@posix
def test_under_nohup_the_run_goes_on(shell, hang_up):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert shell(RESUME)[0] == 0 and saved_step() == 300


@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_a_closed_pipe_saves_the_run(shell, monkeypatch, name):
    scene = Path("run/scene.ply").read_bytes()
    monkeypatch.setattr(sys, name, Failing(errno.EPIPE))
    assert shell(RESUME)[0] == 141 and 40 < saved_step() < 300
    assert Path("run/scene.ply").read_bytes() != scene


@pytest.mark.parametrize(
    ("number", "status", "words"),
    [(None, 2, "it is closed"), (errno.ENOSPC, 2, "No space"), (errno.EPIPE, 141, "")],
)
def test_output_that_cannot_be_written_loses_no_work(shell, monkeypatch, number, status, words):
    monkeypatch.setattr(sys, "stdout", number and Failing(number))
    result, _, error = shell("export run a.ply")
    assert (result, error.count("\n")) == (status, bool(words)) and words in error and Path("a.ply").exists()


@posix
@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_a_video_on_a_full_disk_gets_one_message(shell, suffix):
    import resource

    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert shell("render run --out warm.png --width 16")[0] == 0  # any kernels are cached by now
    Path("warm.png").unlink()
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        status, _, error = shell(f"render run --out a.{suffix} --width 64 --frames 8")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, error.count("\n")) == (2, 1) and f"Cannot write a.{suffix}: File too large" in error
    assert contents() == before


def test_an_unwritable_place_is_refused_before_drawing(shell, monkeypatch):
    def deny(**_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", deny)  # a mode would not stop root
    monkeypatch.setattr(pictures, "picture_of", lambda *_: pytest.fail("the work began"))
    assert "Cannot write a.mp4: Permission denied" in shell("render run --out a.mp4")[2]


@posix
def test_sigterm_during_a_video_leaves_no_file(shell, monkeypatch):
    drawn, picture_of, before = [], pictures.picture_of, contents()

    def draw(*arguments):
        drawn.append(contents())
        if len(drawn) == 60:
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        return picture_of(*arguments)

    monkeypatch.setattr(pictures, "picture_of", draw)
    assert shell("render run --out a.mp4 --width 16 --frames 99")[0] == 143
    assert contents() == before and len(drawn) == 60


def test_a_lack_of_memory_gets_one_message(shell, monkeypatch):
    def allocate(_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(info, "_scene_facts", allocate)
    status, _, error = shell("info run")
    assert (status, error.count("\n")) == (2, 1) and "Memory ran out" in error


@posix
def test_escape_codes_in_a_name_are_shown_as_text(shell):
    name = "\x1b]0;title\x07\x9b2J"
    cameras = Path("run/capture/transforms_train.json")
    cameras.write_text(cameras.read_text().replace("images/001", "\\u001b]0;title\\u0007\\u009b2J"))
    for line in ("info run/capture", f"info {name}", "train run/capture --out new --steps 0"):
        printed = "".join(shell(line)[1:])
        assert r"\x1b]0;title\x07\x9b2J" in printed and not {"\x1b", "\x07", "\x9b"} & set(printed)
    assert as_text("caf\u00e9\tgnp\u202e.exe\rfake\r\n") == "caf\u00e9\tgnp\\u202e.exe\\rfake\r\n"
