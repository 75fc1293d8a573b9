"""What sets kinds of capture apart in training. This is the static kind; rig/ and anchored/ have the moving ones."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.rasterizer.stages import pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians, Origin
from mottle.training.config.limits import Limits
from mottle.training.config.presets import STRATEGIES
from mottle.training.data import frame
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.control import Density, DensityControl
from mottle.training.densify.strategy import Strategy, Survey
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.distributed.strips import StripCanvas
from mottle.training.general import GeneralStep
from mottle.training.init import exposures
from mottle.training.init.points import Seeder, Sowing
from mottle.training.optim.schedule import Recipe
from mottle.training.optim.state import TrainingState
from mottle.training.run.checkpoint import Beginning
from mottle.training.settings import TrainSettings
from mottle.training.staged import parts_for
from mottle.training.step import Problem, Step
from mottle.training.stepping import adam_step
from mottle.training.surface.depths import DepthMaps, DepthTerm
from mottle.training.surface.term import SurfaceTerm
from mottle.training.terms import Term

# Patience sets in over both of these: steps for each photo, and steps over the square root of the photos.
_PATIENT_VISITS, _PATIENT_LENGTHS = (50, 100), (800, 1_100)


class Start(NamedTuple):
    seeds: Gaussians
    landmarks: Tensor  # [P, 3] the surest positions, on the CPU
    log_gains: np.ndarray | None  # [V, 3] if the photos' exposures clearly differ


@dataclass(eq=False)
class Course:
    capture: Capture
    cameras: list[Camera]  # of the training views, relative to `origin`
    photos: PhotoStore
    origin: Origin
    settings: TrainSettings
    limits: Limits
    device: torch.device
    ranks: Ranks = field(default=ALONE, kw_only=True)
    seed_home: ClassVar[torch.device | None] = None  # where seeds are made, if not on the device

    def __post_init__(self) -> None:
        wanted = self.settings.depths is not None
        self._depth_maps = DepthMaps(self.capture, self.cameras, self.settings) if wanted else None

    @property
    def capacity(self) -> int:
        """Rows on the device."""
        return self.ranks.capacity_for(self.limits.max_gaussians)

    @property
    def size(self) -> int:
        """The photos' longest side."""
        return max(max(camera.width, camera.height) for camera in self.cameras)

    @property
    def patience(self) -> float:
        """From 0 to 1. What speeds a short run up fixes false surfaces in place, and holds a long one back."""
        if self.capture.clip or self.settings.blocks > 1 or self.settings.views:
            return 0.0
        visits = self.limits.steps / len(self.cameras)
        length = visits * len(self.cameras) ** 0.5
        return float(
            min(np.interp(visits, _PATIENT_VISITS, [0, 1]), np.interp(length, _PATIENT_LENGTHS, [0, 1]))
        )

    @property
    def seeder(self) -> Seeder:
        return Seeder(self.capture, self.cameras, self.photos, self.origin, self.settings)

    def strategy(self) -> Strategy:
        strategy = STRATEGIES[self.settings.density]
        return strategy if self.capture.clip else strategy.paced(self.limits.steps, self.patience)

    def recipe(self) -> Recipe:
        """A surface should be opaque, so its opacities are hardly taxed."""
        penalty = Recipe.opacity_penalty * (0.3 if self.settings.surface else 1)
        return Recipe(opacity_penalty=penalty).paced(self.patience)

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        if scene is None:
            seeds, landmarks = self.seeder.sow(
                self.limits.max_gaussians, sowing.paced(self.patience), self.seed_home
            )
        elif scene.motion is not None:
            raise InputError(
                "The scene to start from moves, and this run is static. "
                "Freeze it first: mottle export SCENE frame.ply --time 0.5."
            )
        else:
            seeds = self.seeder.adapt(scene)
            landmarks = seeds.means
        if self.settings.exposure == "off":
            return Start(seeds, landmarks, None)
        return Start(seeds, landmarks, exposures.uneven_log_gains(self.cameras, self.photos.photo, landmarks))

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        state = TrainingState.starting_from(seeds.to(self.device), self.capacity, corrections)
        state.ranks = self.ranks
        return state

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        return recipe.plan(
            steps=self.limits.steps,
            views=views or len(self.cameras),
            size=self.size,
            sh_degree=self.settings.sh_degree,
            extent=beginning.extent,
            seed=self.settings.seed,
        )

    def least_degree(self, state: TrainingState) -> int:
        """Of harmonics, in a run that resumes from `state`. A longer schedule must not hide those it has learned."""
        return state.learned_degree()

    def survey(self, beginning: Beginning) -> Survey:
        viewpoints = frame.positions_of(self.cameras).unique(dim=0).float().to(self.device)
        return Survey(beginning.extent, viewpoints, self.size)

    def density(
        self, strategy: Strategy, state: TrainingState, problem: Problem, beginning: Beginning
    ) -> Density:
        return DensityControl(
            strategy,
            state,
            self.survey(beginning),
            steps=len(problem.plan),
            seed_count=beginning.seed_count,
            seed=self.settings.seed,
            budget=self.limits.max_gaussians if self.ranks.size > 1 else None,
        )

    def terms(self, state: TrainingState, problem: Problem, beginning: Beginning) -> list[Term]:
        """What takes part in each step beside the photometric loss. With none, the fused step runs."""
        settings, terms = self.settings, list[Term]()
        if settings.surface:
            terms.append(SurfaceTerm(state, problem, surfels=settings.surfels))
        if self._depth_maps is not None:
            rough = replace(state.gaussians, origin=(0.0, 0.0, 0.0), motion=None)
            kind = self._depth_maps.checked_kind(settings.depth_kind, rough)
            terms.append(DepthTerm(self._depth_maps, kind, settings.depth_weight))
        return terms

    def step(self, state: TrainingState, problem: Problem, beginning: Beginning) -> Step:
        if terms := self.terms(state, problem, beginning):
            return GeneralStep(state, problem, terms, self.settings.batch)
        return adam_step(state, problem, self.settings.batch)

    def picture(self, state: TrainingState, problem: Problem, camera: Camera) -> Tensor:
        """[H, W, 3] of the rows on all ranks' devices. `camera` is relative to `origin`."""
        parts, behind = parts_for(state), np.array(problem.background, np.float32)
        splats = parts.project(pack_view(camera).numpy(), state.parameters.sh_degree)
        if self.ranks is ALONE:
            return parts.draw(splats, camera.width, camera.height, behind).image
        return StripCanvas(problem, parts, self.ranks).picture(splats, camera.width, camera.height, behind)

    def shown(self, state: TrainingState) -> Gaussians:
        """What those who watch the run see of the rows on the device."""
        return state.gaussians

    def scene(self, state: TrainingState) -> Gaussians:
        """The whole result."""
        return self.shown(state)
