"""Training on one moving camera: its first state, its step and its density control."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.training import corrections
from mottle.training.anchored.anchoring import Anchoring
from mottle.training.anchored.baking import baked
from mottle.training.anchored.control import AnchorControl, follow
from mottle.training.anchored.keyframes import Keyframes, basis_for
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.step import AnchoredStep
from mottle.training.anchored.ties import tie
from mottle.training.checkpoint import Beginning
from mottle.training.course import Course
from mottle.training.density.control import Density
from mottle.training.density.strategy import Strategy
from mottle.training.recipe import Recipe
from mottle.training.state import TrainingState
from mottle.training.step import Problem, Step


@dataclass(eq=False)
class AnchoredCourse(Course):
    motion: str = "fourier"
    anchoring = Anchoring()
    _skeleton: Skeleton | None = field(default=None, init=False)

    @cached_property
    def keyframes(self) -> Keyframes:
        return Keyframes(basis_for(self.motion, len({camera.time for camera in self.cameras})), self.device)

    def skeleton(self, state: TrainingState) -> Skeleton:
        if self._skeleton is None or self._skeleton.anchors is not state.extras["anchors"]:
            self._skeleton = Skeleton(state.extras, self.keyframes, self.anchoring)
        return self._skeleton

    def first_state(self, seeds: Gaussians, rows: Tensor) -> TrainingState:
        state = super().first_state(
            tie(seeds, torch.zeros_like(seeds.opacity_logits, dtype=torch.bool)), rows
        )
        half_widths = [
            max(camera.width / camera.fx, camera.height / camera.fy) / 2 for camera in self.cameras
        ]
        span = float(np.median(corrections.rows_of(rows)["pivot_depth"] * half_widths))
        centre, seed = state.gaussians.means.median(dim=0).values, self.settings.seed
        state.extras = Skeleton.first_extras(centre, span, self.keyframes, self.anchoring, seed)
        follow(state, self.skeleton(state), torch.Generator(self.device).manual_seed(seed))
        return state

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        plan, a = super().plan(recipe, beginning), self.anchoring
        if a.first_window < 1:
            away = np.abs(np.array([camera.time for camera in self.cameras]) - 0.5)
            order, random = np.argsort(away), np.random.default_rng(self.settings.seed)
            n = int(a.whole_clip_by * len(plan))
            opened = np.linspace(a.first_window, 1, n) * len(order)
            u = random.random(n)
            u = np.where(random.random(n) < 0.5, u, 1 - 0.2 * u)
            plan["view"][:n] = order[np.minimum((opened * u).astype(int), len(order) - 1)]
        return plan

    def density(
        self, strategy: Strategy, state: TrainingState, problem: Problem, beginning: Beginning
    ) -> Density:
        density = super().density(strategy, state, problem, beginning)
        return AnchorControl(density, state, problem, self.skeleton(state), self.settings.seed)

    def step(self, state: TrainingState, problem: Problem, beginning: Beginning) -> Step:
        return AnchoredStep(state, problem, self.skeleton(state))

    def shown(self, state: TrainingState) -> Gaussians:
        assert self.capture.clip
        return baked(state.gaussians, self.skeleton(state), self.capture.clip)
