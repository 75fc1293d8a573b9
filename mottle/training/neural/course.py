"""Neural appearance on any course.

In training the nine features take the place of the first degree's harmonics. So Adam, density control, the shelf
and checkpoints treat them as they treat those, and only the drawing differs.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.decoder import FEATURES, Decoder
from mottle.scene.gaussians import Gaussians
from mottle.training import frame
from mottle.training.checkpoint import Beginning
from mottle.training.course import Course, Start
from mottle.training.neural.term import Decoding, decoder_in, first_extras
from mottle.training.recipe import Recipe
from mottle.training.seeding import Sowing
from mottle.training.state import TrainingState
from mottle.training.step import Problem
from mottle.training.terms import Term

_FEATURES_PACE = 0.5  # times the rate of the base colour


class Neural(Course):
    """Goes before another course among a class's bases."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.settings = replace(self.settings, sh_degree=1)
        self._inherited: Decoder | None = None

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        if scene is None:
            return super().start(None, sowing)
        if scene.decoder is not None:
            shift = scene.decoder.placing.new_tensor(
                [a - b for a, b in zip(self.origin, scene.origin, strict=True)]
            )
            placing = scene.decoder.placing + pad(scene.decoder.placing[:, :3] @ shift[:, None], (3, 0))
            self._inherited = replace(scene.decoder, placing=placing)
        features = _features_like(scene.sh) if scene.features is None else scene.features
        sh = torch.cat([scene.sh[:, :1], features.unflatten(1, (3, 3))], dim=1)
        return super().start(replace(scene.plain(), sh=sh), sowing)

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        state, generator = (
            super().first_state(seeds, corrections),
            torch.Generator().manual_seed(self.settings.seed),
        )
        decoder = self._inherited or Decoder.untrained(frame.positions_of(self.cameras), generator)
        state.extras |= first_extras(decoder, self.device)
        return state

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        plan = super().plan(recipe, beginning, views)
        plan["sh_degree"], plan["harmonics_rate"] = 1, _FEATURES_PACE * plan["base_color_rate"]
        return plan

    def terms(self, state: TrainingState, problem: Problem, beginning: Beginning) -> list[Term]:
        decoding = Decoding(state.extras, len(problem.plan), moving=self.capture.clip is not None)
        return [decoding, *super().terms(state, problem, beginning)]

    def picture(self, state: TrainingState, problem: Problem, camera: Camera) -> Tensor:
        scene = replace(self.shown(state), origin=(0.0, 0.0, 0.0))
        return render(scene, camera, background=problem.background).color

    def shown(self, state: TrainingState) -> Gaussians:
        return _unpacked(super().shown(state), state)

    def scene(self, state: TrainingState) -> Gaussians:
        scene = super().scene(state)
        return scene if scene.decoder else _unpacked(scene, state)


def _unpacked(rows: Gaussians, state: TrainingState) -> Gaussians:
    return replace(
        rows, sh=rows.sh[:, :1], features=rows.sh[:, 1:].flatten(1), decoder=decoder_in(state.extras)
    )


def _features_like(sh: Tensor) -> Tensor:
    """[N, FEATURES] the principal components of the view-dependent harmonics, as a first guess."""
    rest = sh[:, 1:].detach().flatten(1).nan_to_num(0, 0, 0).float()
    if rest.shape[1] <= FEATURES:
        return pad(rest, (0, FEATURES - rest.shape[1])).to(sh)
    sample = rest[:: len(rest) // 100_000 + 1].cpu().double()
    return (rest @ torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -FEATURES:].to(rest)).to(sh)
