"""The commands in a guide's `sh` blocks run in their order, at a small size, and make what the guide says."""

import shlex
import shutil
from pathlib import Path

import av
import numpy as np
import pytest

import mottle
from mottle.cli.main import main
from mottle.datasets import demo
from tests.docs.test_manual import BLOCK, ROOT, text_of

SMALL = {
    "demo": "--steps 150 --device cpu",
    "render": "--width 64 --fps 2",
    "compress": "--steps 0",
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page):
        blocks = [body for language, body in BLOCK.findall(text_of(ROOT / "docs" / page)) if language == "sh"]
        for line in "".join(blocks).splitlines():
            program, command, *arguments = shlex.split(line, comments=True)
            assert program == "mottle"
            main([command, *arguments, *SMALL.get(command, "").split()])

    return run


def frames_of(video):
    with av.open(video) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def test_a_moving_scene(follow, tiny_rig, monkeypatch):
    monkeypatch.setattr(demo, "write_moving_demo_capture", lambda folder: shutil.copytree(tiny_rig, folder))
    follow("moving-scene.md")
    for video in ("orbit.mp4", "frozen.mp4", "slow.mp4"):
        frames = frames_of(video).astype(int)
        assert abs(frames[0] - frames[len(frames) // 2]).max() > 30, video
    assert not mottle.read_scene("toys.mottle").gaussians.still_rows().all()
    assert mottle.read_scene("instant.spz").gaussians.motion is None
    assert Path("toys.html").stat().st_size > 10 * len(mottle.read_scene("runs/toys").gaussians)
