"""What the tests run on real ranks. Each function takes its group first."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist

from mottle import read_capture
from mottle.rasterizer.stages import Columns, pack_view
from mottle.training.checkpoint import read_checkpoint
from mottle.training.cuda.parts import CudaParts
from mottle.training.density.guided import Guided
from mottle.training.density.strategy import Change, best
from mottle.training.distributed import strips
from mottle.training.distributed.dealing import apply_level
from mottle.training.distributed.group import Group
from mottle.training.distributed.trainer import ShardedTrainer, follow
from mottle.training.parts import Sight
from mottle.training.presets import STRATEGIES
from mottle.training.rig import stretches
from mottle.training.settings import TrainSettings
from mottle.training.staged import WholeCanvas, parts_for
from mottle.training.state import TrainingState
from mottle.training.step import PLAN_ROW, PhotoList, Pixels, Problem
from tests.engines import engine_named
from tests.scenes import random_gaussians, skewed_camera


def on_rank(meeting, rank, size, function, arguments):
    torch.set_num_threads(1)
    group = Group(dist.FileStore(meeting, -1), rank, size, torch.device("cpu"), sharers=size)
    try:
        return function(group, *arguments)
    finally:
        group.close()


def one_view(group, engine, height, halo=strips.HALO):
    """The image, the loss, and the screen sums and gradients of this rank's rows. Rank 1 of 3 has none."""
    engine, scene, camera = engine_named(engine), random_gaussians(200, degree=1), skewed_camera(45, height)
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
