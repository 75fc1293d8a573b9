"""Training on a few photos. Every 8th photo is held out, and `--views` chooses among the rest.

python -m benchmarks methods few_views posed DATA [--views 3 9]    beside plain training on the same photos
python -m benchmarks methods few_views bare DATA [--views 3]       `mottle train` on copies of the photos, without poses
python -m benchmarks methods few_views bare DATA --photos 0 4 8    the same on the photos with these numbers
python -m benchmarks methods few_views switch DATA --photos 0 1 2  what `--few-photos` gains by itself
python -m benchmarks methods few_views triples DATA                the errors of poses solved from wide triples

Plain training has `--few-photos off`. It keeps any range of depths that the capture records, but not its points.
After bare photos, the held-out cameras are carried into the solved frame and fitted with the scene frozen.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tyro
from scipy.spatial.transform import Rotation
from torch import Tensor

import mottle
from mottle.datasets.capture import Capture, View
from mottle.datasets.few_views import spread_views
from mottle.datasets.photos import load_layers
from mottle.gpu.devices import choose_device
from mottle.metrics.images import psnr
from mottle.training.run.folder import RUN_FILE, read_run


def score(name: str, capture: Capture, settings: mottle.TrainSettings) -> float:
    trainer = mottle.Trainer(capture, settings)
    for _ in trainer.run():
        pass
    scores = mottle.evaluate(trainer.gaussians, capture, holdout=8, max_size=trainer.limits.max_size)
    print(
        f"{len(trainer.views):2} views, {name:8} {scores['psnr']:.2f} dB  fitted {scores['fitted_psnr']:.2f} dB  "
        f"SSIM {scores['ssim']:.4f}  "
        f"{trainer.limits.steps:,} steps in {trainer.checkpoint().train_seconds:.1f} s",
        flush=True,
    )
    return scores["psnr"]


def posed(data: Path, /, views: tuple[int, ...] = (3, 9), max_size: int | None = None, seed: int = 0) -> None:
    capture = mottle.read_capture(data)
    settings = mottle.TrainSettings(holdout=8, max_size=max_size, seed=seed, few_photos="off")
    for count in views:
        same = replace(capture.with_few_views(count, 8), depth_range=capture.depth_range)
        plain, few = score("plain", same, settings), score("--views", capture, replace(settings, views=count))
        print(f"{count:2} views, gain     {few - plain:+.2f} dB")


def switch(
    data: Path, /, photos: tuple[int, ...], max_size: int | None = None, steps: int | None = None
) -> None:
    """A capture of only these photos and 1,000 points, with and without `--few-photos off`. Half are held out."""
    capture = mottle.read_capture(data)
    views, rows = (
        [capture.views[number] for number in photos],
        slice(None, None, len(capture.points) // 1000 + 1),
    )
    few = replace(capture, views=views, points=capture.points[rows], point_colors=capture.point_colors[rows])
    few = replace(few, test_names=frozenset(view.name for view in views[1::2]), split_is_final=True)
    for choice in ("off", "auto"):
        score(choice, few, mottle.TrainSettings(max_size=max_size, steps=steps, few_photos=choice))


def carried(true: list[mottle.Camera], solved: list[mottle.Camera], camera: mottle.Camera) -> Tensor:
    """[4, 4] the pose of `camera`, through the similarity that takes the `true` cameras closest to the `solved`."""
    turns = [
        b.camera_from_world[:3, :3].T @ a.camera_from_world[:3, :3] for a, b in zip(true, solved, strict=True)
    ]
    turn = torch.from_numpy(Rotation.from_matrix(torch.stack(turns).numpy()).mean().as_matrix())
    old, new = (torch.stack([each.position for each in cameras]) for cameras in (true, solved))
    scale = (new - new.mean(dim=0)).norm() / (old - old.mean(dim=0)).norm()
    pose = torch.eye(4, dtype=torch.float64)
    pose[:3, :3] = camera.camera_from_world[:3, :3] @ turn.T
    pose[:3, 3] = -pose[:3, :3] @ (scale * turn @ (camera.position - old.mean(dim=0)) + new.mean(dim=0))
    return pose


def fitted_score(scene: mottle.Gaussians, view: View, steps: int, max_size: int) -> float:
    """PSNR once Adam has fitted the six numbers of the view's pose."""
    ((camera, layers),) = load_layers([view], max_size=max_size, background=(0, 0, 0))
    photo = torch.from_numpy(layers.color).to(scene.device) / 255
    keep = (
        torch.ones_like(photo[..., 0])
        if layers.keep is None
        else torch.from_numpy(layers.keep).to(photo) / 255
    )
    depth = float(mottle.render(scene, camera).depth.median())
    change = torch.zeros(6, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([change])
    for step in range(steps + 1):
        x, y, z = change[:3]
        rows = [
            0 * x,
            -z,
            y,
            depth * change[3],
            z,
            0 * x,
            -x,
            depth * change[4],
            -y,
            x,
            0 * x,
            depth * change[5],
        ]
        motion = torch.stack([*rows, *[0 * x] * 4]).view(4, 4).matrix_exp()
        picture = mottle.render(
            scene, replace(camera, camera_from_world=motion @ camera.camera_from_world)
        ).color
        adam.zero_grad()
        ((picture - photo).abs() * keep[..., None]).mean().backward()
        adam.param_groups[0]["lr"] = 1.5e-3 * 0.03 ** (step / steps)
        adam.step()
    return float(psnr(picture.detach().clamp(0, 1), photo, keep))


def turns_of(cameras: list[mottle.Camera]) -> Rotation:
    return Rotation.from_matrix([each.camera_from_world[:3, :3].numpy() for each in cameras])


def degrees_apart(cameras: list[mottle.Camera]) -> np.ndarray:
    return np.degrees((turns_of(cameras[1:]) * turns_of(cameras[:-1]).inv()).magnitude())


def placement(true: list[mottle.Camera], solved: list[mottle.Camera]) -> str:
    """The worst errors of any pair: in its relative rotation, and in the direction of its baseline."""
    a, b, (first, second) = turns_of(true), turns_of(solved), np.triu_indices(len(true), 1)
    errors = np.degrees((a[first] * a[second].inv() * b[second] * b[first].inv()).magnitude())
    moves = []
    for cameras, turns in ((true, a), (solved, b)):
        positions = torch.stack([each.position for each in cameras]).double().numpy()
        move = turns[first].apply(positions[second] - positions[first])
        moves.append(move / np.linalg.norm(move, axis=1, keepdims=True))
    bearing = np.degrees(np.arccos((moves[0] * moves[1]).sum(axis=1).min().clip(-1, 1)))
    return (
        f"{degrees_apart(true).round().tolist()} degrees apart, "
        f"rotations off by up to {errors.max():.2f} degrees, and directions by {bearing:.2f}"
    )


def triples(data: Path, /, count: int = 12, least: float = 30, most: float = 45) -> None:
    """Solves triples of photos at even steps by name, with `least` to `most` degrees from each to the next."""
    views = mottle.read_capture(data).views
    every = [views[first::step][:3] for first in range(len(views)) for step in range(1, 9)]
    wide = [
        triple
        for triple in every
        if len(triple) == 3
        and all(least <= each <= most for each in degrees_apart([v.camera for v in triple]))
    ]
    for triple in (wide[index] for index in spread_views(len(wide), count)):
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
            for view in triple:
                shutil.copy(view.path, source)
            try:
                solved = mottle.read_capture(mottle.solve_poses(source, out).folder).views
                result = placement(*([view.camera for view in each] for each in (triple, solved)))
            except mottle.InputError:
                result = "not solved"
        print([views.index(view) for view in triple], result, flush=True)


def bare(
    data: Path, /, views: int = 3, photos: tuple[int, ...] = (), fit_steps: int = 50, flags: str = ""
) -> None:
    """`flags` go to `mottle train`, as in --flags="--steps 500"."""
    capture = mottle.read_capture(data)
    chosen, held_out = capture.with_few_views(views, 8).split(8)
    if photos:
        chosen, held_out = [capture.views[number] for number in photos], []
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
        for view in chosen:
            shutil.copy(view.path, source)
        began, before = time.perf_counter(), os.times()
        subprocess.run(
            [sys.executable, "-m", "mottle", "train", source, "--out", out, *flags.split()], check=True
        )
        seconds, cpu = time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4])
        saved = json.loads(Path(out, "metrics.json").read_text(encoding="utf-8"))["total_seconds"]
        print(f"saved after {saved:.1f} s, ended after {seconds:.1f} s, {cpu:.0f} CPU seconds", flush=True)
        run, scene = read_run(Path(out, RUN_FILE)), mottle.read_scene(out).in_capture_frame()
        first_view = mottle.read_capture(run.capture).views[0]
    names = [view.path.name for view in chosen]
    true, solved = (
        [view.camera for view in chosen],
        [(run.cameras | run.refined_cameras)[name] for name in names],
    )
    print(placement(true, solved), flush=True)
    focals = [each.fx / each.width for each in (true[0], first_view.camera, solved[0])]
    print("focal length in widths: true {:.4f}, solved {:.4f}, polished {:.4f}".format(*focals), flush=True)
    if held_out and fit_steps:
        scene, scores = scene.to(choose_device("auto")), []
        for view in held_out:
            pose = carried(true, solved, view.camera)
            camera = replace(first_view.camera.corrected(solved[0]), camera_from_world=pose)
            moved = replace(view, camera=camera, lens=first_view.lens)
            scores.append(fitted_score(scene, moved, fit_steps, run.settings["max_size"]))
        print(f"{np.mean(scores):.2f} dB on {len(scores)} held-out views")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"posed": posed, "bare": bare, "switch": switch, "triples": triples})
