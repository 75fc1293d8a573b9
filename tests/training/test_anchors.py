"""`--model anchors`: the step draws what the anchors decode to, and the run's file holds only them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import mottle
from mottle.formats.ply.tables import as_table, numbered, read_tables, write_tables
from mottle.formats.ply.vertices import read_ply, write_ply
from mottle.scene.anchors import FEATURES, GAUSSIANS, OUTPUTS, WEIGHTS, Anchors, Network
from mottle.scene.gaussians import concatenate
from mottle.training.config.overrides import LossWeights
from mottle.training.features.anchors import teacher
from mottle.training.features.anchors.feature import NETWORK, SHARE, TEACHER
from mottle.training.features.anchors.network import LinearFit, decode, network_of, outputs_for, units
from mottle.training.paging.sweeps import each_share
from mottle.training.step import Step
from tests.scenes import random_gaussians

SETTINGS = mottle.TrainSettings(model="anchors", steps=160, max_gaussians=600, device="cpu")
GATHERED_AT = 104


def finished(trainer):
    for _ in trainer.run():
        pass
    return trainer


def psnr(scene, views):
    photos = mottle.read_photos(views)
    return np.mean(
        [float(mottle.psnr(mottle.render(scene, camera).color, photo)) for camera, photo in photos]
    )


def random_anchors(count):
    generator = torch.Generator().manual_seed(0)
    return Anchors(
        torch.randn(count, FEATURES, generator=generator), torch.randn(WEIGHTS, generator=generator) / 30
    )


@pytest.fixture(scope="module")
def run(tiny_capture, tmp_path_factory):
    trainer, folder = (
        mottle.Trainer(mottle.read_capture(tiny_capture), SETTINGS),
        tmp_path_factory.mktemp("run"),
    )
    for progress in trainer.run():
        for name, last in (("plain", GATHERED_AT - 1), ("anchored", GATHERED_AT + 10)):
            if last - 10 < progress.step <= last:
                trainer.write_checkpoint(folder / f"{name}.npz")
    trainer.finish(folder / "run")
    return trainer, folder


def test_the_file_holds_only_positions_features_and_weights_and_opens_as_the_plain_scene(run):
    trainer, folder = run
    scene, read = trainer.gaussians, mottle.read_scene(folder / "run")
    assert not read.notes and not read.gaussians.attributes and scene.sh[:, 1:].std() > 1e-3
    torch.testing.assert_close(read.gaussians.columns(), scene.columns())
    tables = read_tables(folder / "run" / "scene.ply").tables
    numbers = {name: len(table) * len(table.dtype) for name, table in tables.items()}
    assert numbers == {
        "vertex": 3 * len(scene),
        "anchor": 16 * len(scene),
        "anchor_decoder": WEIGHTS,
        "splat": 0,
    }


def test_training_through_the_network_improves_on_the_grown_scene(run):
    trainer, folder = run
    grown, gathered = (
        mottle.Trainer(trainer.capture, SETTINGS, start=folder / f"{name}.npz")
        for name in ("plain", "anchored")
    )
    assert NETWORK not in grown.parameters
    assert psnr(trainer.gaussians, trainer.views) > psnr(grown.gaussians, trainer.views) + 0.5
    for before, after in zip(
        *(Network.of(each.parameters[NETWORK]) for each in (gathered, trainer)), strict=True
    ):
        assert not torch.equal(before, after)


@pytest.mark.parametrize("stage", ["plain", "anchored"])
def test_resuming_is_exact(run, stage):
    trainer, folder = run
    resumed = mottle.Trainer(trainer.capture, SETTINGS, start=folder / f"{stage}.npz")
    assert 0 < resumed.state.step < 160
    finished(resumed)
    torch.testing.assert_close(resumed.gaussians.columns(), trainer.gaussians.columns(), rtol=0, atol=0)


def test_a_run_that_is_resumed_for_longer_keeps_training_its_anchors(run):
    trainer = mottle.Trainer(run[0].capture, replace(SETTINGS, steps=400), start=run[1] / "anchored.npz")
    count, before = trainer.state.count, trainer.state.gaussians.attributes[SHARE].clone()
    next(progress for progress in trainer.run() if progress.step > 160)
    assert trainer.state.count == count
    assert (trainer.state.gaussians.attributes[SHARE] - before).std() > 0.01


def test_a_step_draws_the_decoded_scene(engine, run):
    trainer = mottle.Trainer(
        run[0].capture, replace(SETTINGS, device=str(engine.device)), start=run[1] / "anchored.npz"
    )
    usual = trainer.gaussians.map(torch.clone)
    trainer.state.gaussians.attributes[SHARE].mul_(0.7)
    scene, problem, pictures = trainer.gaussians.map(torch.clone), trainer.problem(), []
    spy = mottle.Feature("spy", after=lambda step: pictures.append(step.color.detach().clone()))
    camera = trainer.cameras[problem.schedule["view"][trainer.state.step]]
    step = Step(trainer.state, problem, [*trainer.method.features, spy], launcher=engine.launcher)
    step.advance(trainer.state.step + 1)
    expected, other = (mottle.render(each, camera).color for each in (scene, usual))
    assert (pictures[-1] - expected).abs().max() < 0.02 * (other - expected).abs().max()


def test_the_steps_decoder_has_the_values_and_the_gradients_of_the_definition():
    anchors, results = random_anchors(9), []
    leaves = [each.double().requires_grad_() for each in (anchors.features, anchors.weights)]
    for columns in (decode(leaves[0], Network.of(leaves[1])), Anchors(*leaves).decoded()):
        loss = sum(column.sin().sum() for column in columns.values())
        results.append((columns, torch.autograd.grad(loss, leaves)))
    torch.testing.assert_close(*results)


def test_the_first_network_loses_only_harmonics_that_neighbours_do_not_share():
    scene = random_gaussians(8_000, degree=3)
    generator = torch.Generator().manual_seed(0)
    shared = torch.randn(2_000, 20, generator=generator) @ torch.randn(20, 45, generator=generator) / 20
    scene.sh[:, 1:] = shared.repeat_interleave(GAUSSIANS, dim=0).view(-1, 15, 3)
    scene.log_scales[5] = torch.nan
    fit = LinearFit(outputs := outputs_for(scene))
    decoded = Anchors(fit.features(outputs), network_of(fit.weights(generator)).packed()).decoded()
    torch.testing.assert_close(outputs_for(scene.with_columns(decoded))[2:], outputs[2:], rtol=0, atol=2e-3)
    assert decoded["opacity_logits"][5] < -15


def test_rows_that_share_an_anchor_cannot_be_parted(run):
    state = mottle.Trainer(run[0].capture, SETTINGS, start=run[1] / "anchored.npz").state
    with pytest.raises(mottle.InputError, match="share an anchor"):
        state.keep(torch.arange(1, state.count))
    state.keep(torch.tensor([8, 9, 10, 11, 0, 1, 2, 3]))
    assert state.count == 8


def test_a_paged_run_keeps_each_anchors_gaussians_together_and_scores_as_well(run):
    def spread(scene):
        return scene.means.view(-1, GAUSSIANS, 3).std(dim=1).norm(dim=1).median()

    settings = replace(SETTINGS, blocks=3, loss_weights=LossWeights(teacher=50))
    paged = mottle.Trainer(run[0].capture, settings)
    losses = [progress.losses for progress in paged.run()]
    assert paged.state.host_store and losses[-1]["teacher"] > 0
    lag = (paged.state.buffers[TEACHER] - paged.parameters[NETWORK]).abs().max()
    assert 0 < lag < 0.1
    for _ in each_share(paged.state):
        pass
    assert spread(paged.gaussians) < 1.3 * spread(run[0].gaussians)
    assert psnr(paged.gaussians, paged.views) > psnr(run[0].gaussians, paged.views) - 1


def test_the_teacher_follows_slowly_and_pulls_only_on_the_students_weights():
    anchors = random_anchors(10)
    features, student = anchors.features.requires_grad_(), anchors.weights.clone()
    assert teacher.disagreement(features, student, anchors.weights) == 0
    Network.of(student).last[-1] += 0.5 / units(student.device)  # a bias, so every output differs by a half
    loss = teacher.disagreement(features, student.requires_grad_(), anchors.weights)
    loss.backward()
    assert loss.item() == pytest.approx(4 * 0.5**2) and features.grad is None and student.grad.any()
    gap = student.detach() - anchors.weights
    for succeeded in (True, False, True):
        teacher.follow(anchors.weights, student, torch.tensor(succeeded))
    torch.testing.assert_close(student.detach() - anchors.weights, teacher.MOMENTUM**2 * gap)
    assert gap.count_nonzero() == OUTPUTS


@pytest.fixture
def file(tmp_path):
    """Five anchors and three plain Gaussians, with an attribute."""
    anchors, scene = random_anchors(5), random_gaussians(23, degree=3)
    scene = concatenate([scene[:20].with_columns(anchors.decoded()), scene[20:]])
    scene = replace(scene, origin=(1e6, 0.0, 2.0), attributes={"sky": torch.arange(23.0)})
    write_ply(tmp_path / "a.ply", scene, anchors=anchors)
    return tmp_path / "a.ply", scene


def test_plain_gaussians_and_attributes_are_kept_beside_anchors(file):
    read = mottle.read_scene(file[0])
    torch.testing.assert_close(read.gaussians.columns(), file[1].columns())
    assert read.gaussians.origin == file[1].origin and not read.notes


@pytest.mark.parametrize("damage", ["weight", "anchor", "anchor_decoder", "vertex"])
def test_damaged_anchors_are_refused(file, damage):
    ply = read_tables(file[0])
    tables = {name: table[name == damage :].copy() for name, table in ply.tables.items()}
    if damage == "weight":
        tables["anchor_decoder"]["weight"][7] = float("nan")
    write_tables(file[0].with_name("b.ply"), tables, ply.comments)
    with pytest.raises(mottle.InputError, match="damaged anchors"):
        mottle.read_scene(file[0].with_name("b.ply"))


def test_a_file_of_the_first_version_opens(tmp_path):
    attributes = {"anchor": torch.tensor([1.0, 0.0]), "anchor_code": torch.full((2, 2), 3.0)}
    write_ply(tmp_path / "a.ply", replace(random_gaussians(2, degree=0), attributes=attributes))
    ply, weights = read_tables(tmp_path / "a.ply"), np.zeros(64 * 26 + 45 * 65, np.float32)
    weights[[0, 20, 64 * 26 + 64 * 16]] = (
        1  # the first feature and the first code, into green's second harmonic
    )
    tables = {
        "anchor": as_table(np.full((2, 20), 2, np.float32), numbered("feature", 20)),
        "anchor_decoder": as_table(weights, ["weight"]),
    }
    write_tables(tmp_path / "b.ply", ply.tables | tables, ["Mottle anchors 1: harmonics", *ply.comments])
    expected = torch.zeros(2, 15, 3)
    expected[0, 1, 1] = 0.5
    torch.testing.assert_close(read_ply(tmp_path / "b.ply").sh[:, 1:], expected)
