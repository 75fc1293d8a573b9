"""Neural appearance on any course. The state's rows are ordinary, and its extras hold the decoder."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.decoder import Decoder
from mottle.scene.gaussians import Gaussians
from mottle.scene.similarity import Similarity, as_float64
from mottle.training.course import Course, Start
from mottle.training.data import frame
from mottle.training.init.points import Sowing
from mottle.training.neural.term import Decoding, decoder_in, first_extras
from mottle.training.optim.schedule import Recipe
from mottle.training.optim.state import TrainingState
from mottle.training.run.checkpoint import Beginning
from mottle.training.step import Problem
from mottle.training.terms import Term

_FEATURES_PACE = 2.0  # times the harmonics' usual rate, where the first degree is all there is


class Neural(Course):
    """Goes before another course among a class's bases."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self.settings.appearance == "neural":
            self.settings = replace(self.settings, sh_degree=1)
        self._inherited: Decoder | None = None

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        if scene is not None and scene.decoder is not None:
            shift = Similarity(translation=as_float64(self.origin) - as_float64(scene.origin))
            self._inherited = scene.decoder.moved(shift.matrix)
        return super().start(scene, sowing)

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        state = super().first_state(seeds, corrections)
        generator = torch.Generator().manual_seed(self.settings.seed)
        decoder = self._inherited or Decoder.untrained(frame.positions_of(self.cameras), generator)
        state.extras |= first_extras(decoder, self.device)
        return state

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        plan = super().plan(recipe, beginning, views)
        plan["sh_degree"] = plan["sh_degree"].clip(min=1)
        if self.settings.sh_degree == 1:
            plan["harmonics_rate"] *= _FEATURES_PACE
        return plan

    def terms(self, state: TrainingState, problem: Problem, beginning: Beginning) -> list[Term]:
        decoding = Decoding(state.extras, len(problem.plan), moving=self.capture.clip is not None)
        return [decoding, *super().terms(state, problem, beginning)]

    def picture(self, state: TrainingState, problem: Problem, camera: Camera) -> Tensor:
        scene = replace(self.shown(state), origin=(0.0, 0.0, 0.0))
        return render(scene, camera, background=problem.background).color

    def shown(self, state: TrainingState) -> Gaussians:
        return replace(super().shown(state), decoder=decoder_in(state.extras))

    def scene(self, state: TrainingState) -> Gaussians:
        return replace(super().scene(state), decoder=decoder_in(state.extras))
