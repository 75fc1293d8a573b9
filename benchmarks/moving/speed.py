"""Frames a second of a moving run, whole pipeline, at its own size and at another.

    python -m benchmarks moving speed RUN [--size 1352 1014]

The cameras are the held-out ones, each at its own times. If gsplat is installed, it draws the same frames
from slices that were made ahead, which costs it no time.
"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
import tyro

from benchmarks.common.timing import milliseconds_each
from mottle import Camera, Gaussians, Hierarchy, Renderer, render
from mottle.formats.ply.vertices import read_ply
from mottle.gpu.devices import choose_device, device_name
from mottle.training.run.folder import locate_scene

_PEER_FRAMES = 24


def widened(camera: Camera, width: int, height: int) -> Camera:
    """With the same field of view across."""
    zoom = width / camera.width
    lens = {"fx": zoom * camera.fx, "fy": zoom * camera.fy, "cx": width / 2, "cy": height / 2}
    return replace(camera, **lens, width=width, height=height)


def peer_milliseconds(scene: Gaussians, cameras: list[Camera]) -> float:
    import gsplat

    from benchmarks.rendering.against_gsplat import activated, peer_camera

    frames = [
        (activated(scene.at(camera.time)), peer_camera(camera.relative_to(scene.origin)), camera.near)
        for camera in cameras[:: len(cameras) // _PEER_FRAMES + 1]
    ]

    def one_pass() -> None:
        for columns, camera, near in frames:
            gsplat.rasterization(*columns, **camera, near_plane=near, sh_degree=scene.sh_degree, packed=False)

    return milliseconds_each(one_pass, len(frames))


@torch.no_grad()
def compare(on_host: Gaussians, cameras: list[Camera], device: torch.device) -> None:
    scene, hierarchy = on_host.to(device), Hierarchy(on_host, device)
    ways = {
        "Renderer": Renderer(scene).draw,
        "render": lambda camera: render(scene, camera),
        "render through a Hierarchy": lambda camera: render(hierarchy.active(camera.time), camera),
    }
    times = {
        name: milliseconds_each(
            lambda draw=draw: all(draw(each) is not None for each in cameras), len(cameras)
        )
        for name, draw in ways.items()
    }
    if device.type == "cuda" and find_spec("gsplat"):
        times["gsplat"] = peer_milliseconds(scene, cameras)
    for name, milliseconds in times.items():
        print(
            f"{cameras[0].width}x{cameras[0].height} {name:<28}{1000 / milliseconds:>8.0f} frames/s",
            flush=True,
        )


def main(folder: Path, /, size: tuple[int, int] = (1352, 1014), device: str = "auto") -> None:
    file, run = locate_scene(folder)
    scene, chosen = read_ply(file), choose_device(device)
    if run is None or not run.held_out or scene.motion is None:
        raise SystemExit(f"{folder} must be a moving run with held-out views.")
    cameras = [run.cameras[name] for name in run.held_out]
    print(
        f"{device_name(chosen)}: {len(scene):,} Gaussians, {int(scene.still_rows().sum()):,} still, "
        f"{len(scene.at(0.5)):,} active at time 0.5"
    )
    compare(scene, cameras, chosen)
    compare(scene, [widened(camera, *size) for camera in cameras], chosen)


if __name__ == "__main__":
    tyro.cli(main)
