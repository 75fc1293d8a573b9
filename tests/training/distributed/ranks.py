"""What the tests run on real ranks. Each function takes its group first."""

import os
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist

from mottle import InputError, read_capture
from mottle.datasets.photos import load_layers
from mottle.rasterizer.stages import Splats
from mottle.training.config.presets import STRATEGIES
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import Change, best
from mottle.training.distributed import division
from mottle.training.distributed.group import Group
from mottle.training.distributed.photos import filed_together
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.sharding import apply_level
from mottle.training.distributed.trainer import ShardedTrainer, follow
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.state import TrainingState
from mottle.training.paging import time_windows
from mottle.training.problem import SCHEDULE_ROW, DivergedError, PhotoList, Pixels, Problem
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.settings import TrainSettings
from tests.engines import engine_named
from tests.scenes import random_gaussians, skewed_camera
from tests.training import test_steps
from tests.training.replays import recorded
from tests.training.test_hooks import busy


def on_rank(meeting, rank, size, function, arguments):
    torch.set_num_threads(1)
    group = Group(dist.FileStore(meeting, -1), rank, size, torch.device("cpu"), sharers=size)
    try:
        return function(group, *arguments)
    finally:
        group.close()


def shard_and_problem(group, engine, height):
    """Rank 1 of 3 has no rows."""
    scene, camera = random_gaussians(200, degree=1), skewed_camera(45, height)
    if group:
        ends = {1: [0, 200], 2: [0, 70, 200], 3: [0, 120, 120, 200]}[group.size]
        scene = scene[ends[group.rank] : ends[group.rank + 1]]
    generator = torch.Generator().manual_seed(0)
    color, alpha, keep = (
        torch.randint(256, (height, 45, *depth), generator=generator).byte().to(engine.device)
        for depth in ([3], [], [])
    )
    schedule = np.zeros(1, SCHEDULE_ROW)
    schedule["sh_degree"], schedule["backdrop"] = 1, (0.2, 0.9, 0.4)
    problem = Problem([camera], PhotoList([Pixels(color, alpha, keep // 64)]), (1.0, 0.5, 0.0), schedule)
    state = TrainingState.starting_from(scene.to(engine.device), 200, torch.zeros(1, 29))
    state.ranks = group or ALONE
    return state, problem


def one_view(group, engine, height, halo=division.HALO):
    """The image, the loss, and the screen-space gradients and statistics of this rank's rows."""
    engine = engine_named(engine)
    state, problem = shard_and_problem(group, engine, height)
    scene, seen = state.gaussians.map(torch.clone), {}
    step = test_steps.make_step(engine, state, problem, pair_capacity=10_000)
    project_grad = step.stages.project_grad

    def watched(columns, splats, gradients, sink):
        seen["sums"] = [
            each[: state.count].clone() for each in (*gradients.geometry.T[:6], *gradients.colors.T[:3])
        ]
        seen["splats"] = Splats(*(each[: state.count] for each in splats[:3]))
        project_grad(columns, splats, gradients, sink)

    with patch.object(division, "HALO", halo), patch.object(step.stages, "project_grad", watched):
        loss = step.advance(1)["photometric"]
    if group and engine.launcher:
        spans = division.spans_of(seen["splats"], height)
        tallies = group.gathered(division.tally_of(seen["splats"], spans, 45, height))
        assert torch.equal(step.exchange.packer.tallies, tallies.long())
        assert np.array_equal(
            step.exchange.packer.cuts, division.divide(tallies.cpu().numpy(), 45, height).cuts
        )
    image = division.render_together(
        scene, problem.cameras[0], scene.means.new_tensor([0.2, 0.9, 0.4]), state.ranks
    )
    sums = [*seen["sums"], state.statistic("absgrad"), state.statistic("weight")]
    return image.cpu().numpy(), loss, [each.cpu().numpy() for each in sums]


def buffer_sizes(step):
    packer = getattr(step.exchange, "packer", None)
    return torch.tensor(
        [step.stages.pair_capacity, *([packer.room_to_send, packer.room_for_strip] if packer else [])]
    )


def fused_run(group, engine, batch):
    """Buffers of every kind overflow once graphs replay, and then a loss is not finite.

    Returns how far the steps got, the views' poses and exposures, and how each column of this rank's rows has moved.
    """
    engine, scene = engine_named(engine), random_gaussians(150, degree=1)
    problem = test_steps.make_problem(engine.device, 18, 1, layered=True, corrected=True)
    problem.schedule["backdrop"][16] = np.nan
    state, rows = shard_of(group, engine, scene)
    with recorded(test_steps.make_step(engine, state, problem, batch=batch, pair_capacity=50)) as step:
        state.count = len(range(12)[rows])
        losses = [step.advance(7)["photometric"]]
        state.count, sizes = state.capacity, buffer_sizes(step)
        losses.append(step.advance(15)["photometric"])
        assert np.all(state.ranks.gathered(buffer_sizes(step) - sizes).amax(dim=0).numpy() > 0)
        with pytest.raises(DivergedError):
            step.advance(18)
    return state.step, losses, state.camera_parameters[:, :9].cpu().numpy(), movement(state, scene[rows])


def shard_of(group, engine, scene):
    rows = slice(group.rank, None, group.size) if group else slice(None)
    state = test_steps.make_state(engine.device, len(scene[rows]) - 50, gaussians=scene[rows])
    state.camera_parameters.copy_(initial_camera_parameters(test_steps.CAMERAS, scene.means))
    state.ranks = group or ALONE
    return state, rows


def movement(state, start):
    return [
        (state.gaussians.columns()[name].cpu() - column).numpy() for name, column in start.columns().items()
    ]


def run_with_hooks(group, engine, batch, depth):
    """As `fused_run`, but for the features' own parameters in place of the step."""
    engine, scene = engine_named(engine), random_gaussians(60, degree=1)
    problem = test_steps.make_problem(engine.device, 16, 1, layered=True, corrected=True)
    state, rows = shard_of(group, engine, scene)
    every_row = replace(busy(depth), channels=lambda step: step.gaussians.means[:, 2:] + step.colors[:, :1])
    with recorded(
        test_steps.make_step(engine, state, problem, [every_row], batch=batch, pair_capacity=5_000)
    ) as step:
        loss = step.advance(9)["photometric"]
    learned = torch.cat([group.values.flatten() for group in state.groups.values()]).cpu().numpy()
    return learned, [loss], state.camera_parameters[:, :9].cpu().numpy(), movement(state, scene[rows])


def photos_filed(group, folder, caches):
    """The views that this rank decoded, and the lower rows of every photo as it reads them."""
    views, decoded = read_capture(folder).views, []

    def load(share):
        decoded.extend(view.name for view in share)
        return (photo for _, photo in load_layers(share, max_size=None, background=(1, 1, 1)))

    with patch.dict(os.environ, MOTTLE_CACHE=str(caches[group.rank])):
        try:
            filed = filed_together(group, views, load)
        except InputError as error:
            return str(error)
    store = PhotoStore([view.camera for view in views], filed, torch.device("cpu"), 200_000 * group.rank)
    rows = [[layer.numpy() for layer in store.rows(view, 20, 48)[:2]] for view in range(len(views))]
    store.close()
    return decoded, rows


def best_of(group, scores, counts):
    own = torch.from_numpy(scores[group.rank])
    return [own[best(own, own != 1, count, group)].tolist() for count in counts]


def levelled(group):
    """The labels of the rows that stay and are born, and then of those that this rank ends up with."""
    scene = random_gaussians([90, 5, 40][group.rank], seed=group.rank, degree=0)
    state = replace(TrainingState.starting_from(scene, 100, torch.zeros(1, 29)), ranks=group)
    state.moments["opacity_logits"][: len(scene)] = scene.opacity_logits.view(torch.int32)
    born = random_gaussians([3, 0, 70][group.rank], seed=10 + group.rank, degree=0)
    kept = torch.arange(len(scene)) % 10 > 0
    before = [(label, label) for label in scene.opacity_logits[kept].tolist()]
    before += [(label, 0.0) for label in born.opacity_logits.tolist()]
    apply_level(state, Change(kept, [born]), torch.Generator().manual_seed(0))
    labels = state.gaussians.opacity_logits, state.rows.moments["opacity_logits"].view(torch.float32)
    return before, list(zip(*(each.tolist() for each in labels), strict=True))


def training(group, folder, out, settings, stop_at=None, frames=time_windows.MOST_FRAMES):
    """Train into `out`, from its checkpoint if it has one. Returns the leader's metrics, or its step if stopped."""
    with patch.object(time_windows, "MOST_FRAMES", frames):
        if group.rank:
            return follow(group)
        file = out / "checkpoint.npz"
        start = read_checkpoint(file, group) if file.exists() else None
        trainer = ShardedTrainer(
            group, read_capture(folder), TrainSettings(**settings), start=start, checkpoint_file=file
        )
        counts = []
        for progress in trainer.run():
            counts.append(progress.total)
            if progress.step == stop_at:
                break
        trainer.write_checkpoint(file)
        metrics = trainer.finish(out) | {"most": max(counts), "capacity": trainer.state.capacity}
        group.dismiss(["end", {"status": 0}])
        return metrics


def no_chance():
    """Densification takes the best parents outright. Ranks draw other random numbers, which alone moves a score."""
    return patch.dict(STRATEGIES, guided=Guided(sharpness=1e4))


def training_without_chance(group, *arguments):
    with no_chance():
        return training(group, *arguments)
