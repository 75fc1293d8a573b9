"""Each example achieves its aim, on a tiny capture and in few steps."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
import torch

import mottle

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def capture(tiny_capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return mottle.read_capture(tiny_capture)


def example(number):
    (path,) = EXAMPLES.glob(f"{number}_*.py")
    return runpy.run_path(str(path))


def test_every_example_is_tested_here():
    assert sorted(int(path.name.split("_")[0]) for path in EXAMPLES.glob("*.py")) == list(range(1, 15))


def test_a_file_is_drawn_whole_in_each_view(capture):
    program = example(1)
    solid = program["main"](program["make_a_file"](capture, steps=100)).alpha > 0.5
    assert (solid.float().mean(dim=(1, 2)) > 0.1).all()
    assert not solid[:, [0, -1]].any() and not solid[:, :, [0, -1]].any()
    assert imageio.imread("views.png").shape == (600, 1200, 3)


def test_training_gives_a_run_and_a_small_file(capture):
    assert example(2)["main"](capture, steps=100) > 20
    assert len(mottle.read_scene("scene.spz").gaussians) == len(mottle.read_scene("run").gaussians)


def test_a_loss_of_ones_own_fits_new_views(capture):
    before, after = example(3)["main"](capture, steps=250)
    assert after > before + 6
    assert (
        mottle.evaluate(mottle.read_scene("fitted.ply").gaussians, capture, background="white")["psnr"]
        > before + 6
    )


def test_a_pose_is_found_again(capture):
    before, after = example(4)["main"](capture, training_steps=150, steps=120)
    assert before > 8 and after < 1.5


def test_a_network_learns_through_the_rasterizer(capture):
    before, after = example(5)["main"](capture, steps=150)
    assert after > before + 4


def like(trainer, capture):
    """The scene from the same settings, without the example's addition."""
    return mottle.train(capture, trainer.settings)


def repainted(capture, paint):
    """A copy without transparency, whose photos are `paint(number, colours, alpha)`."""
    folder = shutil.copytree(capture.path, Path("repainted"))
    for number, view in enumerate(mottle.read_capture(folder).views):
        pixels = imageio.imread(view.path) / 255
        painted = paint(number, pixels[..., :3] * pixels[..., 3:], pixels[..., 3:])
        imageio.imwrite(view.path, (255 * painted.clip(0, 1)).round().astype(np.uint8))
    return mottle.read_capture(folder)


def test_a_regulariser_keeps_needles_away(capture):
    def needles(scene):
        return float((scene.log_scales.amax(dim=1) - scene.log_scales.amin(dim=1) > 1.3).float().mean())

    trainer = example(6)["main"](capture, steps=150)
    assert needles(trainer.gaussians) < needles(like(trainer, capture)) / 4
    assert json.loads(Path("run/run.json").read_text())["features"] == ["needles"]


def test_an_attribute_is_learned_through_densification_and_saved(capture):
    trainer = example(7)["main"](capture, steps=150)
    scene = mottle.read_scene("run").gaussians
    scene = scene[scene.opacities > 0.5]
    red, green, blue = scene.sh[:, 0].unbind(dim=1)
    redness, label = red - torch.maximum(green, blue), scene.attributes["red"]
    assert label[redness > 0.3].mean() > 0.7 and label[redness < -0.3].mean() < 0.2
    assert len(trainer.gaussians) > len(mottle.train(capture, replace(trainer.settings, steps=0)))


def test_a_strategy_densifies_and_is_recorded(capture):
    trainer = example(8)["main"](capture, steps=200)
    assert len(trainer.gaussians) > 1.5 * len(mottle.train(capture, replace(trainer.settings, steps=0)))
    assert json.loads(Path("run/metrics.json").read_text())["psnr"] > 22
    assert json.loads(Path("run/run.json").read_text())["strategy"].startswith("Halving(")


def test_a_learned_background_is_saved_as_gaussians_that_hide_any_other(capture):
    sky = np.array([0.3, 0.6, 0.9])
    capture = repainted(capture, lambda _, color, alpha: color + (1 - alpha) * sky)
    trainer = example(9)["main"](capture, steps=200)
    camera = trainer.held_out[0].camera
    picture = mottle.render(mottle.read_scene("run").gaussians, camera, background=(1, 0, 1))
    assert picture.alpha.min() > 0.99 and np.allclose(picture.color[0].mean(dim=0), sky, atol=0.03)
    assert json.loads(Path("run/metrics.json").read_text())["psnr"] > 22


def test_colour_matrices_absorb_what_the_cameras_mixed(capture):
    changes = 0.12 * np.random.default_rng(0).standard_normal((len(capture.views), 3, 3))
    changes -= changes.mean(axis=0)
    mixed = repainted(capture, lambda number, color, _: color + color @ changes[number])
    trainer = example(10)["main"](mixed, steps=300)
    scores = [
        mottle.evaluate(scene, capture, holdout=8)["psnr"]
        for scene in (trainer.gaussians, like(trainer, mixed))
    ]
    assert scores[0] > scores[1] + 1


def test_a_radiance_field_fits_new_views_and_starts_a_run(capture):
    [(_, photo)] = mottle.read_photos(capture.split()[1][:1], background=(1, 1, 1))
    scores = example(11)["main"](capture, steps=100, splat_steps=60, cells=16)
    assert min(scores) > mottle.psnr(torch.ones_like(photo), photo) + 5


def test_a_picture_is_stored_in_a_field(capture):
    assert example(12)["main"](capture, steps=60) > 28
    assert imageio.imread("picture.png").shape == (96, 128, 3)


def test_a_noisy_sphere_comes_out_closed_and_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    normals = torch.nn.functional.normalize(torch.randn(2000, 3))
    mesh = example(13)["main"](0.5 + 0.3 * normals + 0.003 * torch.randn(2000, 3), normals, side=32)
    edges = {tuple(edge) for edge in mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()}
    assert edges == {edge[::-1] for edge in edges} and len(mesh.vertices) - len(mesh.triangles) / 2 == 2
    assert np.abs(np.linalg.norm(mesh.vertices - 0.5, axis=1) / 0.3 - 1).mean() < 0.005
    assert ((mesh.normals() * (mesh.vertices - 0.5)).sum(axis=1) > 0).all()


def test_a_feed_forward_model_is_scored_beside_its_baseline():
    """tests/predict checks that each of them learns."""
    precision = torch.get_float32_matmul_precision()
    scores = example(14)["main"]("points", steps=5, batch=1, size=16)
    torch.set_float32_matmul_precision(precision)
    assert scores.keys() == {"network", "without its decoder", "splats_from_points"}
    assert all(10 < score < 40 for score in scores.values())
