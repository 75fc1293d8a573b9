"""What a longer clip costs on the device, in training and in playback, on the moving demo capture.

    python -m benchmarks moving memory [--frames 24 240] [--steps-per-frame 200] [--max-gaussians 40000]

Peaks are torch's allocated GPU memory, photos included; a CPU has only the counts of rows. Each length runs
in a fresh process. "Error" is the largest difference of a pixel from that of the whole scene.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import tyro

from mottle import Hierarchy, Trainer, TrainSettings, evaluate, read_capture, render
from mottle.datasets.demo import write_moving_demo_capture
from mottle.formats.ply.vertices import read_ply


def peak_mebibytes(device: torch.device) -> str:
    return (
        f"{torch.cuda.max_memory_allocated(device) / 2**20:>8.1f}" if device.type == "cuda" else f"{'-':>8}"
    )


def play(folder: Path, device: torch.device) -> str:
    scene, capture = read_ply(folder / "scene.ply"), read_capture(folder)
    cameras = [view.camera for view in capture.split(None)[1]]
    hierarchy, rows = Hierarchy(scene, device), 0
    for camera in cameras:
        rows = max(rows, len(hierarchy.active(camera.time)))
        render(hierarchy.active(camera.time), camera)
    peak, whole = peak_mebibytes(device), scene.to(device)
    error = max(
        float((render(hierarchy.active(each.time), each).color - render(whole, each).color).abs().max())
        for each in cameras
    )
    score = evaluate(whole, capture, background="white")["psnr"]
    return f"{rows:>10,}{peak}{len(scene):>11,}{score:>7.2f}{error:>7.1g}"


def film_and_train(folder: Path, frames: int, settings: TrainSettings) -> tuple[str, torch.device]:
    write_moving_demo_capture(folder, frames=frames)
    trainer = Trainer(read_capture(folder), settings)
    rows = max(len(progress.gaussians) for progress in trainer.run())
    line = f"{rows:>10,}{peak_mebibytes(trainer.device)}"
    trainer.save(folder)
    return line, trainer.device


def main(
    frames: tuple[int, ...] = (24, 240),
    steps_per_frame: int = 200,
    max_gaussians: int = 40_000,
    device: str = "auto",
) -> None:
    print("frames  training rows, MiB  playback rows, MiB  Gaussians   PSNR  error")
    for count in frames:
        settings = TrainSettings(
            steps=steps_per_frame * count, max_gaussians=max_gaussians, background="white", device=device
        )
        context = multiprocessing.get_context("spawn")
        with (
            tempfile.TemporaryDirectory() as name,
            ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
        ):
            training, chosen = fresh.submit(film_and_train, Path(name), count, settings).result()
            print(f"{count:>6}  {training}  {fresh.submit(play, Path(name), chosen).result()}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
