"""`mottle.compat.rasterization` beside gsplat's, with the same arguments, on random shares of a trained scene.

    pip install ".[bench]"
    python -m benchmarks rendering compat RUN [--counts 10000 1000000] [--steps 300]

It times both, compares their images and gradients, and trains with gsplat's DefaultStrategy under each.
gsplat needs a GPU. On a CPU, Mottle takes both sides, which only tries this program out.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gsplat
import torch
from torch import Tensor

import mottle
from benchmarks.common.timing import milliseconds_each
from mottle.compat import rasterization
from mottle.metrics.images import psnr
from mottle.training.run.folder import locate_scene

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VIEWS = 16
Rasterize = Callable[..., tuple[Tensor, Tensor, dict[str, Any]]]
Arguments = dict[str, Any]
SIDES: dict[str, Rasterize] = {
    "Mottle": rasterization,
    "gsplat": gsplat.rasterization if DEVICE == "cuda" else rasterization,
}


def camera_arguments(camera: mottle.Camera) -> Arguments:
    intrinsics = [[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]
    return {
        "viewmats": camera.camera_from_world[None].to(DEVICE, torch.float32),
        "Ks": torch.tensor(intrinsics, device=DEVICE),
        "width": camera.width,
        "height": camera.height,
    }


def leaves_of(scene: mottle.Gaussians) -> dict[str, Tensor]:
    columns = scene.means, scene.rotations, scene.scales, scene.opacities, scene.sh
    names = "means", "quats", "scales", "opacities", "colors"
    return {name: column.clone().requires_grad_() for name, column in zip(names, columns, strict=True)}


def share_of(scene: mottle.Gaussians, count: int) -> mottle.Gaussians:
    return scene[torch.randperm(len(scene), device=DEVICE)[:count].sort().values]


def compare_speed(scene: mottle.Gaussians, cameras: list[Arguments]) -> None:
    leaves = leaves_of(scene)
    pull = torch.randn(1, cameras[0]["height"], cameras[0]["width"], 3, device=DEVICE)

    def one_pass(rasterize: Rasterize, packed: bool, backward: bool) -> None:
        with torch.set_grad_enabled(backward):
            for camera in cameras:
                image, _, meta = rasterize(**leaves, **camera, sh_degree=scene.sh_degree, packed=packed)
                if backward:  # with what a density strategy reads
                    meta["means2d"].retain_grad()
                    image.backward(pull)
                    meta["radii"], meta["gaussian_ids"]
                    for leaf in leaves.values():
                        leaf.grad = None

    for backward in (False, True):
        for packed in (True, False):
            ours, theirs = (
                milliseconds_each(partial(one_pass, side, packed, backward), len(cameras))
                for side in SIDES.values()
            )
            what = f"forward{' and backward' * backward}, packed={packed}"
            print(f"  {what:<36} Mottle {ours:6.3f} ms   gsplat {theirs:6.3f} ms   {theirs / ours:.2f}x")


def compare_results(scene: mottle.Gaussians, camera: Arguments) -> None:
    """gsplat caps alpha at 0.999 and Mottle at 0.99, so the most opaque Gaussians differ most."""
    target = torch.rand(3, device=DEVICE)
    found = []
    for rasterize in SIDES.values():
        leaves = leaves_of(scene) | {"viewmats": camera["viewmats"].clone().requires_grad_()}
        options = {"sh_degree": scene.sh_degree, "packed": False, "absgrad": True, "render_mode": "RGB+D"}
        image, alpha, meta = rasterize(**camera | leaves, **options)
        means2d = meta["means2d"]
        means2d.retain_grad()
        (image[..., :3] - target).square().sum().backward()
        values = {"depth": image[..., 3], "alpha": alpha, "radii": meta["radii"].float()}
        gradients = {name: leaf.grad for name, leaf in leaves.items()}
        gradients |= {"means2d": means2d.grad, "absgrad": means2d.absgrad}
        found.append((image.detach()[0, ..., :3].clamp(0, 1), values, gradients))
    (image, *ours), (peer_image, *theirs) = found
    print(f"  the colours agree to {float(psnr(image, peer_image)):.1f} dB; the difference over the norm is")
    for what, mine, its in zip(("in", "in the gradient of"), ours, theirs, strict=True):
        errors = (f"{name} {(mine[name] - its[name]).norm() / its[name].norm():.1e}" for name in its)
        print(f"    {what} {', '.join(errors)}")


def train(
    rasterize: Rasterize, seeds: mottle.Gaussians, cameras: list[Arguments], photos: list[Tensor], steps: int
) -> str:
    """An ordinary gsplat loop, on a short schedule."""
    torch.manual_seed(0)
    size = float(torch.cat([each["viewmats"] for each in cameras]).inverse()[:, :3, 3].std(dim=0).norm())
    columns = seeds.means, seeds.rotations, seeds.log_scales, seeds.opacity_logits, seeds.sh
    rates = {"means": 3e-4 * size, "quats": 1e-3, "scales": 1e-2, "opacities": 5e-2, "sh": 5e-3}
    params = torch.nn.ParameterDict({name: each.clone() for name, each in zip(rates, columns, strict=True)})
    optimizers = {
        name: torch.optim.Adam([params[name]], lr=rates[name], eps=1e-15, fused=True) for name in rates
    }
    strategy = gsplat.DefaultStrategy(
        refine_start_iter=0, refine_every=max(1, steps // 6), refine_stop_iter=steps * 3 // 4
    )
    state = strategy.initialize_state(scene_scale=size)

    def draw(camera: Arguments) -> tuple[Tensor, Tensor, dict[str, Any]]:
        shapes = params["means"], params["quats"], params["scales"].exp(), params["opacities"].sigmoid()
        return rasterize(*shapes, params["sh"], **camera, sh_degree=seeds.sh_degree, packed=False)

    began = time.perf_counter()
    for step in range(steps):
        image, _, info = draw(cameras[step % len(cameras)])
        strategy.step_pre_backward(params, optimizers, state, step, info)
        (image[0] - photos[step % len(cameras)]).abs().mean().backward()
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(params, optimizers, state, step, info)
    with torch.no_grad():
        scores = [
            psnr(draw(each)[0][0].clamp(0, 1), photo) for each, photo in zip(cameras, photos, strict=True)
        ]
    score = float(torch.stack(scores).mean())
    return f"{time.perf_counter() - began:.2f} s, {len(params['means']):,} Gaussians, {score:.2f} dB"


def compare_training(scene: mottle.Gaussians, cameras: list[mottle.Camera], count: int, steps: int) -> None:
    photos = [mottle.render(scene, camera).color.clamp(0, 1) for camera in cameras]
    seeds = share_of(scene, count)
    seeds.opacity_logits.fill_(-math.log(9))
    given = seeds, [camera_arguments(camera.relative_to(scene.origin)) for camera in cameras], photos
    print(
        f"{steps} steps of DefaultStrategy from {len(seeds):,} Gaussians, on and against the scene's own renders"
    )
    train(rasterization, *given, steps=12)  # loads torch's kernels, which would count against the first side
    for name, rasterize in SIDES.items():
        print(f"  {name}: {train(rasterize, *given, steps)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    file, run = locate_scene(arguments.run)
    if run is None:
        raise SystemExit(f"{arguments.run} must be a run.")
    torch.manual_seed(0)
    scene = mottle.read_scene(file).gaussians.to(DEVICE)
    every = list(run.cameras.values())
    cameras = [
        each.resized(every[0].width, every[0].height) for each in every[:: max(1, len(every) // VIEWS)]
    ][:VIEWS]
    given = [camera_arguments(camera.relative_to(scene.origin)) for camera in cameras]
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "A CPU, with Mottle on both sides"
    print(f"{device}, gsplat {gsplat.__version__}: {len(given)} views of {every[0].width}x{every[0].height}")
    for count in arguments.counts:
        share = share_of(scene, count)
        print(f"{len(share):,} Gaussians")
        compare_speed(share, given)
        compare_results(share, given[0])
    compare_training(scene, cameras, min(arguments.counts), arguments.steps)


if __name__ == "__main__":
    main()
