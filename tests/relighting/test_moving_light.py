"""Triple splatting, and the layouts of captures for relighting."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import mottle
from mottle.rasterizer import backends
from mottle.relighting import lobes
from mottle.relighting.sphere import even_directions
from mottle.scene.reflectance import LOBES
from mottle.training.features import moving_light
from tests.relighting.captures import write_lamp_capture
from tests.relighting.surfaces import ball_on_sheet, camera

SETTINGS = mottle.TrainSettings(steps=200, max_gaussians=1000, device="cpu")


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_lamp_capture(tmp_path_factory.mktemp("lamps") / "capture", count=60)


def trained(capture, start=None, **settings):
    trainer = mottle.Trainer(
        capture, replace(SETTINGS, **settings), start=start or replace(ball_on_sheet(), attributes={})
    )
    return trainer, [progress.loss for progress in trainer.run()]


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamp-run")
    return folder, trained(capture)[0].finish(folder)


def test_it_draws_new_lights_and_needs_its_shadows(capture, run):
    scene, scores = mottle.read_scene(run[0] / "scene.ply").gaussians, []
    for shadows in (True, False):
        relighter = mottle.Relighter(scene, shadows=shadows)
        views = capture.split()[1]
        pictures = torch.stack([relighter.draw(relighter.lamp_of(view), view.camera).color for view in views])
        layers = torch.from_numpy(np.stack([Image.open(view.path) for view in views])) / 255
        scores.append(
            np.mean(
                [
                    mottle.psnr(a.clamp(0, 1), b)
                    for a, b in zip(pictures, layers[..., :3] * layers[..., 3:], strict=True)
                ]
            )
        )
    assert scores[0] == pytest.approx(run[1]["psnr"], abs=0.1)
    assert scores[0] > 27 and scores[0] > scores[1] + 2


def test_its_lights_add_and_move_with_the_scene(run):
    scene, view = mottle.read_scene(run[0] / "scene.ply").gaussians, camera((2.0, 1, 2))
    relighter, lamps = (
        mottle.Relighter(scene),
        [mottle.Lamp((3, 0, 3), 40), mottle.Lamp((0, -3, 2), (30, 20, 10))],
    )
    first, second, both = (
        relighter.draw(each, view, linear=True).color for each in (*lamps, [lamps[0].scaled(2), lamps[1]])
    )
    torch.testing.assert_close(both, 2 * first + second, atol=1e-5, rtol=1e-4)
    move = mottle.Similarity.from_euler((40, -70, 110), (3, 1, -2), 2.5)
    lamp = mottle.Lamp(move(torch.tensor([3.0, 0, 3])), 40 * 2.5**2)
    moved = mottle.Relighter(mottle.transform(scene, move)).draw(
        lamp, mottle.transform_camera(view, move), linear=True
    )
    assert first.max() > 0.1 and mottle.psnr(moved.color, first) > 55


def test_the_command_needs_no_fit(shell, run):
    status, out, _ = shell(f"relight {run[0]} sun.spz --sun 0 40 --ambient 0 --device cpu")
    assert status == 0 and "Fitted" not in out
    status, _, error = shell(f"compress {run[0]} small.mottle --device cpu")
    assert status == 2 and "mottle relight" in error


def test_a_lobe_of_weight_one_reflects_what_a_dielectric_does():
    up, to_light = torch.eye(3)[2].expand(20_000, 3), even_directions(20_000, 0.0)
    weights = torch.eye(LOBES)[3].expand(20_000, -1)
    surface = lobes.LobeSurface(0 * up, up, torch.eye(3)[0].expand(20_000, 3), 0 * up + 1, weights, up)
    reflected = lobes.gloss_of_lobes(surface, lobes.first_lobes(), up, to_light)[:, 0] * to_light[:, 2]
    assert 2 * math.pi * reflected.mean() == pytest.approx(0.04, rel=0.1)


def test_the_cuda_step_follows_the_cpus(cuda_engine, capture, monkeypatch):
    monkeypatch.setattr(moving_light, "shadow_size", lambda count: 48)
    wanted = trained(capture, steps=10)[0].gaussians
    monkeypatch.setattr(backends, "launcher_on", lambda device: cuda_engine.launcher)
    trainer, _ = trained(capture, steps=10, device=str(cuda_engine.device))
    found = trainer.gaussians.to("cpu")
    assert not trainer.notes
    for name in ("albedo", "lobes", "latent"):
        assert found.attributes[name].std() == pytest.approx(float(wanted.attributes[name].std()), rel=0.05)
    assert (found.reflectance.networks - wanted.reflectance.networks).abs().mean() < 1e-3


def test_a_resumed_run_takes_the_same_steps(capture, tmp_path):
    whole = mottle.Trainer(
        capture, replace(SETTINGS, steps=24), start=replace(ball_on_sheet(), attributes={})
    )
    for progress in whole.run():
        if progress.step == 12:
            whole.write_checkpoint(tmp_path / "half.npz")
    resumed = trained(capture, tmp_path / "half.npz", steps=24)[0]
    assert torch.equal(resumed.gaussians.reflectance.networks, whole.gaussians.reflectance.networks)


def test_a_light_at_the_camera_has_no_networks(capture):
    scene = trained(
        replace(capture, views=[replace(view, lamp=None) for view in capture.views]), steps=3, light="camera"
    )[0].gaussians
    assert len(scene.reflectance.networks) == 0
    assert mottle.Relighter(scene).lamp_of(replace(capture.views[0], lamp=None)).position == pytest.approx(
        capture.views[0].camera.position.tolist()
    )
    assert trained(capture, steps=3, light="fixed")[0].gaussians.reflectance is None


@pytest.mark.parametrize("settings", [{"optimizer": "lm"}, {"appearance": "neural"}, {"blocks": 2}])
def test_what_it_cannot_go_with_is_refused(capture, settings):
    with pytest.raises(mottle.InputError, match="A moving light does not go with"):
        trained(capture, **settings)


def rewritten(capture, folder, change):
    shutil.copytree(capture.path, folder)
    document = json.loads((folder / "transforms_train.json").read_text())
    change(document, document["frames"][0])
    (folder / "transforms_train.json").write_text(json.dumps(document))
    return mottle.read_capture(folder)


def test_the_layout_of_nrhints(capture, tmp_path):
    def change(document, frame):
        document["camera_intrinsics"], frame["pl_intensity"], frame["file_ext"] = (
            [19, 21, 50, 52],
            [1, 2, 3],
            ".png",
        )

    view = rewritten(capture, tmp_path / "a", change).views[0]
    assert (view.camera.cx, view.camera.cy, view.camera.fx, view.camera.fy) == (19, 21, 50, 52)
    assert view.lamp == (capture.views[0].lamp.position, (1, 2, 3))
    for index, fields in enumerate([{"pl_pos": [1, 2]}, {"pl_intensity": -1}, {"file_ext": ".npy"}]):
        with pytest.raises(mottle.InputError, match=r"pl_pos|pl_intensity|\.npy"):
            rewritten(capture, tmp_path / str(index), lambda _, frame, fields=fields: frame.update(fields))
    with pytest.raises(mottle.InputError, match=r"00\.png has none"):
        trained(rewritten(capture, tmp_path / "b", lambda _, frame: frame.pop("pl_pos")))


def test_the_layout_of_tensoir(capture, tmp_path):
    for index, view in enumerate(capture.views[:4]):
        (folder := tmp_path / f"{'train' if index else 'test'}_{index:03}").mkdir()
        matrix = np.linalg.inv(view.camera.camera_from_world.numpy()) * [1, -1, -1, 1]
        fields = {
            "cam_angle_x": math.radians(45),
            "imw": 40,
            "imh": 40,
            "cam_transform_mat": ",".join(map(str, matrix.ravel())),
        }
        (folder / "metadata.json").write_text(json.dumps(fields))
        for name in ("rgba_sunset_000.png", "rgba_snow_000.png", "albedo.png"):
            shutil.copy(view.path, folder / name)
    found = mottle.read_capture(tmp_path)
    assert (found.layout, found.test_names) == ("TensoIR", {"test_000/rgba_sunset_000.png"})
    assert "rgba_snow_000.png" in " ".join(found.notes)
    for view, wanted in zip(found.views, capture.views[:4], strict=True):
        torch.testing.assert_close(view.camera.camera_from_world, wanted.camera.camera_from_world)
        assert view.camera.fx == pytest.approx(wanted.camera.fx)
