"""Masked PSNR, and LPIPS with a stand-in for its package."""

import json
import sys

import numpy as np
import pytest
import torch

from mottle import Camera, evaluate
from mottle.cli.main import main
from mottle.datasets.capture import Capture, Mask, View
from mottle.datasets.photos import write_image
from mottle.formats.ply.vertices import write_ply
from mottle.metrics import perceptual
from tests.metrics.lpips_package import lpips_package
from tests.scenes import random_gaussians


@pytest.mark.parametrize("columns", [2, 12])
def test_an_error_of_a_fifth_on_the_subject_is_14_db_whatever_its_size(columns, tmp_path):
    photo = np.zeros((16, 16, 4), np.uint8)
    photo[:, :columns] = 51, 51, 51, 255
    write_image(tmp_path / "photo.png", photo)
    view = View("photo.png", tmp_path / "photo.png", Camera(torch.eye(4), 16, 16, 8, 8, 16, 16))
    scores = evaluate(random_gaussians(0), Capture(tmp_path, "", [view], np.empty((0, 3)), np.empty((0, 3))))
    assert scores["masked_psnr"] == pytest.approx(-20 * np.log10(0.2), abs=1e-4)
    assert scores["psnr"] == pytest.approx(scores["masked_psnr"] + 10 * np.log10(16 / columns), abs=1e-4)


def test_fitted_psnr_forgives_a_gain_for_each_channel_of_each_view_and_nothing_else(tmp_path):
    """The scene is empty and white, so the best gain is each channel's mean, and its variance is what remains."""
    camera, views = Camera(torch.eye(4), 16, 16, 8, 8, 16, 16), []
    for name, color, swing in (("a.png", (200, 100, 50), 5), ("b.png", (60, 120, 240), 10)):
        photo = np.tile(np.array(color) + swing * np.array([[1], [-1]]), (16, 8, 1))
        photo[:4] = 0  # which the mask hides
        write_image(tmp_path / name, photo.astype(np.uint8))
        write_image(tmp_path / f"mask-{name}", np.uint8(255 * (photo > 0)))
        views.append(View(name, tmp_path / name, camera, mask=Mask(tmp_path / f"mask-{name}")))
    capture = Capture(tmp_path, "", views, np.empty((0, 3)), np.empty((0, 3)))
    scores = evaluate(random_gaussians(0), capture, background="white")
    expected = {"a.png": 20 * np.log10(255 / 5), "b.png": 20 * np.log10(255 / 10)}
    assert {name: each["fitted_psnr"] for name, each in scores["per_view"].items()} == pytest.approx(
        expected, abs=1e-3
    )
    for name in ("psnr", "ssim", "fitted_psnr"):
        assert scores[name] == pytest.approx(np.mean([each[name] for each in scores["per_view"].values()]))
    black = evaluate(random_gaussians(0), capture)
    assert scores["psnr"] < 10 and black["fitted_psnr"] == black["psnr"]


class Range(torch.nn.Module):
    """Scores the darkest value of the render, and fails as a download does if there are no weights."""

    def __init__(self, net, **_):
        super().__init__()
        print("Downloading")
        perceptual.weights_path(net).read_bytes()

    def forward(self, image, photo):
        assert image.shape == photo.shape == (1, 3, 48, 64)
        return image.min()


def test_lpips_is_reported_where_it_can_be_had_and_refused_only_if_asked_for(
    tiny_capture, tmp_path, monkeypatch, capsys
):
    def scored(*flags):
        main(["eval", str(tmp_path / "scene.ply"), str(tiny_capture), "--device", "cpu", *flags])
        return capsys.readouterr()

    def refusal(*flags):
        with pytest.raises(SystemExit, match="2"):
            scored(*flags)
        return capsys.readouterr().err

    write_ply(tmp_path / "scene.ply", random_gaussians(1, scale=0.01))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "lpips", None)
    out, err = scored()
    assert "on the subject alone" in out and "LPIPS" not in out and err == ""
    assert "mottle[lpips]" in refusal("--lpips", "vgg")

    monkeypatch.setitem(sys.modules, "lpips", lpips_package(Range, tmp_path))
    assert "lpips" not in "".join(scored("--json")).lower()
    assert str(perceptual.weights_path("alex")) in refusal("--lpips", "alex")

    perceptual.weights_path("vgg").parent.mkdir(parents=True)
    perceptual.weights_path("vgg").touch()
    scores = json.loads(scored("--json").out)
    assert (scores["lpips"], scores["lpips_network"], scores["lpips_scaling"]) == (-1, "vgg", "standard")
    assert "LPIPS 0.000 (vgg, 3dgs scaling)" in scored("--lpips-scaling", "3dgs").out
    assert "Raise --max-size" in refusal("--max-size", "20", "--lpips", "vgg")
    assert "lpips" not in json.loads(scored("--json", "--max-size", "20").out)
