"""Training on one moving camera: its first state, its step and its density control."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.scene.gaussians import Gaussians
from mottle.training.anchored.anchoring import Anchoring
from mottle.training.anchored.baking import baked
from mottle.training.anchored.control import AnchorControl, follow
from mottle.training.anchored.keyframes import MIDDLE, Keyframes, basis_for
from mottle.training.anchored.priming import prime
from mottle.training.anchored.search import missing_points, widening_views
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.step import AnchoredStep
from mottle.training.anchored.ties import stills_first, tie
from mottle.training.corrections import POSE_VALUES, rows_of
from mottle.training.course import Course, Start
from mottle.training.data import frame
from mottle.training.densify.control import Density
from mottle.training.densify.strategy import Strategy
from mottle.training.distributed.dealing import collected
from mottle.training.general import GeneralStep
from mottle.training.init.points import Sowing, gaussians_at
from mottle.training.optim.state import TrainingState
from mottle.training.rig import plates
from mottle.training.run.checkpoint import Beginning
from mottle.training.step import Problem, Step
from mottle.training.stepping import adam_step

_NEAREST_SUBJECT = 0.3  # of the scene's depth; the axes of a camera that hardly moves say nothing of it
_FOUND_SOWING = Sowing(opacity=0.7)  # they must hide what is behind them before they can be followed


@dataclass(eq=False)
class AnchoredCourse(Course):
    motion: str = "fourier"
    anchoring = Anchoring()
    _skeleton: Skeleton | None = field(default=None, init=False)

    @cached_property
    def times(self) -> np.ndarray:
        return np.array([camera.time or 0.0 for camera in self.cameras])

    @cached_property
    def keyframes(self) -> Keyframes:
        return Keyframes(basis_for(self.motion, len(np.unique(self.times))), self.device)

    def skeleton(self, state: TrainingState) -> Skeleton:
        if self._skeleton is None or self._skeleton.anchors is not state.extras["anchors"]:
            self._skeleton = Skeleton(state.extras, self.keyframes, self.anchoring, self.ranks)
            state.keep(
                stills_first(state.gaussians)
            )  # a checkpoint of other ranks joins their rows as they come
        return self._skeleton

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        if scene is None or scene.motion is None:
            return super().start(scene, sowing)
        scene = self.seeder.adapt(scene)
        scene = scene[scene.sliced(MIDDLE).opacities >= MIN_ALPHA]
        if len(scene) == 0:
            raise InputError(
                "The scene to start from shows nothing in the middle of its clip. "
                "Give another, or leave out --start-from."
            )
        return super().start(scene.sliced(MIDDLE), sowing)._replace(seeds=scene)

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        """Moving `seeds` are taken as they are in the middle of the clip, and the network learns their paths."""
        seeds, seed = seeds.to(self.device), self.settings.seed
        still = None if seeds.motion is None else seeds.still_rows()
        primes = still is not None and self.ranks.total((~still).sum()) > 0
        state = super().first_state(tie(seeds.sliced(MIDDLE), still if primes else None), corrections)

        half_widths = [max(each.width / each.fx, each.height / each.fy) / 2 for each in self.cameras]
        span = float(np.median(rows_of(corrections)["pivot_depth"] * half_widths))
        centre = self.ranks.pooled(state.gaussians.means.cpu()).median(dim=0).values.to(self.device)
        state.extras = Skeleton.first_extras(centre, span, self.keyframes, self.anchoring, seed)
        generator = torch.Generator(self.device).manual_seed(seed)
        follow(state, self.skeleton(state), generator)
        if primes:
            prime(self.skeleton(state), seeds.map(self.ranks.pooled), generator)
        return state

    def density(
        self, strategy: Strategy, state: TrainingState, problem: Problem, beginning: Beginning
    ) -> Density:
        density = super().density(strategy, state, problem, beginning)
        search = None if self.skeleton(state).primed else partial(self._missing, state, problem)
        return AnchorControl(density, state, problem, self.skeleton(state), search, self.settings.seed)

    def step(self, state: TrainingState, problem: Problem, beginning: Beginning) -> Step:
        plan = problem.plan.copy()
        if not self.skeleton(state).primed:
            first, end = (
                round(share * len(plan)) for share in (self.anchoring.search_at, self.anchoring.whole_clip_by)
            )
            plan["view"][first:end] = widening_views(self.times, end - first, self.settings.seed)
        problem = problem._replace(plan=plan)
        terms = self.terms(state, problem, beginning)
        inner = partial(GeneralStep, terms=terms) if terms else adam_step
        return AnchoredStep(state, problem, self.skeleton(state), inner)

    def shown(self, state: TrainingState) -> Gaussians:
        assert self.capture.clip
        return baked(state.gaussians, self.skeleton(state), self.capture.clip)

    def _missing(
        self, state: TrainingState, problem: Problem, most: int, generator: torch.Generator
    ) -> Gaussians:
        view, scene = int(abs(self.times - MIDDLE).argmin()), self.shown(state)
        if self.ranks.size > 1:  # the leader searches for all, while the scene is still small
            scene = collected(self.ranks, scene).to(self.device)
            if self.ranks.rank:
                return scene.sliced(MIDDLE)
        shot, correction = (
            plates.everything(self.cameras[view], self.photos.photo(view)),
            rows_of(state.corrections)[view],
        )
        shot = shot.without_gains(correction["values"][POSE_VALUES:])
        depth = max(frame.typical_depth(self.cameras), _NEAREST_SUBJECT * float(correction["pivot_depth"]))
        shot = shot._replace(color=shot.color.clamp_max(1))
        points, colors = missing_points(scene, shot, problem.background, depth, most, generator)
        return gaussians_at(points, colors, _FOUND_SOWING, self.settings.sh_degree, depth)
