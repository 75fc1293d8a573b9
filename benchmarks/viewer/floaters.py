"""Plants clumps in a trained run and removes them.

    python -m benchmarks viewer floaters RUN [--trials 3] [--device cuda]

A trial plants two clumps of 30 and two of 300, of any colour, opacity and spread, anywhere in the air around the
subject. The loss is that of the held-out PSNR against the run as it was trained.
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.functional import normalize

from mottle import Camera, Gaussians, concatenate, estimate_frame, evaluate, read_capture, read_scene
from mottle.export.cleaning.floaters import find_floaters
from mottle.export.cleaning.photos import TrainingPhotos
from mottle.scene.harmonics import sh_from_colors
from mottle.training.run.folder import locate_scene

SIZES = (30, 30, 300, 300)


def clump(scene: Gaussians, cameras: list[Camera], count: int) -> Gaussians:
    """At least three of its standard deviations from every solid Gaussian."""
    frame, solid = estimate_frame(scene, cameras), scene.means[scene.opacities > 0.3]
    center = (frame.center - torch.tensor(scene.origin, dtype=torch.float64)).float()
    while True:
        toward = (cameras[int(torch.randint(len(cameras), ()))].position - frame.center).float()
        distance = float(toward.norm())
        direction = normalize(toward / distance + 0.3 * torch.randn(3), dim=0)
        place = center + distance * float(torch.empty(()).uniform_(0.2, 1.0)) * direction
        spread = distance * math.exp(torch.empty(()).uniform_(math.log(0.004), math.log(0.03)))
        if (solid - place).norm(dim=1).min() > 3 * spread:
            break
    rows = scene[:count]
    return replace(
        rows.map(torch.zeros_like),
        means=place + spread * torch.randn(count, 3),
        log_scales=math.log(spread / 4) + 0.3 * torch.randn(count, 3),
        rotations=torch.randn(count, 4),
        opacity_logits=torch.empty(()).uniform_(-1, 3) + 0.5 * torch.randn(count),
        sh=sh_from_colors((torch.rand(3) + 0.05 * torch.randn(count, 3)).clamp(0, 1), scene.sh_degree),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    file, run = locate_scene(arguments.run)
    assert run is not None
    trained, capture = read_scene(file), read_capture(run.capture)
    photos, scene = TrainingPhotos.of(trained, capture, run), trained.gaussians

    def score(gaussians: Gaussians) -> float:
        settings = {name: run.settings[name] for name in ("holdout", "max_size", "background")}
        return evaluate(gaussians, capture, refined=run.refined_cameras, device=arguments.device, **settings)[
            "psnr"
        ]

    before = score(scene)
    print(f"{len(scene):,} Gaussians, {before:.3f} dB")
    for trial in range(arguments.trials + 1):  # the first plants nothing
        torch.manual_seed(trial)
        sizes = SIZES if trial else ()
        planted = concatenate([scene, *(clump(scene, list(photos.cameras), count) for count in sizes)])
        began = time.process_time()
        floaters = find_floaters(planted.to(arguments.device), photos).cpu()
        seconds = time.process_time() - began
        own, *found = (int(part.sum()) for part in floaters.split([len(scene), *sizes]))
        print(
            f"planted {list(sizes)} ({score(planted) - before:+.2f} dB), removed {found} and {own:,} others "
            f"({score(planted[~floaters]) - before:+.3f} dB) in {seconds:.1f} CPU s",
            flush=True,
        )


if __name__ == "__main__":
    main()
