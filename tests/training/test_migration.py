"""Checkpoints that commit 3b9d053 wrote. Never write those files again: they stand for what users have stored.

Beside each is the scene that it held, and the scene at that release's next report. Versions 1 and 3 are in tests/cli.
"""

import json
import zipfile
from pathlib import Path

import pytest
import torch

from mottle import Trainer, TrainSettings, read_capture, read_scene
from mottle.training.paging import time_windows
from mottle.training.run.checkpoint import FORMAT_VERSION
from tests.combinations.scenery import write_capture

STORED = Path(__file__).with_name("checkpoints")
RUNS = {
    "decoder": ("static", {"appearance": "neural", "sh_degree": 3}),
    "deformation": ("one camera", {}),
    "long-clip": ("rig", {}),
    "blocks": ("static", {"blocks": 3, "exposure": "on"}),
    "lm": ("static", {"optimizer": "lm", "steps": 110}),
}


def columns_in(name):
    return read_scene(STORED / f"{name}.ply").gaussians.columns()


@pytest.mark.parametrize("name", RUNS)
def test_a_version_2_checkpoint_holds_its_scene_and_goes_on_as_it_did(name, tmp_path, monkeypatch):
    monkeypatch.setattr(time_windows, "MOST_FRAMES", 2)
    kind, options = RUNS[name]
    capture = read_capture(write_capture(tmp_path / "capture", kind))
    settings = TrainSettings(**{"steps": 100, "max_gaussians": 90, "sh_degree": 0, "device": "cpu"} | options)
    Trainer(capture, settings, start=STORED / f"{name}.npz").write_checkpoint(path := tmp_path / "new.npz")
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("header.json"))["version"] == FORMAT_VERSION

    trainer, held, later = (
        Trainer(capture, settings, start=path),
        columns_in(name),
        columns_in(f"{name}-next"),
    )
    torch.testing.assert_close(trainer.gaussians.columns(), held, rtol=1e-4, atol=1e-5)
    next(trainer.run())
    if name == "blocks":  # it goes on paged, with other views
        assert trainer.state.step > 45 and trainer.state.capacity == 60
        assert 0 < abs(trainer.gaussians.opacities.mean() - held["opacity_logits"].sigmoid().mean()) < 0.1
        return
    for column, values in trainer.gaussians.columns().items():
        if later[column].shape == held[column].shape:
            assert (values - later[column]).norm() <= 0.1 * (held[column] - later[column]).norm(), column
        else:
            torch.testing.assert_close(values, later[column], rtol=0.01, atol=0.01)
