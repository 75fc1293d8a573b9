"""Where LPIPS gets VGG's weights. Its package is a stand-in, and the hub's client reads a cache made here."""

import sys
from collections import OrderedDict

import pytest
import torch

from mottle.metrics.perceptual import Lpips, missing, weights_path
from tests.metrics.lpips_package import lpips_package

hub = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.torch")

CPU, IMAGE = torch.device("cpu"), torch.zeros(32, 32, 3)


class TwoLayers(torch.nn.Module):
    """Scores the sum of two biases: its own, and the network's, which torchvision's file would set to 1."""

    def __init__(self, net, verbose, pnet_rand, pretrained):
        super().__init__()
        assert not pretrained, "which fails on PyTorch 2.16"
        self.lin0 = torch.nn.Linear(1, 1)
        self.net = torch.nn.ModuleDict(
            {"slice2": torch.nn.Sequential(OrderedDict({"5": torch.nn.Linear(1, 1)}))}
        )
        torch.nn.init.constant_(self.net.slice2[0].bias, 0 if pnet_rand else 1)

    def forward(self, image, photo):
        return self.lin0.bias + self.net.slice2[0].bias


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The files that were fetched."""
    package, fetched = lpips_package(TwoLayers, tmp_path), []

    def download(repository, name):
        folder = tmp_path / f"models--{repository.replace('/', '--')}"
        for part in ("refs", "snapshots/0"):
            (folder / part).mkdir(parents=True)
        (folder / "refs/main").write_bytes(b"0")
        fetched.append(folder / "snapshots/0" / name)
        weights = {"features.5.weight": torch.ones(1, 1), "features.5.bias": torch.tensor([2.0])}
        safetensors.save_file(weights, fetched[-1])
        return str(fetched[-1])

    monkeypatch.setitem(sys.modules, "lpips", package)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "hf_hub_download", download)
    return fetched


def test_vgg_is_downloaded_once_and_only_when_asked_for(downloads):
    assert "lacks its weights" in missing("vgg", 32) and not downloads
    assert [Lpips("vgg", CPU)(IMAGE, IMAGE) for _ in range(2)] == [12, 12]
    assert len(downloads) == 1
    assert missing("vgg", 32) is None and missing("alex", 32) is not None


def test_torchvisions_own_file_needs_no_download(downloads):
    weights_path("vgg").parent.mkdir(parents=True)
    weights_path("vgg").touch()
    assert Lpips("vgg", CPU)(IMAGE, IMAGE) == 11 and not downloads


def test_torchvisions_download_stands_in_for_a_damaged_one(downloads, capsys):
    Lpips("vgg", CPU)
    downloads[0].write_bytes(b"cut short")
    assert Lpips("vgg", CPU)(IMAGE, IMAGE) == 11
    assert "cannot be had from Hugging Face" in capsys.readouterr().err
