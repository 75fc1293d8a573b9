"""Paged training, from the capture to the saved scene."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mottle import (
    Callback,
    Change,
    Feature,
    Parameter,
    Similarity,
    Strategy,
    evaluate,
    read_capture,
    render,
    transform_camera,
)
from mottle.cli.main import main
from mottle.scene.neighbours import morton_order
from mottle.training.build import Method
from mottle.training.densify.strategy import DensificationSchedule
from mottle.training.optim.state import TrainingState
from mottle.training.paging import pager
from mottle.training.paging.pager import PagedStep
from mottle.training.run import checkpointing
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.trainer import Trainer
from tests.training.captures import TINY, TINY_FLAGS, trained
from tests.training.paging.site import write_site

SITE = {"steps": 360, "max_gaussians": 4000}


@dataclass(frozen=True)
class Never(Strategy):
    schedule: DensificationSchedule = DensificationSchedule(stop=0)

    def change(self, state, event):
        raise AssertionError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def site(folder):
    return read_capture(folder)


@pytest.fixture(scope="module")
def whole(site):
    return trained(site, **SITE)


@pytest.fixture
def swaps(monkeypatch):
    """The number of rows that came in each."""
    counts, swap = [], TrainingState.swap
    monkeypatch.setattr(TrainingState, "swap", lambda *given: counts.append(len(given[2])) or swap(*given))
    return counts


def psnr_of(trainer, capture):
    return evaluate(trainer.gaussians.to("cpu"), capture, background="white")["psnr"]


def finished(capture, options, **given):
    trainer = Trainer(capture, TrainSettings(**TINY | options), **given)
    list(trainer.run())
    return trainer


def numbered(scene):
    return replace(scene, attributes={"number": torch.arange(len(scene)).float()})


def by_number(trainer):
    scene = trainer.gaussians.to("cpu")
    return scene[scene.attributes["number"].argsort()]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"loss_weights": {"opacity": 0, "scale": 0}}, 0),
        ({"loss_weights": {"opacity": 0, "scale": 0}, "batch": 2}, 0),
        # Means over the rows round otherwise. A whole run moves as far for one bit of a penalty's weight.
        ({"refine_poses": "on", "exposure": "on"}, 0.01),
    ],
    ids=["plain", "batches", "penalties and poses"],
)
def test_in_a_fixed_order_and_without_densification_it_equals_training_whole(
    site, whole, options, tolerance, swaps, monkeypatch
):
    def loading(self, *arguments, load=PagedStep._load):  # the order of the rows settles ties in depth
        load(self, *arguments)
        self._state.keep(self._state.gaussians.attributes["number"].argsort())

    monkeypatch.setattr(PagedStep, "_load", loading)
    monkeypatch.setattr(pager, "_LONG_STAY", 1000)
    order = Feature("order", sample_views=lambda views, state: np.arange(len(views)) * 7 % len(whole.views))
    start = numbered(whole.gaussians[morton_order(whole.gaussians.means)])
    options = SITE | {"steps": 100, "refine_poses": "off", "dropout": "off"} | options
    given = {"features": [order], "strategy": Never(), "start": start}
    ours, theirs = (finished(site, options | {"blocks": blocks}, **given) for blocks in (6, 1))
    assert ours.state.capacity == 1334 and len(start) > 3500 and len(swaps) > 20
    for name, column in by_number(ours).drawn_columns().items():
        wanted = getattr(by_number(theirs), name)
        moved = (wanted - getattr(start, name)).norm()
        assert moved > 0 and (column - wanted).norm() <= tolerance * moved, name


def test_a_quarter_of_a_site_on_the_device_trains_as_well_as_all(site, whole, swaps):
    trainer = Trainer(site, TrainSettings(**TINY | SITE | {"blocks": 8}))
    counts = [(len(progress.gaussians), progress.total) for progress in trainer.run()]
    assert max(counts)[0] <= trainer.state.capacity == 1000 and 3700 < counts[-1][1] <= 4000
    assert psnr_of(trainer, site) > psnr_of(whole, site) - 0.5  # seeds alone differ by 0.3
    assert len(swaps) < SITE["steps"] / 2


def test_each_round_has_the_views_of_a_whole_run_in_an_order_that_moves_fewer_rows(site, whole):
    paged = Trainer(site, TrainSettings(**TINY | SITE | {"blocks": 8}))
    orders, ends = [each.problem().schedule["view"] for each in (paged, whole)], paged.method._densifications
    assert all(sorted(orders[0][:end]) == sorted(orders[1][:end]) for end in ends) and len(ends) > 3
    places = np.stack([camera.position for camera in paged.cameras])
    ours, theirs = (np.linalg.norm(np.diff(places[order], axis=0), axis=1).mean() for order in orders)
    assert ours < 0.6 * theirs


def test_views_that_see_more_than_the_device_holds_train_in_windows(tiny_capture, swaps):
    capture, options = read_capture(tiny_capture), {"max_gaussians": 900, "exposure": "on"}
    options |= {"start": trained(capture, steps=200, max_gaussians=900).gaussians, "steps": 60}
    trainer = trained(capture, blocks=3, **options)
    assert trainer.state.capacity == 600 < len(trainer.gaussians) and len(swaps) > 60
    assert psnr_of(trainer, capture) > psnr_of(trained(capture, **options), capture) - 0.5
    assert trainer.notes == []


def test_a_window_shows_what_the_whole_scene_does(tiny_capture, monkeypatch):
    capture, windows = read_capture(tiny_capture), []
    start = trained(capture, steps=60).gaussians

    def check(step, until):
        camera = trainer.views[step._problem.schedule["view"][until - 1]].camera
        windows.append(inside := step._photos.window > 0)
        errors = render(trainer.state.gaussians, camera).color - render(start, camera).color
        assert errors[inside].abs().max() < 0.005 < 0.2 < errors.abs().max()
        trainer.state.step = until
        return {"photometric": 0.0}

    monkeypatch.setattr("mottle.training.step.Step.advance", check)
    options = TINY | {"steps": 1, "blocks": 4, "max_gaussians": len(start)}
    list((trainer := Trainer(capture, TrainSettings(**options), start=start)).run())
    assert len(windows) > 1 and (sum(windows) == 1).all()


def test_a_focal_length_that_training_has_shortened_brings_more_rows(site, whole):
    def resident(factor):
        options = TINY | SITE | {"steps": 1, "blocks": 3, "refine_focal": "on"}
        trainer = Trainer(site, TrainSettings(**options), start=whole.gaussians)
        trainer.parameters["log_focal_factors"].fill_(np.log(factor))
        return len(next(trainer.run()).gaussians)

    assert resident(0.7) > 1.3 * resident(1)


def test_it_says_when_even_a_window_does_not_fit(tiny_capture):
    trainer = trained(read_capture(tiny_capture), steps=2, blocks=100)
    assert len(trainer.notes) == 1 and "Lower --blocks" in trainer.notes[0]
    assert trainer.state.capacity == 30


def test_a_callback_changes_every_row_and_all_else_once(site, whole, swaps):
    calls = []

    def callbacks(state, problem):
        def change():
            state.groups["calls"].values.add_(1)
            state.records["calls"] = state.records.get("calls", 0) + 1
            state.gaussians.attributes["visits"].add_(1)
            state.keep((state.gaussians.attributes["number"] % 2 == 0).nonzero()[:, 0])

        return [
            Callback([3], lambda: calls.append(len(swaps))),
            Callback([3], lambda: calls.append(len(swaps))),
            Callback([5], change),
        ]

    feature = Feature(
        "f", {"calls": Parameter(0.0), "visits": Parameter(7.0, domain="gaussian")}, callbacks=callbacks
    )
    start = numbered(whole.gaussians)
    trainer = finished(site, SITE | {"steps": 10, "blocks": 8}, features=[feature], start=start)
    assert calls == 2 * calls[:1]  # one that ignores the rows runs once, and moves none
    assert trainer.parameters["calls"] == trainer.state.records["calls"] == 1
    assert torch.equal(by_number(trainer).attributes["number"], start.attributes["number"][::2])
    assert (trainer.gaussians.attributes["visits"] == 8).all()


def test_a_strategy_meets_every_row_with_its_statistics(site, whole):
    seen = []

    @dataclass(frozen=True)
    class Watching(Strategy):
        def change(self, state, event):
            seen.append(torch.stack([state.gaussians.attributes["number"], state.statistic("views")], dim=1))
            return Change(torch.ones(state.count, dtype=torch.bool))

    def statistics(blocks):
        seen.clear()
        options = SITE | {"steps": 80, "blocks": blocks, "dropout": "off", "refine_poses": "off"}
        finished(site, options, strategy=Watching(), start=numbered(whole.gaussians))
        return torch.cat(seen)[torch.cat(seen)[:, 0].argsort()]

    ours, theirs = statistics(8), statistics(1)
    assert torch.equal(ours[:, 0], theirs[:, 0]) and theirs[:, 1].mean() > 2
    assert (ours[:, 1] == theirs[:, 1]).float().mean() > 0.8  # the order of the views moves the rows a little


def test_a_hook_that_moves_the_gaussians_is_told_of_the_limit(site):
    def shift(step):
        step.gaussians = replace(step.gaussians, means=step.gaussians.means + 0.01)

    trainer = finished(site, SITE | {"steps": 3, "blocks": 8}, features=[Feature("shift", before=shift)])
    assert len(trainer.notes) == 1 and "`before` hook moves" in trainer.notes[0]


def test_a_run_resumes_bit_for_bit_and_with_any_share(site, tmp_path):
    options = SITE | {"steps": 160, "blocks": 6, "exposure": "on", "density": "steepest"}
    straight = Trainer(site, TrainSettings(**TINY | options))
    for progress in straight.run():
        if progress.step in (50, 80):  # at a densification, and between two
            straight.write_checkpoint(tmp_path / f"{progress.step}.npz")
    for step in (50, 80):
        theirs = trained(site, start=tmp_path / f"{step}.npz", **options).gaussians.columns()
        assert all(torch.equal(each, theirs[name]) for name, each in straight.gaussians.columns().items())

    saved = read_checkpoint(tmp_path / "50.npz").state.scene().means.unique(dim=0)
    for blocks, capacity in ((1, 4000), (10, 800)):
        trainer = Trainer(
            site, TrainSettings(**TINY | options | {"blocks": blocks}), start=tmp_path / "50.npz"
        )
        assert torch.equal(trainer.gaussians.means.unique(dim=0), saved)
        list(trainer.run())
        assert trainer.state.capacity == capacity and bool(trainer.state.host_store) == (blocks > 1)
        assert psnr_of(trainer, site) > psnr_of(straight, site) - 0.5


def test_gathering_rows_ahead_changes_nothing(site, whole, monkeypatch):
    options, given = SITE | {"steps": 150, "blocks": 4, "dropout": "off"}, {"strategy": Never()}
    plain, step, ahead = finished(site, options, start=numbered(whole.gaussians), **given), Method.step, []

    def prefetching(*arguments):
        made = step(*arguments)
        made.prefetches = True
        return made

    def loading(self, *arguments, load=PagedStep._load):
        ahead.append(len(self._state.host_store._coming))
        load(self, *arguments)

    monkeypatch.setattr(Method, "step", prefetching)
    monkeypatch.setattr(PagedStep, "_load", loading)
    early = finished(site, options, start=numbered(whole.gaussians), **given)
    assert sum(map(bool, ahead)) > 3
    torch.testing.assert_close(by_number(early).means, by_number(plain).means, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{"steps": 0}, {"max_gaussians": 3}, {"density": "mcmc"}], ids=str)
def test_odd_budgets_and_strategies_finish(site, options, tmp_path):
    trainer = trained(site, **SITE | {"blocks": 5, "steps": 70} | options)
    assert 0 < trainer.finish(tmp_path)["gaussians"] <= trainer.limits.max_gaussians
    assert trainer.state.step == trainer.limits.steps


def test_a_site_far_from_the_origin_trains_alike(site):
    move = Similarity(scale=100.0, translation=(3e7, -2e7, 1e7))
    views = [replace(view, camera=transform_camera(view.camera, move)) for view in site.views]
    far = replace(site, views=views, points=100 * site.points + np.asarray(move.translation))
    scores = [psnr_of(trained(each, blocks=6, steps=80, max_gaussians=4000), each) for each in (site, far)]
    assert scores[1] == pytest.approx(scores[0], abs=0.5)


def test_the_command_trains_and_extends_a_run(folder, tmp_path, capsys):
    main(["train", str(folder), "--out", str(tmp_path), *TINY_FLAGS, "--blocks", "3"])
    main(["train", "--out", str(tmp_path), "--resume", "--steps", "160", "--device", "cpu", "--blocks", "6"])
    out = capsys.readouterr().out
    assert "paged, with at most 1,000 Gaussians" in out and "paged, with at most 500 Gaussians" in out
    assert read_checkpoint(tmp_path / "checkpoint.npz").state.step == 160


@pytest.mark.parametrize("options", [{}, {"photo_memory": 0, "density": "mcmc"}, {"surface": True}], ids=str)
def test_training_on_a_gpu(site, tiny_capture, gpu, options, tmp_path):
    for capture, blocks, most in ((site, 8, 4000), (read_capture(tiny_capture), 3, 1200)):
        given = options | {"steps": 300, "max_gaussians": most, "device": "cuda"}
        trainer = trained(capture, blocks=blocks, **given)
        trainer.write_checkpoint(tmp_path / "checkpoint.npz")
        resumed = trained(capture, start=tmp_path / "checkpoint.npz", blocks=blocks, **given)
        assert torch.equal(resumed.gaussians.means.cpu(), trainer.gaussians.means.cpu())
        assert psnr_of(trainer, capture) > psnr_of(trained(capture, **given), capture) - 1


@pytest.mark.parametrize(("seconds", "steps"), [(1, [10, 20, 30, 40, 50]), (50, [10, 40])])
def test_slow_checkpoints_leave_most_of_the_time_to_training(site, tmp_path, monkeypatch, seconds, steps):
    trainer, written = Trainer(site, TrainSettings(**TINY | {"steps": 50})), []
    clock = SimpleNamespace(monotonic=lambda: 7 * trainer.state.step + seconds * len(written))
    monkeypatch.setattr(checkpointing, "time", clock)
    monkeypatch.setattr(trainer, "write_checkpoint", lambda path: written.append(trainer.state.step))
    list(checkpointing.Checkpointer(trainer, tmp_path, resumed=False, launched=0).run())
    assert written == steps
