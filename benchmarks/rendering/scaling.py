"""How the time of a frame grows with the Gaussians and with the pixels.

    python -m benchmarks rendering scaling RUN [--device cpu]

Fewer Gaussians are a random share of the run's, so train as many as the largest count to be shown.
"""

from dataclasses import replace
from pathlib import Path

import torch
import tyro

import mottle
from benchmarks.common.timing import milliseconds_each
from mottle.formats.ply.vertices import read_ply
from mottle.gpu.devices import choose_device, device_name
from mottle.training.run.folder import locate_scene

SHARES = (0.1, 0.2, 0.5, 1.0)


def main(
    run: Path, /, device: str = "auto", heights: tuple[int, ...] = (1080, 2160, 4320), views: int = 8
) -> None:
    """
    Args:
        run: A run folder.
        device: auto, cpu, cuda or cuda:N.
        heights: Of the 16:9 frames.
        views: How many of the run's cameras to draw from.
    """
    file, record = locate_scene(run)
    if record is None:
        raise SystemExit(f"{run} must be a run.")
    scene, cameras = read_ply(file).to(choose_device(device)), list(record.cameras.values())
    cameras = cameras[:: max(len(cameras) // views, 1)][:views]
    lots = torch.rand(len(scene), generator=torch.Generator().manual_seed(0)).to(scene.device)
    print(
        f"{device_name(scene.device)}, ms a frame\n{'Gaussians':>12}",
        *(f"{f'{each}p':>9}" for each in heights),
    )
    for share in SHARES:
        part = scene[lots < share]
        times = [frame_time(part, [widescreen(camera, height) for camera in cameras]) for height in heights]
        print(f"{len(part):12,}", *(f"{each:9.3f}" for each in times), flush=True)


def widescreen(camera: mottle.Camera, height: int) -> mottle.Camera:
    """The same width of view."""
    width = 16 * height // 9
    return replace(
        camera.resized(width, round(camera.height * width / camera.width)), cy=height / 2, height=height
    )


def frame_time(scene: mottle.Gaussians, cameras: list[mottle.Camera]) -> float:
    def one_pass() -> None:
        for camera in cameras:
            mottle.render(scene, camera)

    return milliseconds_each(one_pass, len(cameras))


if __name__ == "__main__":
    tyro.cli(main)
