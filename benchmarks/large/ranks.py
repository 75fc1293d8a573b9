"""What spreading a run's scene over ranks exchanges, how evenly it divides, and what the exchange adds to a step.

    python -m benchmarks large ranks RUN [--ranks 2 8 64]

The traffic comes from the code that divides a step, run on every shard in this one process, so it needs no
second device. The times are of one rank that packs and exchanges with itself, through NCCL on a GPU.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import tyro

from benchmarks.common.timing import milliseconds_each
from mottle import Trainer, TrainSettings, read_capture
from mottle.formats.ply.vertices import read_ply
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.stages import Columns, Options, Splats, pack_view
from mottle.training.distributed import division
from mottle.training.distributed.group import Group
from mottle.training.distributed.launching import loopback
from mottle.training.distributed.ranks import ALONE
from mottle.training.run.folder import locate_scene
from mottle.training.step import Step

_VIEWS, _STEPS = 24, 96


def report_traffic(trainer: Trainer, size: int) -> None:
    scene, traffic, drawn = trainer.gaussians, division.Traffic(), []
    for camera in trainer.cameras[:: len(trainer.cameras) // _VIEWS + 1]:
        view, area = pack_view(camera).to(scene.device), (camera.width, camera.height)
        splats = backend_for(scene.device).project(Columns.of(scene), view, Options.of(scene, 0))
        shards = [Splats(*(column[rank::size] for column in splats)) for rank in range(size)]
        tallies = [
            division.tally_of(shard, division.spans_of(shard, camera.height), *area) for shard in shards
        ]
        traffic.add(division.divide(torch.stack(tallies).cpu().numpy(), *area), camera.width)
        drawn.append(int((splats.radii > 0).sum()))
    per_step, imbalance = traffic.bytes / traffic.steps, traffic.imbalance / traffic.steps
    print(f"{size:>5}{per_step / 1e6:>11.1f}{per_step / np.mean(drawn):>15.0f}{imbalance:>18.2f}")


def report_times(trainer: Trainer, group: Group, profile: bool) -> None:
    state, problem, times = trainer.state, trainer.problem(), []
    for name in problem.schedule.dtype.names:
        if name.endswith("_lr"):
            problem.schedule[name] *= 1e-9  # the work is the same, and so is the scene
    ways = {"fused": (ALONE, 1), "--batch 4": (ALONE, 4), "packed and exchanged": (group, 1)}
    for name, (state.ranks, batch) in ways.items():
        step = Step(state, problem, batch=batch)

        def one_pass(step: Step = step) -> None:
            state.step = 0
            step.advance(_STEPS)

        one_pass()  # buffers grow, and the next pass records the graphs for them
        times.append(milliseconds_each(one_pass, _STEPS))
        print(f"{name:<22}{times[-1]:>9.3f} ms a photo, {times[-1] - times[0]:+.3f}", flush=True)
    if profile:
        with torch.profiler.profile() as profiler:
            one_pass()
        print(f"Over {_STEPS} steps:\n{profiler.key_averages().table('self_device_time_total', 40)}")


def main(
    folder: Path,
    /,
    ranks: tuple[int, ...] = (2, 8, 64),
    device: str = "auto",
    times: bool = True,
    profile: bool = False,
) -> None:
    """
    Args:
        folder: A run.
        ranks: The numbers to divide its steps among.
        device: auto, cpu, cuda or cuda:N.
        times: Also time the steps.
        profile: List what the exchanging step spends its time on.
    """
    file, run = locate_scene(folder)
    if run is None:
        raise SystemExit(f"{folder} is not a run.")
    scene, kept = read_ply(file), {name: run.settings[name] for name in ("holdout", "max_size", "background")}
    settings = replace(TrainSettings(**kept), steps=_STEPS, max_gaussians=len(scene), device=device)
    trainer = Trainer(read_capture(run.capture), settings, start=scene)
    print(f"{len(scene):,} Gaussians at {trainer.cameras[0].width}x{trainer.cameras[0].height}")
    print("ranks  MB a step  B a drawn splat  largest over mean")
    for size in ranks:
        report_traffic(trainer, size)
    if times:
        os.environ.update(dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback()))
        with tempfile.TemporaryDirectory() as name:
            group = Group(dist.FileStore(str(Path(name, "ranks")), -1), 0, 1, trainer.device)
            group.tell("busy")  # so that it sends no signs of life meanwhile
            report_times(trainer, group, profile)
            group.close()


if __name__ == "__main__":
    tyro.cli(main)
