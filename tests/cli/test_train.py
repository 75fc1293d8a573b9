"""train, eval, info, doctor and demo, as a user runs them."""

import json
import shutil
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest

from mottle import read_scene
from mottle.cli.main import main
from mottle.datasets import demo
from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import write_ply
from mottle.gpu import diagnosis
from mottle.training.startup import self_test
from tests.training.captures import TINY_FLAGS


@pytest.fixture(scope="module")
def run(tiny_capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a run"
    main(
        ["train", str(tiny_capture), "--out", str(folder), *TINY_FLAGS, "--holdout", "4", "--max-size", "48"]
    )
    return folder


def test_a_run_holds_its_files_and_eval_repeats_its_score(run, mottle, tiny_capture):
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["scored_on"], metrics["views"], metrics["steps"], metrics["device"]) == (
        "holdout",
        4,
        130,
        "cpu",
    )
    assert metrics["psnr"] > 20 and 0 < metrics["train_seconds"] < metrics["total_seconds"]
    assert imageio.imread(run / "previews" / "0.png").shape == (36, 96, 3)

    lone = shutil.copy(run / "scene.ply", run.parent / "lone.ply")
    explicit = [lone, tiny_capture, "--holdout", 4, "--max-size", 48, "--background", "white"]
    for arguments in ([run], explicit):
        scores = json.loads(mottle("eval", *arguments, "--device", "cpu", "--json")[1])
        assert (
            scores == {name: metrics[name] for name in scores}
            and {"psnr", "ssim", "gaussians"} <= scores.keys()
        )
    assert "were trained on" in mottle("eval", run, "--holdout", 3)[2]


def test_info(run, mottle, tiny_capture):
    capture, scene = (json.loads(mottle("info", path, "--json")[1]) for path in (tiny_capture, run))
    assert (capture["views"], capture["points"]) == (16, len(read_capture(tiny_capture).points))
    assert (scene["gaussians"], scene["sh_degree"]) == (
        json.loads((run / "metrics.json").read_text())["gaussians"],
        3,
    )
    assert "64x48: 16" in mottle("info", tiny_capture)[1]
    assert "views" in mottle("info", tiny_capture / "transforms_train.json")[1]


def test_with_no_split_every_view_trains_and_the_capture_is_untouched(mottle, tiny_capture, tmp_path):
    capture = shutil.copytree(tiny_capture, tmp_path / "capture")
    (capture / "transforms_test.json").unlink()
    before = {path: path.stat().st_mtime_ns for path in capture.rglob("*")}
    code, out, _ = mottle(
        "train", capture, "--out", tmp_path / "run", "--steps", 5, "--device", "cpu", "--tensorboard"
    )
    assert code == 0 and json.loads((tmp_path / "run" / "metrics.json").read_text())["scored_on"] == "train"
    assert all(
        words in out
        for words in ("64x48", "5 steps", "Expect", "CPU defaults", "mottle view", "mottle export")
    )
    assert before == {path: path.stat().st_mtime_ns for path in capture.rglob("*")}

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in log.Scalars("train/loss")] == [5] and log.Scalars("train/psnr")
    assert log.Scalars("losses/photometric")[0].value == log.Scalars("train/loss")[0].value


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train EMPTY --out NEW", ["EMPTY"]),
        ("train NEW --out NEW", ["NEW", "does not exist"]),
        ("train --out NEW", ["DATA"]),
        ("train DATA --out RUN", ["RUN", "--resume", "--overwrite"]),
        ("train DATA --out RUN --resume --overwrite", ["only one"]),
        ("train DATA --out RUN --resume --holdout 3", ["--holdout 4", "--start-from"]),
        ("train DATA --out RUN --resume --steps 5", ["step 130", "--steps"]),
        ("train DATA --out RUN --resume --max-gaussians 5", ["--max-gaussians"]),
        ("train DATA --out FILE", ["FILE", "--out"]),
        ("train DATA --out NEW --steps -1", ["--steps", "0 or more"]),
        ("train DATA --out NEW --holdout 1", ["--holdout", "2 or more"]),
        ("train DATA --out NEW --photo-memory nan", ["--photo-memory"]),
        ("train DATA --out NEW --device tpu", ["tpu", "cuda"]),
        ("train DATA --out NEW --device cuda:99", ["cuda"]),
        ("train DATA --out NEW --start-from FILE", ["FILE"]),
        ("demo --no-viewer --out PARENT", ["capture exists", "--overwrite"]),
        ("eval NEW", ["NEW", "does not exist"]),
        ("eval EMPTY RUN", ["EMPTY", "mottle train"]),
        ("export RUN a.mp4", ["mottle render"]),
        ("eval RUN EMPTY", ["EMPTY"]),
        ("eval RUN --max-size 0", ["--max-size"]),
        ("info EMPTY", ["EMPTY"]),
        ("info FILE", ["FILE"]),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_changes_nothing(
    line, words, mottle, run, tiny_capture, tmp_path
):
    paths = {
        "DATA": tiny_capture,
        "PARENT": tiny_capture.parent,
        "RUN": run,
        **{name: tmp_path / name.lower() for name in ("EMPTY", "NEW", "FILE")},
    }
    paths["EMPTY"].mkdir()
    paths["FILE"].write_text("not a scene")
    before = {path: path.read_bytes() for path in run.glob("[!.]*.*")}
    code, out, err = mottle(*(paths.get(word, word) for word in line.split()))
    assert (code, out, err.count("\n")) == (2, "", 1), err
    assert all(str(paths.get(word, word)) in err or word == "DATA" for word in words), err
    assert not paths["NEW"].exists() and before == {path: path.read_bytes() for path in run.glob("[!.]*.*")}


def test_overwrite_and_start_from_the_runs_own_scene(run, mottle, tiny_capture, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    assert (
        mottle(
            "train",
            tiny_capture,
            "--out",
            copy,
            "--overwrite",
            "--start-from",
            copy,
            *TINY_FLAGS,
            "--steps",
            0,
        )[0]
        == 0
    )
    metrics = json.loads((copy / "metrics.json").read_text())
    assert metrics["steps"] == 0 and metrics["psnr"] > 19  # seeds score 14


def test_doctor_passes_and_can_fail(mottle, monkeypatch):
    code, out, _ = mottle("doctor")
    assert code == 0 and "passed" in out
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))[
        "project"
    ]
    reported = {line.split()[1].rstrip(":") for line in out.splitlines() if line.startswith("extra")}
    assert reported == project["optional-dependencies"].keys() - {"all", "dev"}
    monkeypatch.setattr(self_test, "TOLERANCE", 0)
    code, out, _ = mottle("doctor")
    assert code == 1 and "FAILED" in out


def test_an_unusable_card_is_the_first_thing_said(mottle, monkeypatch, tmp_path, request):
    monkeypatch.setattr(diagnosis, "find_card", lambda: diagnosis.Card("GeForce RTX 4070", 585))
    monkeypatch.setattr(diagnosis.torch.version, "cuda", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    diagnosis.gpu_problem.cache_clear()
    request.addfinalizer(diagnosis.gpu_problem.cache_clear)
    doctor, train = mottle("doctor"), mottle("train", tmp_path / "nothing", "--out", tmp_path / "run")
    for text in (doctor[1], train[2]):
        assert all(words in text.splitlines()[0] for words in ("RTX 4070", "CPU only", "pip install"))
    assert doctor[0] == 1


def test_the_demo_takes_a_new_folder_each_time_and_its_run_can_move(mottle, monkeypatch, tmp_path):
    monkeypatch.setattr(
        demo, "write_demo_capture", partial(demo.write_demo_capture, views=8, width=40, height=30)
    )
    monkeypatch.chdir(tmp_path)
    assert [mottle("demo", "--no-viewer", "--steps", 10)[0] for _ in range(2)] == [0, 0]
    assert (tmp_path / "runs" / "demo" / "scene.ply").exists()
    moved = (tmp_path / "runs" / "demo-2").rename(tmp_path / "moved")
    assert json.loads(mottle("eval", moved, "--json")[1])["scored_on"] == "holdout"


def test_the_moving_demo_trains_resumes_and_scores(mottle, monkeypatch, tiny_rig, tmp_path):
    monkeypatch.setattr(demo, "write_moving_demo_capture", partial(shutil.copytree, tiny_rig))
    code, out, _ = mottle("demo", "--dynamic", "--no-viewer", "--steps", 20, "--out", tmp_path / "run")
    assert code == 0 and "12 frames in 1 s, with --motion linear" in out
    code, _, error = mottle("train", "--out", tmp_path / "run", "--resume", "--motion", "fourier")
    assert code == 2 and "cannot change to fourier" in error
    assert mottle("train", "--out", tmp_path / "run", "--resume", "--steps", 40)[0] == 0
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    scores = json.loads(mottle("eval", tmp_path / "run", "--json")[1])
    assert (scores["views"], metrics["steps"]) == (24, 40) and scores["psnr"] == pytest.approx(
        metrics["psnr"]
    )


def test_start_from_keeps_the_antialiased_mark_and_its_filter(run, mottle, tiny_capture, tmp_path):
    marked = replace(read_scene(run).gaussians, antialiased=True, filter_variance=0.3)
    write_ply(tmp_path / "a.ply", marked)
    line = "train", tiny_capture, "--out", tmp_path / "run", *TINY_FLAGS
    for more in (("--start-from", tmp_path / "a.ply", "--steps", 2), ("--resume", "--steps", 4)):
        assert mottle(*line, *more)[0] == 0
        scene = read_scene(tmp_path / "run").gaussians
        assert (scene.antialiased, scene.filter_variance) == (True, 0.3)


def test_train_says_which_depth_maps_it_found_and_how_it_reads_them(mottle, tiny_capture, tmp_path):
    capture = shutil.copytree(tiny_capture, tmp_path / "capture")
    views = read_capture(capture).split(None)[0]
    (capture / "depth").mkdir()
    for view in views[1:]:
        np.save(capture / "depth" / f"{view.path.stem}.npy", np.full((48, 64), 3.0))
    line = "train", capture, "--out", tmp_path / "run", *TINY_FLAGS, "--steps", 1, "--depths", "depth"
    code, out, _ = mottle(*line)
    assert code == 0
    assert (
        f"Found depth maps for {len(views) - 1} of {len(views)} training photos in {capture / 'depth'}" in out
    )
    assert "read as scaled depth" in out and "(chosen by --depth-kind auto)" in out
    assert f"There is none for {views[0].photo}" in out
