"""A moving scene's held-out score, beside static fits of the whole clip and of single frames.

    python -m benchmarks moving quality DATA [--single-frames 3] [--out RUN] [options of mottle train]

Each single frame gets a whole training of its own, so it needs a rig. "Changed" counts only the pixels that
differ from their camera's median over time.
"""

import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
import tyro

from mottle import Renderer, Trainer, TrainSettings, read_capture
from mottle.datasets.capture import Capture
from mottle.datasets.photos import load_photos
from mottle.metrics.images import psnr
from mottle.training.features.rig.backgrounds import differs


def trained(capture: Capture, settings: TrainSettings) -> tuple[Trainer, str]:
    began, cpu_began = time.perf_counter(), time.process_time()
    trainer = Trainer(capture, settings)
    for _ in trainer.run():
        pass
    seconds = f"{time.perf_counter() - began:>9.1f}{time.process_time() - cpu_began:>9.1f}"
    return trainer, f"{trainer.limits.steps:>8,}{len(trainer.gaussians):>11,}{seconds}"


class Judge:
    def __init__(self, moving: Trainer) -> None:
        views = moving.held_out
        loaded = load_photos(views, max_size=moving.limits.max_size, background=moving.background)
        self.shots = [(camera, torch.from_numpy(photo)) for camera, photo in loaded]
        stations: dict[str, list[torch.Tensor]] = {}
        for view, (_, photo) in zip(views, self.shots, strict=True):
            stations.setdefault(view.rig_camera or view.name, []).append(photo)
        medians = {name: torch.stack(photos).median(dim=0).values for name, photos in stations.items()}
        self.medians = [medians[view.rig_camera or view.name] for view in views]

    def scores(self, trainer: Trainer, instant: float | None = None) -> str:
        renderer = Renderer(trainer.gaussians.to(trainer.device), background=trainer.background)
        whole, changed = [], []
        for (camera, photo), median in zip(self.shots, self.medians, strict=True):
            if instant in (None, camera.time):
                image, wanted = renderer.draw(camera).clamp(0, 1).cpu(), photo / 255
                whole.append(float(psnr(image, wanted)))
                if (mask := differs(wanted.permute(2, 0, 1), median.permute(2, 0, 1) / 255)).any():
                    changed.append(float(psnr(image, wanted, 255 * mask.byte())))
        return f"{statistics.mean(whole):>7.2f}{statistics.mean(changed or [torch.nan]):>9.2f}"


def main(
    data: Path,
    /,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")],
    single_frames: int = 3,
    whole_static: bool = True,
    out: Path | None = None,
) -> None:
    capture = read_capture(data, dynamic=True)
    if not capture.split(settings.holdout)[1]:
        raise SystemExit(f"{data} holds no views out; pass --holdout.")
    moving, cost = trained(capture, settings)
    if out:
        moving.save(out)
    judge = Judge(moving)
    print(f"{'':<22}   PSNR  changed   steps  Gaussians   wall s    CPU s")
    print(f"{'moving, all frames':<22}{judge.scores(moving)}{cost}", flush=True)
    static = replace(
        settings, motion="none", dynamic=False, exposure="on" if moving.learns_exposure else "off"
    )
    if whole_static:
        trainer, cost = trained(capture, static)
        print(f"{'static, all frames':<22}{judge.scores(trainer)}{cost}", flush=True)
    times = sorted({camera.time for camera, _ in judge.shots})
    for index in range(single_frames):
        instant = times[(2 * index + 1) * len(times) // (2 * single_frames)]
        frame = replace(capture, views=[view for view in capture.views if view.camera.time == instant])
        trainer, cost = trained(frame.frozen(), static)
        print(f"{f'moving, time {instant:.2f}':<22}{judge.scores(moving, instant)}")
        print(f"{f'static, time {instant:.2f}':<22}{judge.scores(trainer, instant)}{cost}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
