"""Training in blocks, from the capture to the saved scene."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import InputError, Similarity, evaluate, read_capture, render, transform_camera
from mottle.cli.main import main
from mottle.rasterizer.stages import Columns
from mottle.training.config import memory
from mottle.training.config.limits import plan_budget
from mottle.training.optim import camera_optimization
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import TrainingState
from mottle.training.paging.blocks import targets
from mottle.training.paging.blocks.index import BlockIndex
from mottle.training.paging.host_store import Rows
from mottle.training.problem import PhotoList, Pixels, Problem
from mottle.training.run.checkpoint import read_checkpoint, write_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.step import Step
from mottle.training.trainer import Trainer
from tests.scenes import random_gaussians, skewed_camera
from tests.training.captures import TINY, TINY_FLAGS, trained

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture)


@pytest.fixture(scope="module")
def whole(capture):
    return trained(capture, steps=300, max_gaussians=1200)


def psnr_of(trainer, capture):
    return evaluate(trainer.gaussians, capture, background="white")["psnr"]


def idle(step, until):
    """In place of `Step.advance`: the steps pass, and nothing trains."""
    step._state.step = until
    return {"photometric": 0.0}


def table_of(rows):
    """[N, values and moments] as bits, in an order that does not depend on the rows' own."""
    columns = [
        *(column.view(torch.int32) for column in Columns.of(rows.gaussians)[:5]),
        *rows.moments.values(),
    ]
    return torch.cat([column.unsqueeze(1).flatten(1) for column in columns], dim=1).unique(dim=0)


def test_a_third_of_the_rows_train_as_well_as_the_whole(capture, whole):
    trainer = Trainer(capture, TrainSettings(**TINY | {"steps": 1800, "max_gaussians": 1200, "blocks": 6}))
    counts = [len(trainer.gaussians) for _ in trainer.run()]
    assert trainer.state.capacity == 400 and 1150 < max(counts) <= 1200
    assert psnr_of(trainer, capture) > psnr_of(whole, capture) - 0.8  # initial points alone differ by 0.3


def test_a_block_grows_at_the_pace_of_a_whole_run_with_as_many_steps(capture):
    def trainer(**options):
        return Trainer(capture, TrainSettings(**TINY | options))

    each = trainer(blocks=6).method.setup.kind.blocks_per_view
    assert each > 3
    assert (
        trainer(blocks=6, steps=round(each * 2000)).method.strategy.schedule
        == trainer(steps=2000).method.strategy.schedule
    )


def test_a_turn_visits_each_view_about_one_and_a_half_times(capture, monkeypatch):
    monkeypatch.setattr(Step, "advance", idle)
    options = TINY | {"blocks": 2, "max_gaussians": 300}
    probe = Trainer(capture, TrainSettings(**options))
    steps = round(45 * probe.method.setup.kind.blocks_per_view * len(probe.cameras))
    trainer = Trainer(capture, TrainSettings(**options | {"steps": steps}))
    assert len({BlockIndex.of(trainer.state).bounds[-1] for _ in trainer.run()}) == 30


def test_blocks_refine_poses_only_when_asked(shared):
    fern = read_capture(shared / "data" / "fern")

    def refines(**options):
        return Trainer(fern, TrainSettings(**TINY | {"max_size": 48} | options)).refines_poses

    assert refines() and not refines(blocks=2) and refines(blocks=2, refine_poses="on")


def test_training_on_a_gpu(capture, whole, gpu, tmp_path):
    trainer = trained(capture, steps=1800, blocks=6, device="cuda", exposure="on", photo_memory=0)
    assert trainer.finish(tmp_path)["psnr"] > psnr_of(whole, capture) - 1


def test_without_steps_parking_changes_no_bit(capture, monkeypatch):
    trainer = trained(capture, steps=48, blocks=3)
    start, seen = trainer.checkpoint(), []

    monkeypatch.setattr(Step, "advance", idle)
    longer = Trainer(capture, TrainSettings(**TINY | {"steps": 72, "blocks": 3}), start=start)
    for _ in longer.run():
        rows = Rows.joined(longer.state.host_store.parts())
        seen.append((BlockIndex.of(longer.state).block, table_of(rows)))
    assert {block for block, _ in seen} == {1, 2} and rows.moments["means"].any()
    assert all(torch.equal(table, seen[0][1]) for _, table in seen)
    assert torch.equal(longer.gaussians.means.unique(dim=0), trainer.gaussians.means.unique(dim=0))


def test_the_fused_steps_leave_frozen_rows_as_they_are(engine):
    scene, camera = random_gaussians(80).to(engine.device), skewed_camera()
    state = TrainingState.starting_from(
        scene[:0], 80, camera_optimization.initial_camera_parameters([camera], scene.means)
    )
    state.append(Rows.fresh(scene))
    state.frozen = 30
    photo = Pixels(torch.full((camera.height, camera.width, 3), 90, dtype=torch.uint8, device=engine.device))
    schedule = Hyperparameters().schedule(steps=3, views=1, size=45, sh_degree=3, extent=1, seed=0)
    problem = Problem([camera], PhotoList([photo]), (0, 0, 0), schedule)
    Step(state, problem, launcher=engine.launcher).advance(3)
    assert state.statistic("weight")[:30].any()
    for name, column in state.gaussians.columns().items():
        before = getattr(scene, name)
        assert torch.equal(column[:30], before[:30]) and not torch.equal(column[30:], before[30:])


@pytest.mark.parametrize("capacity", [500, 20], ids=["one blend", "slabs"])
def test_the_error_against_a_target_is_that_of_the_whole_scene(capacity):
    scene = replace(random_gaussians(400), origin=(0.2, 0.0, 0.1))
    scene = replace(scene, means=scene.means * torch.tensor([4, 1, 1]), sh=scene.sh / 4)
    scene, camera, grey = scene[scene.means[:, 0].argsort()], skewed_camera(), (0.5, 0.5, 0.5)
    whole, part = (render(each, camera, background=grey).color for each in (scene, scene[::5]))
    error = 20 * torch.rand(whole.shape, generator=torch.Generator().manual_seed(0)) - 10
    photo = Pixels((255 * whole + error).round().byte())

    renderer, near = targets.StreamedRenderer(CPU, capacity), camera.relative_to(scene.origin)
    first, empty, second = scene[:150], scene[:0], scene[150:]
    renderer.show([first, empty, second], 0)  # neither another degree nor a replaced block may linger
    renderer.show([first, empty, scene[:100]], scene.sh_degree)
    renderer.show([first, empty, second], scene.sh_degree)
    pictures = renderer.whole(near), renderer.only([scene[::5]], near)
    target, mean_square = targets.target_for(photo, *pictures, (1, 1, 1), grey)
    assert (255 * (whole - part)).abs().max() > 30
    assert (torch.from_numpy(target.color) - 255 * part - error).abs().max() <= 1.1  # rounded twice
    assert mean_square == pytest.approx(float((error / 255).square().mean()), rel=0.02)


def test_a_run_resumes_bit_for_bit(capture, tmp_path):
    options = {"steps": 500, "blocks": 2, "exposure": "on", "density": "steepest"}
    whole, within_a_turn = Trainer(capture, TrainSettings(**TINY | options)), []
    for progress in whole.run():
        within = progress.step != BlockIndex.of(whole.state).turn.start
        if progress.step > 280 and within not in within_a_turn:
            write_checkpoint(tmp_path / f"{within}.npz", whole.checkpoint())
            within_a_turn.append(within)
    for within in (True, False):
        resumed = trained(capture, start=read_checkpoint(tmp_path / f"{within}.npz"), **options)
        theirs = resumed.gaussians.columns()
        assert all(torch.equal(column, theirs[name]) for name, column in whole.gaussians.columns().items())
    with pytest.raises(InputError, match="begun with --blocks 2"):
        trained(capture, start=whole.checkpoint())


def test_memory_follows_the_block(capture):
    cameras, free = [view.camera for view in capture.views], 2**30

    def fitting(blocks):
        settings = TrainSettings(blocks=blocks, max_gaussians=10**9)
        return plan_budget(settings, cameras, CPU, free).limits.max_gaussians

    assert fitting(40) == 10 * fitting(4) == pytest.approx(20 * fitting(1), rel=0.02)
    assert memory.rows_on_device(fitting(40), 40) * memory.bytes_per_gaussian(3) < free


@pytest.mark.parametrize("options", [{"steps": 0}, {"steps": 3}, {"max_gaussians": 3}, {"density": "mcmc"}])
def test_odd_budgets_and_strategies_finish(capture, options, tmp_path):
    trainer = trained(capture, **{"blocks": 5, "steps": 60} | options)
    assert 0 < trainer.finish(tmp_path)["gaussians"] <= trainer.limits.max_gaussians
    assert trainer.state.step == trainer.limits.steps


def test_a_trained_scene_goes_on_in_blocks(capture, whole):
    trainer = trained(capture, start=whole.gaussians, blocks=4, steps=200)
    assert psnr_of(trainer, capture) > psnr_of(whole, capture) - 0.5


def test_a_capture_far_from_the_origin_trains_alike(capture):
    move = Similarity(scale=100.0, translation=(3e7, -2e7, 1e7))
    views = [replace(view, camera=transform_camera(view.camera, move)) for view in capture.views]
    far = replace(capture, views=views, points=100 * capture.points + np.asarray(move.translation))
    scores = [psnr_of(trained(each, blocks=3), each) for each in (capture, far)]
    assert scores[1] == pytest.approx(scores[0], abs=0.5)


def test_the_command_trains_and_extends_a_run(tiny_capture, tmp_path, capsys):
    main(["train", str(tiny_capture), "--out", str(tmp_path), *TINY_FLAGS, "--blocks", "3"])
    main(["train", "--out", str(tmp_path), "--resume", "--steps", "160", "--device", "cpu"])
    assert (
        capsys.readouterr().out.count("3 blocks are trained in rotation, with at most 1,000 Gaussians") == 2
    )
    assert read_checkpoint(tmp_path / "checkpoint.npz").state.step == 160


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--blocks", "0"], "out of range"),
        (["--blocks", "2", "--optimizer", "lm"], "needs the whole scene"),
        (["--blocks", "2"], "static ones only"),
    ],
)
def test_what_blocks_cannot_do_is_refused_before_training(tiny_rig, tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        main(["train", str(tiny_rig), "--out", str(tmp_path), *TINY_FLAGS, *flags])
    assert message in capsys.readouterr().err and not (tmp_path / "run.json").exists()
