"""Rendering and a whole training step beside gsplat's, on one trained scene.

    pip install ".[bench]"
    python -m benchmarks rendering against_gsplat RUN [--render-only]

gsplat gets every advantage that it offers: the faster of its packed and unpacked modes, activations
computed ahead for rendering, harmonics in one tensor, fused or visible-only Adam, and Mottle's fused loss.
"""

import itertools
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gsplat
import torch
from torch import Tensor

import mottle
from benchmarks.common.timing import milliseconds_each
from benchmarks.common.workload import Workload
from mottle.gpu.driver import launcher_for
from mottle.metrics.images import psnr
from mottle.rasterizer.cuda.extent import Extent
from mottle.training.cuda.loss import loss_gradient, wanted_for


def peer_camera(camera: mottle.Camera) -> dict[str, Any]:
    intrinsics = torch.tensor([[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]])
    pose = camera.camera_from_world[None].float()
    return {"viewmats": pose.cuda(), "Ks": intrinsics.cuda(), "width": camera.width, "height": camera.height}


def activated(scene: mottle.Gaussians) -> tuple[Tensor, ...]:
    return scene.means, scene.rotations, scene.scales, scene.opacities, scene.sh


@torch.no_grad()
def compare_rendering(work: Workload) -> dict[str, dict[str, float]]:
    scene, cameras = (
        replace(work.gaussians, origin=(0.0, 0.0, 0.0)),
        work.cameras,
    )
    peer_cameras = [peer_camera(camera) for camera in cameras]
    peer = partial(gsplat.rasterization, *activated(scene), sh_degree=scene.sh_degree)

    ways = {
        "render": lambda camera: mottle.render(scene, camera).color,
        "Renderer": mottle.Renderer(scene).draw,
        "Renderer, half precision": mottle.Renderer(scene, half=True).draw,
    }

    def peer_pass(packed: bool) -> None:
        for camera in peer_cameras:
            peer(**camera, packed=packed)

    def our_pass(draw: Callable[[mottle.Camera], Tensor]) -> None:
        for camera in cameras:
            draw(camera)

    theirs = min(milliseconds_each(partial(peer_pass, packed), len(cameras)) for packed in (False, True))
    rows = {}
    for name, draw in ways.items():
        agreement = [
            float(psnr(draw(camera).clamp(0, 1), peer(**its)[0][0].clamp(0, 1)))
            for camera, its in zip(cameras, peer_cameras, strict=True)
        ]
        rows[name] = report(name, milliseconds_each(partial(our_pass, draw), len(cameras)), theirs)
        rows[name]["agreement"] = min(agreement)
        print(
            f"  they agree to {statistics.mean(agreement):.1f} dB, and {min(agreement):.1f} dB in the worst view"
        )
    return rows


def peer_step_milliseconds(work: Workload, *, packed: bool, visible_only: bool) -> float:
    launcher = launcher_for(work.gaussians.device)
    scene = work.gaussians.map(lambda column: column.clone().requires_grad_())
    groups = [{"params": [column], "lr": 0.0} for column in scene.columns().values()]
    if visible_only:
        optimizer = gsplat.SelectiveAdam(groups, eps=1e-15, betas=(0.9, 0.999))
    else:
        optimizer = torch.optim.Adam(list(scene.columns().values()), lr=0.0, eps=1e-15, fused=True)
    views = [
        (peer_camera(camera), wanted_for(photo))
        for camera, photo in zip(work.cameras, work.photos, strict=True)
    ]
    loss = torch.zeros(1).cuda()

    def one_pass() -> None:
        for camera, photo in views:
            images, _, info = gsplat.rasterization(
                *activated(scene), **camera, sh_degree=scene.sh_degree, packed=packed
            )
            extent = Extent(None, 0, camera["width"], camera["height"])
            images.backward(
                loss_gradient(launcher, images.detach(), photo, extent, loss, mixed_precision=True)
            )
            optimizer.step(*([(info["radii"][0] > 0).all(dim=-1)] if visible_only else []))
            optimizer.zero_grad()

    return milliseconds_each(one_pass, len(views))


def compare_steps(work: Workload) -> dict[str, dict[str, float]]:
    step, views = work.step(launcher_for(work.gaussians.device)), len(work.cameras)
    ends = itertools.count(views, views)
    ours = milliseconds_each(lambda: step.advance(next(ends)), views)
    fused = min(peer_step_milliseconds(work, packed=packed, visible_only=False) for packed in (False, True))
    visible = peer_step_milliseconds(work, packed=False, visible_only=True)
    peers = {"step, gsplat with fused Adam": fused, "step, gsplat with visible-only Adam": visible}
    return {name: report(name, ours, theirs) for name, theirs in peers.items()}


def report(what: str, ours: float, theirs: float) -> dict[str, float]:
    print(f"{what:<36} Mottle {ours:6.3f} ms   gsplat {theirs:6.3f} ms   {theirs / ours:.2f}x")
    return {"mottle_ms": ours, "gsplat_ms": theirs}


if __name__ == "__main__":
    workload = Workload(Path(sys.argv[1]))
    first = workload.cameras[0]
    print(
        f"{torch.cuda.get_device_name()}, gsplat {gsplat.__version__}: {len(workload.gaussians):,} Gaussians, "
        f"{len(workload.cameras)} views of {first.width}x{first.height}"
    )
    compare_rendering(workload)
    if "--render-only" not in sys.argv:
        compare_steps(workload)
