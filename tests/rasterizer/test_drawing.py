import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from mottle import DeviceError, render
from mottle.cli import eval as eval_command
from mottle.cli import render as render_command
from mottle.formats.ply.vertices import write_ply
from mottle.gpu import memory
from mottle.rasterizer import drawing
from tests.scenes import moving_gaussians, random_gaussians, skewed_camera

CPU = torch.device("cpu")


@pytest.mark.parametrize("make", [random_gaussians, moving_gaussians])
@pytest.mark.parametrize(("free", "in_slabs"), [(2**30, False), (0, True)])
def test_slabs_are_used_only_when_memory_is_short(monkeypatch, make, free, in_slabs):
    monkeypatch.setattr(memory, "free_bytes", lambda _: free)
    scene, camera = make(3000, scale=0.03), replace(skewed_camera(), time=0.3)
    draw = drawing.Drawer(scene, CPU)
    assert torch.allclose(draw(camera).color, render(scene, camera).color, atol=2e-4)
    assert (draw.slab_size is not None) == in_slabs


def test_a_surface_is_not_drawn_in_slabs(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 0)
    with pytest.raises(DeviceError, match="Crop or prune"):
        drawing.Drawer(random_gaussians(3000), CPU)(skewed_camera(), surface=True)


def test_slabs_halve_until_memory_suffices(monkeypatch):
    in_slabs, most = drawing.render_in_slabs, 1500

    def starved(*arguments, slab_size=np.inf, **options):
        if slab_size > most:
            raise torch.OutOfMemoryError
        return in_slabs(*arguments, slab_size=slab_size, **options)

    monkeypatch.setattr(drawing, "render", starved)
    monkeypatch.setattr(drawing, "render_in_slabs", starved)
    scene, camera = random_gaussians(5000, scale=0.03), skewed_camera()
    draw = drawing.Drawer(scene, CPU)
    assert torch.allclose(draw(camera).color, render(scene, camera).color, atol=2e-4)
    assert draw.slab_size == 1250
    most = 0
    with pytest.raises(DeviceError, match="too little memory"):
        draw(camera)


def test_render_and_eval_give_the_same_without_room(monkeypatch, tmp_path, tiny_capture, capsys):
    scene, results = tmp_path / "scene.ply", []
    write_ply(scene, random_gaussians(3000, scale=0.03))
    for free, unused in ((2**30, "render_in_slabs"), (0, "render")):
        with monkeypatch.context() as patch:
            patch.setattr(memory, "free_bytes", lambda _, free=free: free)
            patch.delattr(drawing, unused)
            render_command.command(scene, out=tmp_path / "view.png", width=64, overwrite=True, device="cpu")
            eval_command.command(scene, tiny_capture, device="cpu", json=True)
        psnr = json.loads(capsys.readouterr().out.splitlines()[-1])["psnr"]
        results.append((np.asarray(Image.open(tmp_path / "view.png"), int), psnr))
    (picture, psnr), (its_picture, its_psnr) = results
    assert picture.std() > 10 and np.abs(its_picture - picture).max() <= 1
    assert its_psnr == pytest.approx(psnr, abs=1e-3)
