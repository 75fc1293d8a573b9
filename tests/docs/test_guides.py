"""The commands in a guide's `sh` blocks run in their order, at a small size, and make what the guide says."""

import shlex
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import mottle
from mottle.cli.main import main
from mottle.datasets import demo
from tests.datasets import surveys
from tests.docs.test_manual import BLOCK, ROOT, text_of
from tests.editing import yard
from tests.editing.runs import ring
from tests.extras import rasterio_or_skip
from tests.poses.room import write_clip

SMALL = {
    "demo": "--steps 150 --device cpu",
    "train": "--steps 200 --max-size 96 --max-gaussians 6000 --device cpu",
    "render": "--width 64 --fps 2",
    "compress": "--steps 0",
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page):
        blocks = [
            body
            for language, body in BLOCK.findall(text_of(ROOT / "docs" / "guides" / page))
            if language == "sh"
        ]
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


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")
def test_from_a_phone_to_a_web_page(follow):
    speckles = torch.randn(len(yard.YARD), 1, 3, generator=torch.Generator().manual_seed(0))
    speckled = replace(yard.YARD, sh=speckles)
    pictures = [mottle.render(speckled, camera).color.clamp(0, 1) for camera in ring(24, size=(256, 192))]
    write_clip("statue.mp4", [Image.fromarray((255 * each).byte().numpy()) for each in pictures])
    follow("phone-to-page.md")
    width = 2 * yard.RADIUS * 1.8 / (yard.TOP - yard.FLOOR)
    for file in ("statue.html", "statue.spz"):
        means = mottle.read_scene(file).gaussians.means
        assert (means.amax(dim=0) - means.amin(dim=0)).tolist() == pytest.approx([width, 1.8, width], abs=0.3)
    assert frames_of("turntable.mp4")[:, 18, 32].max(axis=1).min() > 30


@pytest.mark.skipif(find_spec("pycolmap") is None, reason="needs pycolmap")
def test_from_drone_photos_to_a_map(follow, capsys):
    rasterio = rasterio_or_skip()
    surveys.write_flight(Path("flight"))
    follow("drone-to-map.md")
    assert "Tied to 6 ground control points" in capsys.readouterr().out
    for name, crs in (("site.tif", surveys.UTM), ("web.tif", "EPSG:3857")):
        with rasterio.open(name) as photo:
            red, green, *_ = photo.read().astype(int)
            roof = photo.xy(*np.argwhere(red > green + 100).mean(axis=0))
            assert photo.crs == crs and roof == pytest.approx(
                surveys.on_map([surveys.ROOF], crs)[0, :2], abs=0.7
            )
    with rasterio.open("heights.tif") as heights:
        places = surveys.on_map([surveys.ROOF, (-8, 5, 0)])
        assert np.ravel(list(heights.sample(places[:, :2]))) == pytest.approx(places[:, 2], abs=1)
