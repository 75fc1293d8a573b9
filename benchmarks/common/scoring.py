"""Scores a scene that was not saved."""

from typing import Any

from mottle import Trainer, evaluate


def held_out_scores(trainer: Trainer) -> dict[str, Any]:
    return evaluate(
        trainer.gaussians,
        trainer.capture,
        holdout=trainer.settings.holdout,
        max_size=trainer.limits.max_size,
        background=trainer.settings.background,
        refined=trainer.record().refined_cameras,
        device=trainer.device,
    )
