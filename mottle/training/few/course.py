"""What `--views` changes in training: its seeds, the degree of harmonics, and dropout."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.training.course import Course, Start
from mottle.training.data import frame
from mottle.training.few.seeds import dense_points
from mottle.training.init import exposures
from mottle.training.init.points import Sowing, gaussians_at
from mottle.training.optim.schedule import Recipe
from mottle.training.optim.state import TrainingState
from mottle.training.run.checkpoint import Beginning
from mottle.training.step import Problem
from mottle.training.terms import Shot, Term

_DROPOUT = 0.7  # over the square root of the number of photos
_POSITIONS_PACE, _COOLING, _FINAL_SHARE = 3.0, 0.8, 0.02


class Dropout(Term):
    """Each step leaves out a share of the Gaussians and strengthens the rest.

    No pixel can then rest on a few that cancel each other's errors only from where the photos were taken.
    """

    def __init__(self, share: float, seed: int) -> None:
        self._share, self._seed = share, seed

    def prepare(self, shot: Shot) -> None:
        key = int(np.random.SeedSequence([self._seed, shot.step, 2]).generate_state(1)[0])
        generator = torch.Generator(shot.view.device).manual_seed(key)
        kept = torch.rand(len(shot.drawn), generator=generator, device=shot.view.device) >= self._share
        shot.dimming = kept / (1 - self._share) * (1 if shot.dimming is None else shot.dimming)


class FewViews(Course):
    """Goes before another course among a class's bases."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        assert self.settings.views
        self._count = self.settings.views
        # No more harmonics than photos, which is all that they determine; but a decoder needs its features.
        most = max(math.isqrt(self._count) - 1, int(self.settings.appearance != "harmonics"))
        self.settings = replace(self.settings, sh_degree=min(self.settings.sh_degree, most))
        if self.settings.exposure == "auto":  # between so few, shading and occlusion pass for exposure
            self.settings = replace(self.settings, exposure="off")

    def recipe(self) -> Recipe:
        """Dropout makes gradients noisy, so positions need longer strides, and all rates a long, cool end."""
        recipe = super().recipe().with_positions_at(_POSITIONS_PACE)
        return replace(recipe, cooling=_COOLING, final_share=_FINAL_SHARE)

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        wanted = math.ceil(sowing.stereo_share * self.limits.max_gaussians)
        cloud = dense_points(self.cameras, self.photos, wanted, self.settings.seed) if scene is None else None
        if cloud is None:
            return super().start(scene, sowing)
        order, landmarks = morton_order(cloud.points), cloud.points.cpu()
        extent = frame.scene_extent(self.cameras, landmarks)
        seeds = gaussians_at(
            cloud.points[order], cloud.colors[order], sowing, self.settings.sh_degree, extent
        )
        log_gains = None
        if self.settings.exposure != "off":
            log_gains = exposures.uneven_log_gains(self.cameras, self.photos.photo, landmarks)
        return Start(replace(seeds, origin=self.origin), landmarks, log_gains)

    def terms(self, state: TrainingState, problem: Problem, beginning: Beginning) -> list[Term]:
        dropout = Dropout(_DROPOUT / math.sqrt(self._count), self.settings.seed)
        return [*super().terms(state, problem, beginning), dropout]
