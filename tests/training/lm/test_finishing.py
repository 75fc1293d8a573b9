"""Whole runs with `--optimizer lm`."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch

from mottle import InputError, Trainer, TrainSettings, evaluate, read_capture
from mottle.cli.main import main
from mottle.errors import DeviceError
from mottle.formats.ply.vertices import read_ply, write_ply
from mottle.training.lm.finishing import iteration_bounds
from mottle.training.lm.system import System
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from tests.training.captures import TINY, trained


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def scene(capture):
    """In the order in which a run that starts from it has its rows."""
    return trained(capture, start=trained(capture).gaussians, steps=0).gaussians


def psnr_of(gaussians, capture):
    return evaluate(gaussians, capture, background="white")["psnr"]


def same(one, other):
    return all(torch.equal(column, getattr(other, name)) for name, column in one.columns().items())


@pytest.mark.parametrize(
    ("steps", "refining", "bounds"),
    [
        (0, False, [0]),
        (1, False, [0, 1]),
        (1000, False, [900, 950, 1000]),
        (30_000, False, [27_000, 28_000, 29_000, 30_000]),
        (3000, True, [0, 1000, 2000, 3000]),
    ],
)
def test_steps_buy_iterations(steps, refining, bounds):
    assert iteration_bounds(steps, 100, refining=refining) == bounds


def test_colours_alone_take_three_iterations():
    assert iteration_bounds(9000, 10, refining=True, only="colors") == [0, 3000, 6000, 9000]


def test_it_takes_over_from_adam_and_resumes_exactly_from_anywhere(capture, tmp_path):
    options = TINY | {"steps": 300, "exposure": "on", "refine_poses": "on"}
    adam, settings = Trainer(capture, TrainSettings(**options)), TrainSettings(**options, optimizer="lm")
    grown = next(progress.gaussians for progress in adam.run() if progress.step == 270)

    whole, seen = Trainer(capture, settings), {}
    assert whole.lm_bounds == [270, 285, 300]
    for progress in whole.run():
        assert progress.steps == 300 and not progress.notes
        if progress.step >= 260:
            write_checkpoint(tmp_path / str(progress.step), whole.checkpoint())
            seen[progress.step] = progress.loss, same(progress.gaussians, grown)
    assert [seen[step][1] for step in (270, 280, 290)] == [True, True, False]
    assert seen[280][0] > seen[290][0] > seen[300][0]

    for step in (260, 280, 290):
        resumed = trained(capture, start=read_checkpoint(tmp_path / str(step)), **options, optimizer="lm")
        assert same(resumed.gaussians, whole.gaussians)
        assert torch.equal(resumed.state.camera_parameters, adam.state.camera_parameters)


def test_photos_that_stream_from_disk_give_the_same_scene(capture, scene):
    options = {"start": scene, "optimizer": "lm", "steps": 1, "lm_pixels": 0.5}
    kept, streamed = (trained(capture, **options, photo_memory=gib) for gib in (None, 0))
    assert streamed.photos.streamed and same(kept.gaussians, streamed.gaussians)
    assert psnr_of(kept.gaussians, capture) > psnr_of(scene, capture)


def test_the_command_refits_the_colours_of_a_pruned_file(capture, scene, tiny_capture, tmp_path):
    pruned = scene[::2]
    write_ply(tmp_path / "pruned.ply", pruned)
    flags = (
        f"--optimizer lm --lm-only colors --background white --device cpu --steps 2 --out {tmp_path / 'run'}"
    )
    main(["train", str(tiny_capture), "--start-from", str(tmp_path / "pruned.ply"), *flags.split()])
    result = read_ply(tmp_path / "run" / "scene.ply")
    assert torch.isin(result.means, pruned.means).all() and len(result) > 0.9 * len(pruned)
    assert psnr_of(result, capture) > psnr_of(pruned, capture) + 1


def test_a_refit_of_colours_does_not_learn_a_few_photos_by_heart(capture, scene):
    refitted = trained(capture, start=scene, optimizer="lm", lm_only="colors").gaussians
    assert psnr_of(refitted, capture) > psnr_of(scene, capture) + 0.1


def test_a_run_from_before_these_settings_can_be_finished(tiny_capture, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "cli" / "run-v1", tmp_path / "run")
    shutil.copytree(tiny_capture, folder / "capture")
    before = json.loads((folder / "metrics.json").read_text())["psnr"]
    main(["train", "--out", str(folder), "--resume", "--steps", "111", "--optimizer", "lm"])
    assert json.loads((folder / "metrics.json").read_text())["psnr"] > before
    assert json.loads((folder / "run.json").read_text())["settings"]["optimizer"] == "lm"


@pytest.mark.parametrize("failures", [1, 100])
def test_short_of_memory_it_shrinks_its_cache_and_spares_the_scene(capture, scene, monkeypatch, failures):
    solve, left = System.solve, iter(range(failures))

    def starved(self, *arguments):
        if next(left, None) is not None:
            raise torch.OutOfMemoryError
        return solve(self, *arguments)

    monkeypatch.setattr(System, "solve", starved)
    trainer = Trainer(
        capture, TrainSettings(**TINY | {"steps": 1}, optimizer="lm", lm_memory=0.05), start=scene
    )
    if failures == 1:
        assert [progress.notes for progress in trainer.run()] == [
            ("Memory ran short, so --lm-memory is lowered to 0.025.",)
        ]
    else:
        with pytest.raises(DeviceError, match="does not fit"):
            list(trainer.run())
    assert same(trainer.gaussians, scene) == (failures > 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lm_only": "colors"}, "Add --optimizer lm"),
        ({"optimizer": "sgd"}, "adam or lm"),
        ({"optimizer": "lm", "lm_pixels": 0}, "--lm-pixels"),
        ({"optimizer": "lm", "lm_pixels": float("nan")}, "--lm-pixels"),
        ({"optimizer": "lm", "lm_memory": -1}, "--lm-memory"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        TrainSettings(**settings).check()


def test_a_moving_capture_is_refused_before_training(tiny_rig):
    with pytest.raises(InputError, match="no terms for motion"):
        Trainer(read_capture(tiny_rig), TrainSettings(optimizer="lm"))


@pytest.mark.parametrize("options", [{}, {"lm_memory": 0.0005, "photo_memory": 0}, {"lm_only": "colors"}])
def test_on_a_gpu(capture, scene, gpu, options):
    trainer = Trainer(
        capture, TrainSettings(**TINY | {"device": "cuda"}, optimizer="lm", **options), start=scene
    )
    losses = [progress.loss for progress in trainer.run()]
    assert all(later <= earlier for earlier, later in pairwise(losses))
    assert psnr_of(trainer.gaussians, capture) > psnr_of(scene, capture) + 0.1
