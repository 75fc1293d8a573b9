"""`--model anchors`: the step draws what the anchors decode to, and the run's file holds them."""

from dataclasses import replace

import pytest
import torch

import mottle
from mottle.formats.ply.tables import read_tables, write_tables
from mottle.scene.anchors import ANCHOR, CODE
from mottle.training.features import anchors
from mottle.training.step import Step

SETTINGS = mottle.TrainSettings(model="anchors", steps=160, max_gaussians=600, device="cpu")


@pytest.fixture(scope="module")
def run(tiny_capture, tmp_path_factory):
    trainer, folder = (
        mottle.Trainer(mottle.read_capture(tiny_capture), SETTINGS),
        tmp_path_factory.mktemp("run"),
    )
    for progress in trainer.run():
        if progress.step <= 100:
            trainer.write_checkpoint(folder / "early.npz")
    trainer.finish(folder / "run")
    return trainer, folder


def test_the_file_holds_a_third_of_the_numbers_and_opens_as_the_plain_scene(run):
    trainer, folder = run
    scene, read = trainer.gaussians, mottle.read_scene(folder / "run")
    scene = scene[scene.opacities >= 1 / 255]
    assert not read.notes and not read.gaussians.attributes and scene.sh[:, 1:].std() > 1e-3
    torch.testing.assert_close(read.gaussians.columns(), scene.columns())
    tables = read_tables(folder / "run" / "scene.ply").tables
    vertex_numbers = len(tables["vertex"].dtype) - 3  # the normals are zero
    assert vertex_numbers + len(tables["anchor"].dtype) * len(tables["anchor"]) / len(scene) < 59 / 3 + 0.1
    assert len(tables["anchor"]) > len(scene) / 9


def test_it_fits_the_photos_better_than_its_base_colours(run):
    trainer, _ = run
    whole, base = (
        sum(
            float(mottle.psnr(mottle.render(scene, camera).color, photo))
            for camera, photo in mottle.read_photos(trainer.views)
        )
        for scene in (trainer.gaussians, mottle.lower_sh_degree(trainer.gaussians, 0))
    )
    assert whole > base + 0.3 * len(trainer.views)


def test_resuming_is_exact(run):
    trainer, folder = run
    resumed = mottle.Trainer(trainer.capture, SETTINGS, start=folder / "early.npz")
    assert 0 < resumed.state.step < 160
    for _ in resumed.run():
        pass
    torch.testing.assert_close(resumed.gaussians.columns(), trainer.gaussians.columns(), rtol=0, atol=0)


def test_a_step_draws_the_decoded_scene(engine, run):
    trainer = mottle.Trainer(
        run[0].capture, replace(SETTINGS, device=str(engine.device)), start=run[1] / "early.npz"
    )
    trainer.state.groups[anchors.WEIGHTS].values.mul_(2)
    trainer.state.gaussians.attributes[ANCHOR][::5] = 0
    scene, problem, pictures = trainer.gaussians.map(torch.clone), trainer.problem(), []
    spy = mottle.Feature("spy", after=lambda step: pictures.append(step.color.detach().clone()))
    camera = trainer.cameras[problem.schedule["view"][trainer.state.step]]
    step = Step(trainer.state, problem, [*trainer.method.features, spy], launcher=engine.launcher)
    step.advance(trainer.state.step + 1)
    expected, base = (mottle.render(scene, camera, sh_degree=degree).color for degree in (3, 0))
    assert (pictures[-1] - expected).abs().max() < 0.02 * (base - expected).abs().max()


def test_splitting_makes_compact_anchors_and_keeps_the_scene(run):
    trainer = mottle.Trainer(run[0].capture, SETTINGS, start=run[1] / "early.npz")
    state = trainer.state
    numbers = state.gaussians.attributes[ANCHOR].fill_(1)
    state.buffers["anchors_used"].fill_(2)
    before, spreads = trainer.gaussians.sh.clone(), []
    for _ in range(12):
        anchors.split_crowded(state)
        spreads.append(
            sum(
                state.gaussians.means[numbers == each].var(dim=0, correction=0).sum()
                for each in numbers.unique()
            )
            / len(numbers.unique())
        )
    assert (
        len(numbers.unique()) == state.count // 8
        and numbers.min() > 0
        and numbers.long().bincount().max() < 24
    )
    assert spreads[-1] < spreads[0] / 20
    torch.testing.assert_close(trainer.gaussians.sh, before)


@pytest.mark.parametrize("damage", ["row", "weight", "weights", "stripped"])
def test_damaged_anchors_are_refused_and_lost_ones_noted(run, damage, tmp_path):
    ply = read_tables(run[1] / "run" / "scene.ply")
    tables = {name: table.copy() for name, table in ply.tables.items()}
    if damage == "row":
        (name,) = (each for each in tables["vertex"].dtype.names if each.endswith(ANCHOR))
        tables["vertex"][name][5] = len(tables["anchor"])
    elif damage == "weight":
        tables["anchor_decoder"]["weight"][7] = float("nan")
    elif damage == "weights":
        tables["anchor_decoder"] = tables["anchor_decoder"][1:]
    else:
        tables = {"vertex": tables["vertex"]}
    write_tables(tmp_path / "a.ply", tables, ply.comments)
    if damage == "stripped":
        read = mottle.read_scene(tmp_path / "a.ply")
        assert "lost" in read.notes[0] and read.gaussians.sh_degree == 0 and CODE in read.gaussians.attributes
    else:
        with pytest.raises(mottle.InputError, match="damaged anchors"):
            mottle.read_scene(tmp_path / "a.ply")


def test_a_paged_run_keeps_each_anchors_gaussians_together(run):
    def spread(trainer):
        scene = trainer.stored()[0]
        numbers = scene.attributes[ANCHOR]
        assert len(numbers.unique()) > len(scene) / 10
        return torch.stack(
            [scene.means[numbers == each].std(dim=0, correction=0).norm() for each in numbers.unique()]
        ).mean()

    paged = mottle.Trainer(run[0].capture, replace(SETTINGS, blocks=2))
    for _ in paged.run():
        pass
    assert spread(paged) < 1.3 * spread(run[0])
