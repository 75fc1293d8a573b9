"""What the teacher of Momentum-GS adds to a paged run with anchors.

    python -m benchmarks methods teacher DATA --blocks 8 [--weights 0 50] [any flag of `mottle train`]

The Gaussians grow once, and the anchors are trained from there with each weight of the teacher's loss.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import tyro

from mottle import Trainer, TrainSettings, evaluate, read_capture


def main(
    data: Path,
    /,
    training: Annotated[TrainSettings, tyro.conf.arg(name="")],
    weights: tuple[float, ...] = (0, 50),
) -> None:
    """
    Args:
        data: A large site with held-out views.
        weights: Of the teacher's loss.
    """
    capture, settings = read_capture(data), replace(training, model="anchors")
    with tempfile.TemporaryDirectory() as folder:
        grown, checkpoint = Trainer(capture, settings), Path(folder) / "checkpoint.npz"
        next(progress for progress in grown.run() if grown.state.together > 1)
        grown.write_checkpoint(checkpoint)
        print(f"{grown.state.scene_count():,} Gaussians, of which {grown.resident or 0:,} fit the device")
        del grown
        for weight in weights:
            chosen = replace(settings, loss_weights=replace(settings.loss_weights, teacher=weight))
            trainer = Trainer(capture, chosen, start=checkpoint)
            for _ in trainer.run():
                pass
            scores = evaluate(
                trainer.gaussians,
                capture,
                holdout=settings.holdout,
                max_size=trainer.limits.max_size,
                background=settings.background,
                refined=trainer.record().refined_cameras,
            )
            print(
                f"weight {weight:<6g}{scores['psnr']:7.3f} dB, SSIM {scores['ssim']:.4f}",
                *trainer.notes,
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
