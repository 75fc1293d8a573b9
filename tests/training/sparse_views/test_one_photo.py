"""A scene from one photo. The depth model is a tiny one of the real class, with random weights."""

import json
import os
import sys
from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from mottle import InputError, Trainer, TrainSettings, psnr, read_capture, read_scene, render
from mottle.cli.main import main
from mottle.datasets.depth_model import DepthModel
from tests.traced import write_traced


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    transformers = __import__("transformers") if os.environ.get("CI") else pytest.importorskip("transformers")
    torch.manual_seed(0)
    trunk = transformers.Dinov2Config(
        hidden_size=8,
        num_hidden_layers=4,
        num_attention_heads=1,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    sizes = {
        "reassemble_hidden_size": 8,
        "neck_hidden_sizes": [4] * 4,
        "fusion_hidden_size": 4,
        "head_hidden_size": 4,
    }
    config = transformers.DepthAnythingConfig(backbone_config=trunk, initializer_range=0.3, **sizes)
    network = transformers.DepthAnythingForDepthEstimation(config)
    network.head.conv3.weight.data.abs_()  # or its last ReLU may give nothing but zeros
    network.save_pretrained(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def photo(tmp_path):
    """A red board at depth 2 before a blue wall at depth 6, over a floor; with that depth in `maps`."""
    depth = np.minimum(np.full((64, 96), 6.0), 100 / (np.arange(64.0)[:, None] - 32).clip(1e-3))
    pixels = np.random.default_rng(0).integers(0, 60, (16, 24, 3)).repeat(4, 0).repeat(4, 1) + np.array(
        [0, 0, 180]
    )
    depth[10:40, 30:60], pixels[10:40, 30:60] = 2, pixels[10:40, 30:60, ::-1].copy()
    (tmp_path / "maps").mkdir()
    np.save(tmp_path / "maps" / "photo.npy", depth)
    iio.imwrite(tmp_path / "photo.png", pixels.astype(np.uint8))
    return tmp_path / "photo.png"


def test_one_photo_and_its_map_give_a_scene_with_a_wall_behind_the_board(photo, capsys):
    run = photo.parent / "run"
    main(["train", str(photo), "--out", str(run), "--depths", "maps", "--device", "cpu"])
    scene, camera = read_scene(run).in_capture_frame(), read_capture(photo).views[0].camera
    picture = render(scene, camera)
    assert psnr(picture.color, torch.from_numpy(iio.imread(photo)) / 255) > 25
    assert (float(picture.depth[20, 45]), float(picture.depth[5, 5])) == pytest.approx((2, 6), rel=0.02)
    pose = camera.camera_from_world.clone()
    pose[0, 3] = 0.17  # the board moves 7 pixels, and the wall 2
    aside = render(scene, replace(camera, camera_from_world=pose))
    assert aside.alpha[14:36, 25:70].min() > 0.9
    assert torch.allclose(
        aside.color[14:36, 33:35].mean(dim=(0, 1)), torch.tensor([0.12, 0.12, 0.82]), atol=0.1
    )
    capsys.readouterr()
    main(["eval", str(run), "--device", "cpu", "--json", "--lpips", "off"])
    assert json.loads(capsys.readouterr().out)["psnr"] > 25


def test_inverse_depth_is_recognised_and_spans_a_factor_of_ten(photo):
    np.save(photo.parent / "maps" / "photo.npy", np.linspace(3, 9, 64)[:, None].repeat(96, axis=1))
    trainer = Trainer(read_capture(photo), TrainSettings(depths="maps", steps=0, device="cpu"))
    depths = trainer.gaussians.means[:, 1]
    assert trainer.method.depths.kind == "inverse"
    assert (float(depths.min()), float(depths.max())) == pytest.approx((1, 10), rel=0.02)


def test_the_model_sees_the_photo_as_depth_anything_was_trained(stand_in):
    model, seen = DepthModel(str(stand_in), torch.device("cpu")), []
    model._network.register_forward_pre_hook(
        lambda _, __, named: seen.append(named["pixel_values"]), with_kwargs=True
    )
    values = model(torch.full((30, 40, 3), 255, dtype=torch.uint8))
    assert values.shape == (30, 40) and model.kind == "inverse" and seen[0].shape == (1, 3, 518, 686)
    assert seen[0][0, :, 9, 9].tolist() == pytest.approx([2.249, 2.429, 2.64], abs=1e-3)


def test_one_photo_needs_no_flag_but_the_models_folder(photo, stand_in):
    trainer = Trainer(read_capture(photo), TrainSettings(depth_model=str(stand_in), steps=0, device="cpu"))
    inverse = 1 / render(trainer.gaussians, trainer.cameras[0]).depth
    predicted = DepthModel(str(stand_in), torch.device("cpu"))(torch.from_numpy(iio.imread(photo)))
    assert np.corrcoef(inverse.flatten(), predicted.flatten())[0, 1] > 0.5
    assert str(stand_in) in " ".join(trainer.notes)


def test_the_model_is_a_prior_for_several_photos(tmp_path, stand_in):
    write_traced(tmp_path, 2, size=24)
    settings = TrainSettings(depths="model", depth_model=str(stand_in), steps=4, device="cpu")
    assert list(Trainer(read_capture(tmp_path), settings).run())[-1].losses["depths"] > 0


def test_a_model_that_cannot_be_had_gives_the_way_round(photo, stand_in, tmp_path, monkeypatch):
    from safetensors.torch import load_file, save_file

    def refusal(message):
        with pytest.raises(InputError, match=f"{message}.*--depths FOLDER"):
            Trainer(read_capture(photo), TrainSettings(depth_model=str(folder), device="cpu"))

    (folder := tmp_path / "model").mkdir()
    refusal("cannot be loaded")
    (folder / "config.json").write_text('{"model_type": "bert"}')
    refusal("not Depth Anything")
    (folder / "config.json").write_bytes((stand_in / "config.json").read_bytes())
    weights = load_file(stand_in / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    refusal("cannot be loaded")  # a pickle is never opened
    save_file(
        {name: each for name, each in weights.items() if "head" not in name}, folder / "model.safetensors"
    )
    refusal("lacks the weights head")
    monkeypatch.setitem(sys.modules, "transformers", None)
    refusal(r"mottle\[depth\]")
