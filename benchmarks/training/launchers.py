"""One capture trained under each launcher, from the same seed.

    python -m benchmarks training launchers DATA [any setting of `mottle train`]

It needs a GPU and the `pycuda` extra. Sums by atomics differ from run to run, so two runs under one launcher
do not give the very same PSNR either.
"""

import gc
import os
from pathlib import Path
from typing import Annotated

import tyro

from mottle import Trainer, evaluate, read_capture
from mottle.gpu.choice import LAUNCHERS
from mottle.gpu.devices import choose_device, device_name
from mottle.gpu.driver import launcher_for
from mottle.training.settings import TrainSettings
from mottle.training.startup.self_test import self_test


def main(
    data: Path,
    /,
    settings: Annotated[TrainSettings, tyro.conf.arg(name="")] = TrainSettings(
        preset="fast", holdout=8, device="cuda"
    ),
) -> None:
    """
    Args:
        data: A capture.
    """
    device = choose_device(settings.device)
    for name in LAUNCHERS:  # which also compiles the commonest kernels before any clock runs
        os.environ["MOTTLE_LAUNCHER"] = name
        print(f"{name}: the self-test is off by at most {max(self_test(device).values()):.1e}", flush=True)
    capture = read_capture(data, masks=settings.masks, dynamic=settings.dynamic)
    print(f"{device_name(device)}\n{'':<16}   steps  Gaussians  seconds   PSNR    SSIM")
    for name in LAUNCHERS:
        os.environ["MOTTLE_LAUNCHER"] = name
        trainer = Trainer(capture, settings)
        for _ in trainer.run():
            pass
        scores = evaluate(
            trainer.gaussians,
            trainer.capture,
            holdout=settings.holdout,
            max_size=trainer.limits.max_size,
            background=settings.background,
            refined=trainer.record().refined_cameras,
            device=device,
        )
        print(
            f"{type(launcher_for(device)).__name__:<16}{trainer.state.step:>8,}{scores['gaussians']:>11,}"
            f"{trainer.checkpoint().train_seconds:>9.1f}{scores['psnr']:>7.2f}{scores['ssim']:>8.4f}",
            flush=True,
        )
        del trainer
        gc.collect()


if __name__ == "__main__":
    tyro.cli(main)
