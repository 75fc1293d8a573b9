"""Every pair of features either is in one of a few runs, where it must work, or is refused at the start.

A static scene on several ranks is in tests/cli/test_ranks.py.
"""

import re
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
import torch

from mottle.export.exporting import EXPORT_SUFFIXES, MOVING_SUFFIXES
from mottle.formats.reading import read_scene
from mottle.rasterizer import backends
from mottle.training.config.combinations import (
    ANCHORS,
    APPEARANCE,
    BATCH,
    BLOCKS,
    DEPTHS,
    GPUS,
    LM,
    ONE_CAMERA,
    REFUSED,
    RIG,
    SURFACE,
    SURFELS,
    VIEWS,
)
from mottle.training.run.folder import read_run
from tests.combinations.trials import FLAGS, FORMATS, KINDS, MASKS, RESUME, VIEWER, Trial, decibels, mottle
from tests.engines import engine_named

RUNS = {
    name: frozenset({*features, MASKS, RESUME, VIEWER})
    for name, features in {
        "lm": {LM, BATCH},
        "paged-all": {BLOCKS, SURFACE, SURFELS, DEPTHS, APPEARANCE, VIEWS, BATCH, GPUS},
        "static-all": {SURFACE, SURFELS, DEPTHS, APPEARANCE, VIEWS, BATCH, GPUS, LM},
        "anchors": {ANCHORS, BLOCKS, DEPTHS, BATCH},
        "rig-all": {RIG, SURFACE, DEPTHS, APPEARANCE, BATCH, GPUS},
        "camera-all": {ONE_CAMERA, SURFACE, DEPTHS, APPEARANCE, BATCH, GPUS},
    }.items()
}


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return tmp_path_factory.mktemp("captures")


def test_the_runs_hold_every_pair_that_is_not_refused():
    refused = {frozenset(pair) for pair in [*REFUSED, KINDS]}
    tried = {frozenset(pair) for features in RUNS.values() for pair in combinations(features, 2)}
    assert tried == {frozenset(pair) for pair in combinations(FLAGS, 2)} - refused


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("engine_name", ["cpu", "gpu"])
def test_a_run_trains_and_every_command_takes_it(engine_name, name, captures, tmp_path):
    trial = Trial(RUNS[name], captures, tmp_path, str(engine_named(engine_name).device))
    if engine_name == "gpu":
        trial.steps = 450  # it can be stopped only every 200
    trial.train().check_training()
    for suffix in FORMATS:
        trial.check_export(suffix)
    trial.check_compress()
    trial.check_eval()
    trial.check_render()
    trial.check_view()
    trial.check_mesh()  # last, as it skips without Open3D


@pytest.mark.parametrize("name", RUNS)
def test_no_flag_is_ignored_among_the_others(name, captures, tmp_path):
    def colors(features, folder):
        trial = Trial(features - {GPUS, RESUME, VIEWER}, captures, tmp_path / folder, steps=10).train()
        return read_scene(trial.out / "scene.ply").gaussians.sh

    with_all = colors(RUNS[name], "all")
    for flag in sorted(RUNS[name] - {*KINDS, BLOCKS, GPUS, MASKS, RESUME, VIEWER}):
        without = RUNS[name] - {flag, *[SURFELS] * (flag == SURFACE)}
        assert not torch.equal(colors(without, flag), with_all), flag


@pytest.mark.parametrize("name", RUNS)
def test_the_emulated_kernels_train_what_the_cpu_does(name, captures, tmp_path, monkeypatch):
    """On one rank, as other processes have no emulator. tests/training/distributed emulates several."""
    trial = Trial(RUNS[name] - {GPUS, RESUME, VIEWER}, captures, tmp_path / "cpu", steps=4).train()
    initial = replace(trial, out=tmp_path / "initial", steps=0).train()
    launcher, asked = engine_named("emulated").launcher, []
    with monkeypatch.context() as patch:
        patch.setattr(backends, "launcher_on", lambda device: asked.append(device) or launcher)
        emulated = replace(trial, out=tmp_path / "emulated").train()
    assert asked
    assert (
        decibels(emulated.pictures(), trial.pictures()) > decibels(initial.pictures(), trial.pictures()) + 15
    )


@pytest.mark.parametrize("pair", REFUSED, ids=lambda pair: " with ".join(pair).replace(GPUS, "ranks"))
def test_a_refused_pair_is_refused_before_any_work(pair, captures, tmp_path, monkeypatch):
    for slow in ("Trainer", "launching.joined", "saving.claimed"):
        monkeypatch.setattr(f"mottle.cli.training_run.{slow}", None)
    out, err = mottle(*Trial(frozenset(pair), captures, tmp_path / "run").command(), status=2)
    assert REFUSED[pair] in err and pair[1] in err and (out, err.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    "flags", ["--dynamic --optimizer lm", "--optimizer lm --blocks 2", "--depths nowhere"]
)
def test_no_poses_are_solved_for_a_run_that_would_be_refused(flags, captures, tmp_path, monkeypatch):
    monkeypatch.setattr("mottle.cli.poses.solve_with_progress", None)
    photos = Trial(frozenset(), captures, tmp_path).capture / "images"
    photos = shutil.copytree(photos, tmp_path / "photos", ignore=shutil.ignore_patterns("test*"))
    assert (
        flags.split()[-2] in mottle("train", photos, "--out", tmp_path / "run", *flags.split(), status=2)[1]
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("flags", ["--views 99", "--motion fourier"])
def test_a_run_that_cannot_begin_leaves_no_folder(flags, captures, tmp_path):
    mottle(*Trial(frozenset(), captures, tmp_path / "run").command(), *flags.split(), status=2)
    assert not (tmp_path / "run").exists()


def test_few_views_of_a_frozen_clip_are_scored_and_compressed_as_trained(captures, tmp_path):
    trial = Trial(frozenset({RIG, VIEWS}), captures, tmp_path, steps=30)
    mottle(*trial.command(), "--motion", "none")
    trial.check_eval()
    assert (
        "held-out" in mottle("compress", tmp_path, tmp_path / "a.mottle", "--steps", 0, "--device", "cpu")[0]
    )


def test_a_resumed_run_takes_a_flag_that_is_typed_at_its_default(captures, tmp_path):
    mottle(*Trial(frozenset({LM, BATCH}), captures, tmp_path, steps=0).command(), "--lm-pixels", 0.5)
    mottle("train", "--out", tmp_path, "--resume", "--steps", 2, "--optimizer", "adam", "--device", "cpu")
    settings = read_run(tmp_path / "run.json").settings
    assert [settings[name] for name in ("optimizer", "lm_pixels", "batch")] == ["adam", 1, 2]


def test_the_table_in_the_manual_is_that_of_the_code():
    lines = (
        (Path(__file__).parents[2] / "docs" / "reference" / "combinations.md")
        .read_text(encoding="utf-8")
        .splitlines()
    )
    (_, *columns), _, *rows = (
        [re.sub(r"\]\(.*\)|[\[`]", "", cell).strip() for cell in line.split("|")[1:-1]]
        for line in lines
        if line.startswith("|")
    )
    cells = {
        frozenset({row, column}): cell
        for row, *others in rows
        for column, cell in zip(columns, others, strict=True)
        if cell and row in FLAGS
    }
    assert {row[0] for row in rows} >= FLAGS.keys() and set(cells.values()) == {"yes", "no"}
    in_prose = {frozenset({ANCHORS, each}) for each in re.findall(r"`(\S+)`", lines[2].split("excludes")[1])}
    assert {pair for pair, cell in cells.items() if cell == "no"} | in_prose == {
        frozenset(pair) for pair in REFUSED
    }
    (formats,) = (row[0] for row in rows if "one frame" in row)
    assert formats.removeprefix("export to ").split(", ") == [
        each for each in FORMATS if each not in MOVING_SUFFIXES
    ]
    assert FORMATS == EXPORT_SUFFIXES


def test_depth_maps_are_found_again_from_another_folder(captures, tmp_path, monkeypatch):
    trial = Trial(frozenset(), captures, tmp_path, steps=2)
    monkeypatch.chdir(trial.capture)
    mottle(*trial.command(), "--depths", "depths")
    monkeypatch.chdir(tmp_path)
    assert (
        "Resuming at step 2" in mottle("train", "--out", ".", "--resume", "--steps", 4, "--device", "cpu")[0]
    )
