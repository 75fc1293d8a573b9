"""What the tests run on real ranks. Each function takes its group first."""

import os
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.distributed as dist

from mottle import InputError, read_capture
from mottle.datasets.photos import load_layers
from mottle.gpu import graph
from mottle.rasterizer.stages import Columns, Splats, pack_view
from mottle.training.config.presets import STRATEGIES
from mottle.training.corrections import initial_corrections
from mottle.training.cuda.batch import BatchStep
from mottle.training.cuda.parts import CudaParts
from mottle.training.cuda.segments import Segments
from mottle.training.cuda.step import CudaStep
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import Change, best
from mottle.training.distributed import strips
from mottle.training.distributed.cuda_step import StripStep
from mottle.training.distributed.dealing import apply_level
from mottle.training.distributed.group import Group
from mottle.training.distributed.photos import filed_together
from mottle.training.distributed.ranks import ALONE
from mottle.training.distributed.trainer import ShardedTrainer, follow
from mottle.training.optim.state import TrainingState
from mottle.training.parts import Sight
from mottle.training.rig import stretches
from mottle.training.run.checkpoint import read_checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.staged import WholeCanvas, parts_for
from mottle.training.step import PLAN_ROW, DivergedError, PhotoList, Pixels, Problem
from tests.engines import engine_named
from tests.scenes import random_gaussians, skewed_camera
from tests.training import test_steps
from tests.training.distributed import replays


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
    plan = np.zeros(1, PLAN_ROW)
    plan["sh_degree"], plan["backdrop"] = 1, (0.2, 0.9, 0.4)
    problem = Problem([camera], PhotoList([Pixels(color, alpha, keep // 64)]), (1.0, 0.5, 0.0), plan)
    state = TrainingState.starting_from(scene.to(engine.device), 200, torch.zeros(1, 29))
    state.ranks = group or ALONE
    return state, problem


def one_view(group, engine, height, halo=strips.HALO):
    """The image, the loss, and the screen sums and gradients of this rank's rows."""
    engine = engine_named(engine)
    state, problem = shard_and_problem(group, engine, height)
    (camera,), plan = problem.cameras, problem.plan
    parts = CudaParts(state, engine.launcher) if engine.launcher else parts_for(state)
    sight = Sight(view := pack_view(camera).numpy(), plan[0], parts.project(view, 1))
    if group:
        canvas = strips.StripCanvas(problem, parts, group)
        image = canvas.picture(sight.splats, 45, height, plan["backdrop"][0])
    else:
        canvas, image = (
            WholeCanvas(problem, parts),
            parts.draw(sight.splats, 45, height, plan["backdrop"][0]).image.clone(),
        )
    with patch.object(strips, "HALO", halo):
        loss, sums = canvas.score(sight.splats, 0)
    grads = Columns(*map(torch.zeros_like, Columns.of(state.gaussians)))
    parts.accumulate(sight, torch.nn.functional.pad(sums[:, :6], (0, 2)), sums[:, 8:].contiguous(), grads)
    return (
        image.cpu().numpy(),
        loss,
        [each.cpu().numpy() for each in (sums[:, :6], *sums.T[6:11], *grads[:5])],
    )


def first_fused_step(group, engine, height):
    """The same of the fused step, whose ranks each have only their strip of the image."""
    engine = engine_named(engine)
    state, problem = shard_and_problem(group, engine, height)
    seen = {}

    class Watched(StripStep if group else CudaStep):
        def _draw(self, *arguments):
            seen["image"], *_ = drawn = super()._draw(*arguments)
            return drawn

        def _update(self, splats, pairs):
            seen["splats"] = Splats(*(each[: state.count] for each in splats))
            seen["sums"] = torch.cat(self._gradients, dim=1)[: state.count]
            super()._update(splats, pairs)

    step = Watched(state, problem, engine.launcher, pair_capacity=10_000, use_graph=False)
    loss, image = step.advance(1), seen["image"]
    if group:
        spans = strips.spans_of(seen["splats"], height)
        tallies = group.gathered(strips.tally_of(seen["splats"], spans, 45, height))
        assert torch.equal(step._tallies, tallies.long())
        top, bottom = strips.divide(tallies.cpu().numpy(), 45, height).cuts[group.rank : group.rank + 2]
        image = group.pooled(image[: bottom - top])
    sums = seen["sums"]
    return image.cpu().numpy(), loss, [each.cpu().numpy() for each in (sums[:, :6], *sums.T[6:11])]


def buffer_sizes(step):
    splats = [len(step._packed_rows), len(step._strip[0])] if isinstance(step, StripStep) else []
    return torch.tensor([step.pair_capacity, *splats])


def fused_run(group, engine, batch):
    """Buffers of every kind overflow once graphs replay, and then a loss is not finite.

    Returns how far the steps got, the corrections, and how each column of this rank's rows has moved.
    """
    engine, scene = engine_named(engine), random_gaussians(150, degree=1)
    problem = test_steps.make_problem(engine.device, 18, 1, layered=True, corrected=True)
    problem.plan["backdrop"][16] = np.nan
    rows = slice(group.rank, None, group.size) if group else slice(None)
    state = test_steps.make_state(engine.device, len(scene[rows]) - 50, gaussians=scene[rows])
    state.corrections.copy_(initial_corrections(test_steps.CAMERAS, scene.means))
    state.ranks = group or ALONE
    step = (StripStep if group else BatchStep)(state, problem, engine.launcher, batch, pair_capacity=50)
    with ExitStack() as stack:
        if group and engine.device.type == "cpu":
            stack.enter_context(patch.object(graph, "record", replays.record))
            step._segments = Segments(engine.device, use_graph=True)
        state.count = len(range(12)[rows])
        losses = [step.advance(7)]
        state.count, sizes = state.capacity, buffer_sizes(step)
        losses.append(step.advance(15))
        assert np.all(state.ranks.gathered(buffer_sizes(step) - sizes).amax(dim=0).numpy() > 0)
        with pytest.raises(DivergedError):
            step.advance(18)
    moved = [column.cpu() - getattr(scene[rows], name) for name, column in state.gaussians.columns().items()]
    return state.step, losses, state.corrections[:, :9].cpu().numpy(), [each.numpy() for each in moved]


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
    state.moments.opacities[: len(scene)] = scene.opacity_logits.view(torch.int32)
    born = random_gaussians([3, 0, 70][group.rank], seed=10 + group.rank, degree=0)
    kept = torch.arange(len(scene)) % 10 > 0
    before = [(label, label) for label in scene.opacity_logits[kept].tolist()]
    before += [(label, 0.0) for label in born.opacity_logits.tolist()]
    apply_level(state, Change(kept, [born]), torch.Generator().manual_seed(0))
    labels = state.gaussians.opacity_logits, state.rows.moments.opacities.view(torch.float32)
    return before, list(zip(*(each.tolist() for each in labels), strict=True))


def training(group, folder, out, settings, stop_at=None, frames=stretches.MOST_FRAMES):
    """Train into `out`, from its checkpoint if it has one. Returns the leader's metrics, or its step if stopped."""
    with patch.object(stretches, "MOST_FRAMES", frames):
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
    """Growth takes the best parents outright. Ranks draw other random numbers, which alone moves a score."""
    return patch.dict(STRATEGIES, guided=Guided(sharpness=1e4))


def training_without_chance(group, *arguments):
    with no_chance():
        return training(group, *arguments)
