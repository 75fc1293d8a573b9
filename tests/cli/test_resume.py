"""Runs survive signals, kills and a full disk, and go on to the very same scene."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import pytest

from mottle import InputError
from mottle.cli.main import main
from mottle.training.config.presets import PRESETS, Effort
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.run.folder import read_run
from mottle.training.run.saving import claimed
from tests.training.captures import TINY_FLAGS

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")

FLAGS = [*TINY_FLAGS, "--exposure", "on", "--refine-poses", "on", "--checkpoint-seconds", "0"]
WATCHED = (
    "files/writing.py",
    "checkpoint.py",
    "checkpointing.py",
    "saving.py",
    "loop.py",
    "densify/control.py",
    "state.py",
    "trainer.py",
    "ply/vertices.py",
    "ply/tables.py",
)


def train(arguments, number, after_lines, watched, most_bytes):
    """In a child: train, and send itself the signal once it has run so many lines of the watched files."""
    lines = 0

    def count(frame, event, _):
        nonlocal lines
        if "mottle" not in frame.f_code.co_filename or not frame.f_code.co_filename.endswith(watched):
            return None
        lines += event == "line"
        if lines == after_lines and event == "line":
            os.kill(os.getpid(), number)
        return count

    if most_bytes:
        import resource

        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.settrace(count)
    main(arguments)


def in_child(*arguments, number=0, after_lines=-1, watched=WATCHED, most_bytes=0):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mottle.cli.training_run", "mottle.training.cpu.stages", "scipy.spatial"])
    child = context.Process(
        target=train, args=(["train", *map(str, arguments)], number, after_lines, watched, most_bytes)
    )
    child.start()
    child.join()
    return child.exitcode


@pytest.fixture(scope="module")
def whole(tiny_capture, tmp_path_factory):
    """A run that nothing interrupted."""
    folder = tmp_path_factory.mktemp("whole")
    main(["train", str(tiny_capture), "--out", str(folder), *FLAGS])
    return folder


def assert_finishes_like(whole, folder, *arguments):
    main(["train", *map(str, arguments), "--out", str(folder), "--resume", "--device", "cpu"])
    for name in ("scene.ply", "run.json"):
        assert (folder / name).read_bytes() == (whole / name).read_bytes()
    assert {path.name for path in folder.iterdir()} - {".lock"} == {path.name for path in whole.iterdir()} - {
        ".lock"
    }


def test_twenty_kills_at_random_moments(whole, tiny_capture, tmp_path):
    moments, kills, folder = random.Random(0), 0, tmp_path / "run"
    while kills < 20:
        lines = moments.randrange(1, 2500)
        code = in_child(
            tiny_capture, "--out", folder, "--resume", *FLAGS, number=signal.SIGKILL, after_lines=lines
        )
        assert code in (0, -signal.SIGKILL)
        kills += code != 0
        if code == 0 or kills == 20:
            assert_finishes_like(whole, folder, tiny_capture, *FLAGS)
            shutil.rmtree(folder)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_the_middle_of_growth_saves_and_exits(number, whole, tiny_capture, tmp_path):
    code = in_child(
        tiny_capture,
        "--out",
        tmp_path,
        *FLAGS,
        number=number,
        after_lines=30,
        watched=("densify/control.py",),
    )
    assert code == 128 + number
    assert read_checkpoint(tmp_path / "checkpoint.npz").state.step == 50 and (tmp_path / "scene.ply").exists()
    assert_finishes_like(whole, tmp_path)  # with neither DATA nor the flags


def test_a_full_disk_leaves_the_last_checkpoint_that_fitted(whole, tiny_capture, tmp_path):
    assert in_child(tiny_capture, "--out", tmp_path, *FLAGS, most_bytes=500_000) == 2
    assert read_checkpoint(tmp_path / "checkpoint.npz").state.step == 40  # before the scene first grew
    assert_finishes_like(whole, tmp_path)


def test_a_disk_with_room_only_for_the_scene_keeps_that_and_resumes_from_it(whole, tiny_capture, tmp_path):
    assert in_child(tiny_capture, "--out", tmp_path, *FLAGS, most_bytes=300_000) == 2
    assert (tmp_path / "scene.ply").read_bytes() == (whole / "scene.ply").read_bytes()
    main(["train", "--out", str(tmp_path), "--resume", "--device", "cpu"])
    before, after = (json.loads((each / "metrics.json").read_text()) for each in (whole, tmp_path))
    assert after["psnr"] > before["psnr"]


def test_more_steps_extend_a_finished_run(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    main(
        [
            "train",
            "--out",
            str(folder),
            "--resume",
            "--steps",
            "300",
            "--max-gaussians",
            "2000",
            "--device",
            "cpu",
        ]
    )
    before, after = (json.loads((each / "metrics.json").read_text()) for each in (whole, folder))
    assert after["steps"] == 300 and after["gaussians"] > before["gaussians"]
    assert after["psnr"] > before["psnr"] + 1 and after["train_seconds"] > before["train_seconds"]


def test_a_run_of_format_version_1_opens_and_resumes(tiny_capture, tmp_path, capsys):
    """The folder is as that version wrote it. Never regenerate it: users have runs like it."""
    folder = shutil.copytree(Path(__file__).with_name("run-v1"), tmp_path / "run")
    shutil.copytree(tiny_capture, folder / "capture")
    state, recorded = (
        read_checkpoint(folder / "checkpoint.npz").state,
        json.loads((folder / "metrics.json").read_text()),
    )
    assert (state.step, state.count) == (100, 37) and state.camera_parameters[:, :9].all()
    main(["eval", str(folder), "--json"])
    assert json.loads(capsys.readouterr().out)["psnr"] == pytest.approx(recorded["psnr"], abs=0.05)
    main(["train", "--out", str(folder), "--resume", "--steps", "200"])
    assert json.loads((folder / "metrics.json").read_text())["psnr"] > recorded["psnr"]


def test_one_writer_at_a_time(whole, tiny_capture):
    with claimed(whole):
        assert in_child(tiny_capture, "--out", whole, "--overwrite", *FLAGS) == 2
    assert (whole / "scene.ply").exists()


def test_a_damaged_checkpoint_is_refused_by_name(whole, tmp_path):
    good, path, choices = (
        (whole / "checkpoint.npz").read_bytes(),
        tmp_path / "checkpoint.npz",
        random.Random(0),
    )
    for _ in range(20):
        at = choices.randrange(len(good) // 2, len(good) * 9 // 10)
        for damaged in (
            good[:at],
            good[:at] + bytes(byte ^ 255 for byte in good[at : at + 200]) + good[at + 200 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"checkpoint.npz is damaged.*--start-from"):
                read_checkpoint(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", '{"version": 99}')
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        read_checkpoint(path)


def test_another_preset_extends_a_run_and_another_strategy_is_refused(
    tiny_capture, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(PRESETS["cpu"], "fast", Effort(100, 1200, 32, 1))
    monkeypatch.setitem(PRESETS["cpu"], "quality", Effort(200, 1500, 400, 1))
    for flags, expected in (
        ([tiny_capture, "--preset", "fast"], (200, 32)),
        (["--resume", "--preset", "quality"], (400, 64)),
    ):
        main(["train", *map(str, flags), "--out", str(tmp_path), "--device", "cpu"])
        steps = read_checkpoint(tmp_path / "checkpoint.npz").state.step
        assert (steps, read_run(tmp_path / "run.json").settings["max_size"]) == expected
    with pytest.raises(SystemExit):
        main(["train", "--out", str(tmp_path), "--resume", "--density", "mcmc"])
    assert "--density guided, which cannot change" in capsys.readouterr().err
