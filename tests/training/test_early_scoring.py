"""A GPU scores the scene while the checkpoint is written. Here a CPU does."""

import json

import pytest

from mottle import Trainer, TrainSettings, evaluate, read_capture, read_scene
from mottle.errors import DeviceError
from mottle.training.run import checkpointing, early_scoring, saving
from mottle.training.run.checkpointing import Checkpointer


@pytest.mark.parametrize("fails", [False, True])
def test_the_scores_are_the_saved_files_even_if_the_early_ones_fail(
    fails, tiny_capture, tmp_path, monkeypatch
):
    capture, calls = read_capture(tiny_capture), []

    def early(*given):
        calls.append("early")
        if fails:
            raise DeviceError("No memory.")
        return score_scene(*given)

    score_scene = saving.score_scene
    monkeypatch.setattr(checkpointing, "SCORES_EARLY", ("cpu", "cuda"))
    monkeypatch.setattr(early_scoring, "score_scene", early)
    monkeypatch.setattr(saving, "score_scene", lambda *given: calls.append("late") or score_scene(*given))
    trainer = Trainer(capture, TrainSettings(steps=5, max_size=32, holdout=4, max_gaussians=1000))
    saver = Checkpointer(trainer, tmp_path, resumed=False, launched=0.0)
    list(saver.run())
    saver.finish()

    scene = read_scene(tmp_path / "scene.ply").gaussians
    expected = evaluate(scene, capture, holdout=4, max_size=32, device=trainer.device)["psnr"]
    assert calls == ["early", "late"][: 1 + fails]
    assert json.loads((tmp_path / "metrics.json").read_text())["psnr"] == pytest.approx(expected, abs=1e-3)
    assert (tmp_path / "checkpoint.npz").exists() and (tmp_path / "previews" / "0.png").exists()
