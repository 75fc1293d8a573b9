"""Neural appearance, from training to what is exported."""

import json
import shutil

import numpy as np
import pytest
import torch

from mottle import (
    CompressSettings,
    Feature,
    InputError,
    bake_harmonics,
    compress_scene,
    evaluate,
    read_capture,
    read_scene,
    render,
)
from mottle.cli.main import main
from mottle.compression import fine_tuning
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.run.folder import locate_scene
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, trained
from tests.training.deformation.film import write_film

NEURAL = {"appearance": "neural", "max_size": 32, "max_gaussians": 400, "steps": 120}


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    folder, trainer = tmp_path_factory.mktemp("neural"), Trainer(capture, TrainSettings(**TINY | NEURAL))
    for progress in trainer.run():
        if progress.step == 100:
            write_checkpoint(folder / "earlier.npz", trainer.checkpoint())
    trainer.finish(folder)
    return folder


def scene_in(path):
    return read_scene(locate_scene(path)[0]).gaussians


def psnr_of(scene, capture):
    return evaluate(scene, capture, max_size=32, background="white")["psnr"]


def test_the_saved_scene_has_23_values_a_gaussian_and_a_decoder_that_helps(run, capture, capsys):
    scene = scene_in(run)
    assert sum(column[0].numel() for column in scene.columns().values()) == 23
    assert psnr_of(scene, capture) == pytest.approx(json.loads((run / "metrics.json").read_text())["psnr"])
    assert psnr_of(scene, capture) > max(psnr_of(scene.plain(), capture) + 0.1, 22)
    main(["info", str(run), "--json"])
    assert json.loads(capsys.readouterr().out)["decoder_weights"] == len(scene.decoder.weights)


def test_a_resumed_run_is_the_same_bit_for_bit(run, capture, tmp_path):
    resumed = trained(capture, start=read_checkpoint(run / "earlier.npz"), **NEURAL)
    assert resumed.save(tmp_path).read_bytes() == (run / "scene.ply").read_bytes()


def test_a_run_from_a_neural_scene_keeps_the_decoder_only_if_it_trains_it(run, capture):
    scene, camera = scene_in(run), capture.views[0].camera
    again = trained(capture, start=scene, **NEURAL | {"steps": 0}).gaussians
    assert torch.allclose(render(again, camera).color, render(scene, camera).color, atol=1e-4)
    assert trained(capture, start=scene, steps=1, max_size=32).gaussians.decoder is None
    compensated = trained(capture, start=scene.plain(), **NEURAL | {"appearance": "compensated", "steps": 3})
    assert compensated.gaussians.sh_degree == 3 and compensated.gaussians.decoder is not None


@pytest.mark.parametrize("kind", ["rig", "one camera"])
def test_a_moving_scene_is_saved_as_a_step_draws_it(kind, tiny_rig, tmp_path):
    seen = []
    spy = Feature("spy", after=lambda step: seen.append((int(step.view), step.color.detach())))
    moving = read_capture(tiny_rig if kind == "rig" else write_film(tmp_path))
    trainer = Trainer(moving, TrainSettings(**TINY | NEURAL | {"steps": 60, "max_size": 24}), features=[spy])
    running = trainer.run()
    step = next(progress.step for progress in running if progress.step >= 45)
    scene = read_scene(trainer.save(tmp_path / "run")).gaussians
    next(running)
    with_it, without = (
        (render(each, trainer.cameras[seen[step][0]]).color - seen[step][1]).abs().mean()
        for each in (scene, scene.plain())
    )
    assert scene.motion is not None and with_it < 1e-4 < without / 10
    baked = bake_harmonics(scene, cameras=trainer.cameras, steps=60)
    assert baked.gaussians.motion is not None and baked.psnr > baked.unfitted_psnr


def test_exports_are_baked_and_say_what_that_lost(run, capture, tmp_path, capsys):
    export, scene = ["export", str(run), "--device", "cpu"], scene_in(run)
    main([*export, str(tmp_path / "baked.ply"), "--bake-steps", "150"])
    baked = scene_in(tmp_path / "baked.ply")
    assert (baked.decoder, baked.sh_degree) == (None, 3)
    assert "Baked the neural appearance into SH degree 3, which scores" in capsys.readouterr().out
    assert psnr_of(baked, capture) > psnr_of(scene.plain(), capture) + 0.2

    main([*export, str(tmp_path / "kept.ply"), "--keep-neural", "--upright"])
    kept = read_scene(tmp_path / "kept.ply").in_capture_frame()
    assert psnr_of(kept, capture) == pytest.approx(psnr_of(scene, capture), abs=0.01)
    with pytest.raises(SystemExit):
        main([*export, str(tmp_path / "scene.spz"), "--keep-neural"])
    assert "cannot hold a neural appearance" in capsys.readouterr().err


def test_compression_bakes_first_and_compares_with_the_neural_scene(run, capture, tmp_path, monkeypatch):
    monkeypatch.setitem(fine_tuning.DEFAULT_STEPS, "cpu", 20)
    scene, settings = scene_in(run), CompressSettings(max_gaussians=300, steps=0)
    report = compress_scene(
        scene, tmp_path / "small.ply", settings, capture=capture, run=locate_scene(run)[1]
    )
    assert "Baked" in str(report) and scene_in(tmp_path / "small.ply").decoder is None
    assert report.scores["psnr_before"] == pytest.approx(psnr_of(scene, capture), abs=0.01)


def test_what_cannot_be_done_is_refused(run, tmp_path, capsys):
    with pytest.raises(InputError, match="nothing to bake"):
        bake_harmonics(scene_in(run).plain())
    older = shutil.copytree(run, tmp_path / "older")
    record = json.loads((older / "run.json").read_text())
    del record["settings"]["appearance"]
    (older / "run.json").write_text(json.dumps(record))
    with pytest.raises(SystemExit):
        main(["train", "--out", str(older), "--resume", "--appearance", "neural"])
    assert "begun with --appearance harmonics" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("steps", "trained_before", "first"),
    [(2_000, False, 0), (4_000, False, 1_000), (8_000, False, 4_000), (8_000, True, 0)],
)
def test_a_new_decoder_joins_a_long_run_late(run, capture, steps, trained_before, first):
    start = scene_in(run) if trained_before else None
    trainer = Trainer(capture, TrainSettings(**TINY | NEURAL | {"steps": steps}), start=start)
    feature = trainer.method.features[-1]
    feature.prepare(trainer.state)
    assert feature.schedules["decoding"](np.arange(steps) / steps).argmax() == first
