"""Time loading a PLY file and writing each format, and score what each file holds.

    python -m benchmarks export formats SCENE [--data DATA] [--device cuda] [--peer]

`to source` is the PSNR of a file's renders against the scene's own. `to photos` is its usual score.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
import tyro

from benchmarks.common.web import SPLAT_TRANSFORM
from mottle import Camera, Gaussians, render
from mottle.cli.scenes import open_scene
from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture
from mottle.export.exporting import EXPORT_SUFFIXES, export_scene
from mottle.formats.ply.vertices import write_ply
from mottle.formats.reading import read_scene
from mottle.gpu.devices import choose_device, device_name
from mottle.metrics.images import psnr
from mottle.scene.framing import estimate_frame

Result = TypeVar("Result")


def main(
    scene: Path,
    /,
    data: Path | None = None,
    device: str = "auto",
    holdout: int = 8,
    max_size: int | None = None,
    suffixes: tuple[str, ...] = EXPORT_SUFFIXES,
    peer: bool = False,
    peer_options: tuple[str, ...] = ("",),
) -> None:
    """
    Args:
        scene: A run folder or a scene file.
        data: Its capture. Without one, the views are a circle around the scene.
        device: Where to encode and to draw.
        holdout: Score on every so-many-th view.
        max_size: The longest side of the views, in pixels.
        suffixes: The formats to write.
        peer: Also write SOG v2 with splat-transform, from tests/node. Its k-means takes minutes on a CPU.
        peer_options: Further options for it, one quoted string for each file to write.
    """
    target = choose_device(device)
    gaussians = open_scene(scene)[0].in_capture_frame().to(target)
    if data is None:
        cameras, photos = circle(gaussians, max_size or 1280), []
    else:
        views = read_capture(data).views[::holdout]
        cameras, photos = zip(*load_photos(views, max_size=max_size, background=(0, 0, 0)), strict=True)
    photos = [torch.from_numpy(photo).to(target) / 255 for photo in photos]
    sources = pictures(gaussians, cameras)
    print(f"{len(gaussians):,} Gaussians of degree {gaussians.sh_degree}; {device_name(target)}")
    print(f"{len(cameras)} views of {cameras[0].width}x{cameras[0].height}")
    print(f"{'':40}{'MB':>9}{'write s':>9}{'read s':>9}{'to source':>11}{'to photos':>11}")

    def report(label: str, path: Path, write_seconds: float) -> None:
        decoded, read_seconds = timed(lambda: read_scene(path))
        drawn = pictures(decoded.in_capture_frame().to(target), cameras)
        size = path.stat().st_size / 1e6
        scores = f"{mean_psnr(drawn, sources):11.2f}{mean_psnr(drawn, photos):11.3f}"
        print(f"{label:40}{size:9.3f}{write_seconds:9.2f}{read_seconds:9.2f}{scores}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        for suffix in suffixes:
            path = Path(folder) / f"scene{suffix}"
            _, seconds = timed(partial(export_scene, gaussians, path, cameras=cameras))
            report(suffix, path, seconds)
            if suffix == ".sog":
                _, seconds = timed(
                    partial(export_scene, gaussians, path, cameras=cameras, sog_quality="high")
                )
                report(".sog, high quality", path, seconds)
        if peer:
            source, path = Path(folder) / "source.ply", Path(folder) / "peer.sog"
            write_ply(source, gaussians)
            for options in peer_options:
                flags = f"-q -w -g cpu --max-workers 0 --sog-version 2 {options}".split()
                command = ["node", SPLAT_TRANSFORM, *flags, source, path]
                _, seconds = timed(partial(subprocess.run, command, check=True))
                report(f"splat-transform {options}", path, seconds)


def timed(function: Callable[[], Result]) -> tuple[Result, float]:
    """Everything timed here ends on the host, so there is no GPU work left to wait for."""
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def pictures(gaussians: Gaussians, cameras: Sequence[Camera]) -> list[torch.Tensor]:
    return [render(gaussians, camera).color.clamp(0, 1) for camera in cameras]


def mean_psnr(images: list[torch.Tensor], references: list[torch.Tensor]) -> float:
    scores = [float(psnr(*pair)) for pair in zip(images, references, strict=False)]
    return sum(scores) / len(scores) if scores else torch.nan


def circle(gaussians: Gaussians, size: int) -> list[Camera]:
    frame = estimate_frame(gaussians)
    right = torch.linalg.cross(frame.forward, frame.up)
    angles = torch.arange(8)[:, None] * torch.pi / 4
    offsets = 2 * frame.radius * (angles.cos() * frame.forward + angles.sin() * right + 0.4 * frame.up)
    return [
        Camera.look_at(frame.center + offset, frame.center, up=frame.up, width=size, height=size * 3 // 4)
        for offset in offsets
    ]


if __name__ == "__main__":
    tyro.cli(main)
