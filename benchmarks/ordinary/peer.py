"""Trains the scenes of captures.py with gsplat's MCMC recipe. It needs a GPU.

    pip install gsplat==1.5.3
    python -m benchmarks ordinary peer DATA OUT [--only room fern]
    python -m benchmarks ordinary captures DATA OUT --label gsplat --no-train

The hyperparameters are those of gsplat's example trainer. The loss, L1 and SSIM, is computed by Mottle's kernel.
"""

import json
import math
from pathlib import Path

import gsplat
import numpy as np
import torch
import tyro
from scipy.spatial import KDTree
from torch import Tensor

import mottle
from benchmarks.ordinary import captures as judge
from mottle.formats.ply.vertices import write_ply
from mottle.rasterizer.backends import launcher_on
from mottle.rasterizer.cuda.extent import Extent
from mottle.scene.harmonics import sh_from_colors
from mottle.training.cuda.loss import loss_gradient, wanted_for
from mottle.training.problem import Pixels

MAX_SIZE, MOST_GAUSSIANS = 1600, 1_000_000
STEPS, LONG_STEPS, MANY_PHOTOS = 7_000, 15_000, 200
LEARNING_RATES = {"scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 2.5e-3, "shN": 1.25e-4}
MEANS_RATE, PENALTY, RANDOM_POINTS = 1.6e-4, 0.01, 100_000


def normalization(cameras: list[mottle.Camera]) -> tuple[Tensor, float]:
    """The centre and the unit of length that gsplat gives a capture. Its noise and penalties depend on the unit."""
    positions = torch.stack([camera.position for camera in cameras]).double()
    forwards = torch.stack([camera.camera_from_world[2, :3] for camera in cameras]).double()
    center = (positions - (forwards * positions).sum(dim=1, keepdim=True) * forwards).median(dim=0).values
    return center, float((positions - center).norm(dim=1).median())


def first_parameters(points: Tensor, colors: Tensor) -> dict[str, Tensor]:
    distances = KDTree(points.numpy()).query(points.numpy(), [2, 3, 4])[0]
    sizes = torch.from_numpy(0.1 * np.sqrt(np.square(distances).mean(axis=1))).float().clamp_min(1e-7)
    sh = sh_from_colors(colors, 3)
    return {
        "means": points,
        "scales": sizes.log()[:, None].repeat(1, 3),
        "quats": torch.rand(len(points), 4),
        "opacities": torch.zeros(len(points)),
        "sh0": sh[:, :1],
        "shN": sh[:, 1:],
    }


def train(capture: mottle.Capture, device: torch.device) -> mottle.Gaussians:
    torch.manual_seed(0)
    background = (float(capture.path.name in judge.ON_WHITE),) * 3
    views, _ = capture.split()
    steps = LONG_STEPS if len(views) > MANY_PHOTOS else STEPS
    cameras, photos = [], []
    for camera, photo in mottle.read_photos(views, max_size=MAX_SIZE, background=background, device=device):
        cameras.append(camera)
        photos.append(Pixels((255 * photo).round().byte().contiguous()))
    center, unit = normalization(cameras)
    positions = (torch.stack([camera.position for camera in cameras]) - center) / unit
    extent = 1.1 * float((positions - positions.mean(dim=0)).norm(dim=1).max())
    poses = torch.stack([camera.camera_from_world for camera in cameras]).double()
    poses[:, :3, 3] = -(poses[:, :3, :3] @ positions[..., None])[..., 0]
    lenses = torch.tensor([[[each.fx, 0, each.cx], [0, each.fy, each.cy], [0, 0, 1]] for each in cameras])
    poses, lenses, behind = poses.float().to(device), lenses.to(device), torch.tensor([background]).to(device)

    points = ((torch.from_numpy(capture.points) - center) / unit).float()
    colors = torch.from_numpy(capture.point_colors) / 255
    if not len(points):
        points, colors = 3 * extent * (2 * torch.rand(RANDOM_POINTS, 3) - 1), torch.rand(RANDOM_POINTS, 3)
    scene = {
        name: torch.nn.Parameter(values.contiguous().to(device))
        for name, values in first_parameters(points, colors).items()
    }
    optimizers = {
        name: torch.optim.Adam([scene[name]], lr=rate, eps=1e-15, fused=True)
        for name, rate in (LEARNING_RATES | {"means": MEANS_RATE * extent}).items()
    }
    strategy = gsplat.MCMCStrategy(cap_max=MOST_GAUSSIANS)
    state, launcher = strategy.initialize_state(), launcher_on(device)
    assert launcher is not None
    wanted, loss = [wanted_for(photo) for photo in photos], torch.zeros(1, device=device)
    order = torch.cat([torch.randperm(len(views)) for _ in range(steps // len(views) + 1)])[:steps]

    for step, view in enumerate(order.tolist()):
        rate = optimizers["means"].param_groups[0]["lr"] = MEANS_RATE * extent * 0.01 ** (step / steps)
        scales, opacities = scene["scales"].exp(), scene["opacities"].sigmoid()
        width, height = cameras[view].width, cameras[view].height
        images, _, info = gsplat.rasterization(
            *(scene["means"], scene["quats"], scales, opacities, torch.cat([scene["sh0"], scene["shN"]], 1)),
            *(poses[view, None], lenses[view, None], width, height),
            sh_degree=min(step // 1000, 3),
            backgrounds=behind,
            packed=False,
        )
        extent_of_image = Extent(None, 0, width, height)
        gradient = loss_gradient(launcher, images.detach().contiguous(), wanted[view], extent_of_image, loss)
        torch.autograd.backward([images, PENALTY * (opacities.mean() + scales.mean())], [gradient, None])
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(scene, optimizers, state, step, info, lr=rate)

    trained = mottle.Gaussians(
        means=scene["means"] * unit + center.to(scene["means"]),
        log_scales=scene["scales"] + math.log(unit),
        rotations=scene["quats"],
        opacity_logits=scene["opacities"],
        sh=torch.cat([scene["sh0"], scene["shN"]], dim=1),
    ).map(lambda column: column.detach().cpu())
    return trained[trained.finite_rows()]


def main(
    data: Path,
    out: Path,
    /,
    only: tuple[str, ...] = tuple(judge.CAPTURES),
    splits: tuple[judge.Split, ...] = ("usual", "off-path"),
) -> None:
    for name in only:
        for split in splits:
            scene = train(judge.read_split(data, name, split), torch.device("cuda", 0))
            (folder := out / "gsplat" / f"{name}-{split}").mkdir(parents=True, exist_ok=True)
            write_ply(folder / "scene.ply", scene)
            (folder / "training.json").write_text(json.dumps({"max_size": MAX_SIZE}))


if __name__ == "__main__":
    tyro.cli(main)
