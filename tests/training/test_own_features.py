"""Features, strategies, learning rates and loss weights of the user's own, through whole runs."""

from dataclasses import replace

import pytest
import torch

import mottle
from mottle import Callback, Feature, InputError, Parameter, Trainer, TrainSettings, read_capture
from mottle.training.config.overrides import LearningRates, LossWeights
from mottle.training.paging import time_windows
from tests.training.captures import TINY, trained


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


def finished(trainer):
    for _ in trainer.run():
        pass
    return trainer


def heights():
    """An attribute that learns each Gaussian's height, with a parameter of each other kind."""

    def regularizer(step):
        scene, given = step.gaussians, step.parameters
        error = (scene.attributes["height"] - scene.means[:, 2].detach()).square().mean()
        return {"height": error, "others": (given["shared"] - 2).square() + (given["own"] - 1).square().sum()}

    parameters = {
        "height": Parameter(0.0, 0.02, "gaussian"),
        "shared": Parameter(0.0, 0.05),
        "own": Parameter(torch.zeros(2), 0.2, "view", bounds=(0, 0.5)),
    }
    return Feature("heights", parameters, regularizer=regularizer)


def test_parameters_of_each_kind_learn_and_resume_bit_for_bit(capture, tmp_path):
    settings = TrainSettings(**TINY)
    whole, file = Trainer(capture, settings, features=[heights()]), tmp_path / "checkpoint.npz"
    first = len(whole.gaussians)
    for progress in whole.run():
        if progress.step == 60:
            whole.write_checkpoint(file)
    assert progress.losses.keys() == {"photometric", "height", "others"} and len(whole.gaussians) > first
    saved = mottle.read_scene(whole.save(tmp_path / "run")).gaussians
    assert (saved.attributes["height"] - saved.means[:, 2]).abs().median() < 0.02
    assert float(whole.parameters["shared"]) == pytest.approx(2, abs=0.05)
    assert whole.parameters["own"].equal(torch.full((len(whole.views), 2), 0.5))

    resumed = finished(Trainer(capture, settings, features=[heights()], start=file))
    assert all(map(torch.equal, resumed.gaussians.columns().values(), whole.gaussians.columns().values()))
    assert resumed.parameters["shared"].equal(whole.parameters["shared"])
    with pytest.raises(InputError, match="This run learns own, shared"):
        Trainer(capture, settings, start=file)


@pytest.mark.parametrize("density", ["guided", "mcmc", "steepest", "classic"])
def test_every_strategy_hands_attributes_on_to_the_children(capture, density):
    start = trained(capture, steps=0).gaussians
    start = replace(start, attributes={"birthplace": start.means.clone()})
    scene = trained(capture, start=start, density=density).gaussians
    moved = (scene.means - scene.attributes["birthplace"]).norm(dim=1)
    assert len(scene) != len(start) and moved.median() < 0.1 * start.means.std(dim=0).norm()
    assert torch.isin(scene.attributes["birthplace"][:, 0], start.means[:, 0]).all()


def test_attributes_follow_their_rows_through_blocks(capture):
    start = trained(capture, steps=0).gaussians
    start = replace(start, attributes={"birthplace": start.means.clone()})
    scene = trained(capture, start=start, blocks=3, steps=60).gaussians
    assert (scene.means - scene.attributes["birthplace"]).norm(dim=1).median() < 0.1 * start.means.std(
        dim=0
    ).norm()


def test_attributes_follow_their_rows_through_time_windows(tiny_rig, monkeypatch):
    monkeypatch.setattr(time_windows, "MOST_FRAMES", 4)
    trainer = Trainer(read_capture(tiny_rig), TrainSettings(**TINY | {"steps": 240}), features=[heights()])
    scene = finished(trainer).gaussians
    assert len(scene) > trainer.state.count
    assert torch.corrcoef(torch.stack([scene.attributes["height"], scene.means[:, 2]]))[0, 1] > 0.8


def test_a_module_is_trained_in_place_and_a_callback_runs_when_it_is_due(capture):
    layer, seen = torch.nn.Linear(1, 1), []
    feature = Feature(
        "module",
        {name: Parameter(each, 0.1) for name, each in layer.named_parameters()},
        regularizer=lambda step: (layer(torch.ones(1)) - 3).square().sum(),
        callbacks=lambda state, _: [Callback([7, 33], lambda: seen.append(state.step))],
    )
    mottle.train(capture, TrainSettings(**TINY | {"steps": 60}), features=[feature])
    assert layer(torch.ones(1)).item() == pytest.approx(3, abs=0.3) and seen == [7, 33]


def test_a_learning_rate_of_zero_freezes_its_column(capture):
    before = trained(capture, steps=0).gaussians
    after = trained(capture, steps=10, learning_rates=LearningRates(means=0, opacities=0)).gaussians
    changed = {name for name, column in after.columns().items() if not column.equal(before.columns()[name])}
    assert changed == {"log_scales", "rotations", "sh"}


def test_a_loss_weight_scales_its_loss(capture):
    def first_losses(**weights):
        settings = TrainSettings(**TINY | {"steps": 1}, surface=True, loss_weights=LossWeights(**weights))
        return next(Trainer(capture, settings).run()).losses

    usual, changed = first_losses(color_variance=1), first_losses(color_variance=3, ssim=0)
    assert changed["color_variance"] == pytest.approx(3 * usual["color_variance"], rel=1e-4)
    assert 0 < changed["photometric"] < 0.8 * usual["photometric"]
    faded = trained(capture, steps=20, loss_weights=LossWeights(opacity=100)).gaussians
    assert faded.opacities.mean() < 0.8 * trained(capture, steps=20).gaussians.opacities.mean()


class Greedy(mottle.Strategy):
    def change(self, state, event):
        return mottle.Change(torch.ones(state.count, dtype=torch.bool), 9 * [state.gaussians[:]])


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ({"features": [print]}, {}, "wrap it in a mottle.Feature"),
        ({"features": [heights(), heights()]}, {}, "Two features are called 'heights'"),
        ({"features": [Feature("tint", after=print)]}, {"optimizer": "lm"}, "cannot finish a run with tint"),
        ({"strategy": Greedy}, {}, "give an instance"),
        ({"strategy": Greedy()}, {}, "Keep within event.budget"),
    ],
)
def test_what_cannot_work_is_named(capture, given, settings, message):
    with pytest.raises(InputError, match=message):
        mottle.train(capture, TrainSettings(**TINY | settings), **given)
