"""Training on a rig: its seeds, its plan and its density control, for the fused steps of a static scene."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.motion import CUBIC, LINEAR, Basis, Clip
from mottle.scene.neighbours import drawing_order
from mottle.training import corrections
from mottle.training.course import Course, Start
from mottle.training.data import frame
from mottle.training.densify.control import Density
from mottle.training.densify.strategy import Strategy
from mottle.training.init import exposures
from mottle.training.init.points import Sowing, gaussians_at
from mottle.training.optim.schedule import Recipe
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows
from mottle.training.rig import plates, stretches
from mottle.training.rig.backdrop import still_points
from mottle.training.rig.layout import Layout
from mottle.training.rig.seeds import Footage, RigSowing, passing, standing, with_velocities
from mottle.training.rig.temporal import Temporal
from mottle.training.rig.triangulation import triangulate
from mottle.training.run.checkpoint import Beginning
from mottle.training.step import Problem

BASES = {"linear": LINEAR, "polynomial": CUBIC, "fourier": Basis("fourier", 6, 2)}
_LONG_CLIP_SHARES = (0.35, 0.5)


@dataclass(eq=False)
class RigCourse(Course):
    motion: str = "linear"
    rig_sowing = RigSowing()

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.cameras)

    @property
    def clip(self) -> Clip:
        assert self.capture.clip
        return self.capture.clip

    @property
    def stretch_count(self) -> int:
        return stretches.stretch_count(len(self.layout.times))

    @cached_property
    def depths(self) -> tuple[float, float]:
        """Between which things are sought."""
        depth = frame.typical_depth([self.cameras[view] for view in max(self.layout.instants, key=len)])
        return self.capture.depth_range or (depth / 3, 8 * depth)

    def strategy(self) -> Strategy:
        if self.settings.density != "guided":
            return super().strategy()
        schedule = replace(Temporal.schedule, events=Temporal.schedule.events * self.stretch_count)
        return Temporal(schedule, shares=_LONG_CLIP_SHARES if self.stretch_count > 1 else None)

    def recipe(self) -> Recipe:
        return Recipe(parts=self.stretch_count).with_positions_at(0.5)  # their velocities move them too

    def start(self, scene: Gaussians | None, sowing: Sowing) -> Start:
        generator = torch.Generator(self.device).manual_seed(self.settings.seed)
        footage = Footage(self.cameras, self.photos, self.layout)
        seeds = self._still_seeds(footage, sowing, generator) if scene is None else self.seeder.adapt(scene)
        landmarks = seeds.means
        log_gains = self._log_gains(footage, landmarks)
        if seeds.motion is None:
            parts = [standing(seeds, BASES[self.motion], self.clip)]
            seeds = concatenate([*parts, *self._moving_seeds(footage, log_gains, sowing, generator)])
        if len(seeds) == 0:
            raise InputError(
                f"The cameras of {self.capture.path} agree on nothing that they see. Check its poses, and --masks."
            )
        return Start(replace(seeds, clip=self.clip), landmarks if len(landmarks) else seeds.means, log_gains)

    def _still_seeds(self, footage: Footage, sowing: Sowing, generator: torch.Generator) -> Gaussians:
        wanted = max(round(self.rig_sowing.still_share * self.limits.max_gaussians), 1)
        known = self.seeder.known_points(wanted // 2)
        found = still_points([*footage.plates.values()], self.depths, wanted - len(known[0]), generator)
        points, colors = map(torch.cat, zip(known, found, strict=True))
        rows = torch.randperm(len(points), generator=generator, device=self.device)[:wanted]
        return self._gaussians_at(points[rows], colors[rows], sowing).to("cpu")

    def _log_gains(self, footage: Footage, landmarks: Tensor) -> np.ndarray | None:
        if self.settings.exposure == "off" or len(landmarks) == 0:
            return None
        cameras, pixels, _ = zip(*footage.plates.values(), strict=True)
        of_plates = exposures.uneven_log_gains(cameras, pixels.__getitem__, landmarks)
        if of_plates is None:
            return None
        of_stations = np.zeros((len(self.layout.stations), 3))
        of_stations[[*footage.plates]] = of_plates
        return of_stations[self.layout.station_of]

    def _moving_seeds(
        self, footage: Footage, log_gains: np.ndarray | None, sowing: Sowing, generator: torch.Generator
    ) -> list[Gaussians]:
        frames = len(self.layout.times) / self.stretch_count
        per_frame = self.rig_sowing.moving_share * self.limits.max_gaussians / frames
        clouds = list(footage.clouds(per_frame, self.depths, log_gains, generator))
        gap = float(np.median(np.diff([cloud.time for cloud in clouds]))) if len(clouds) > 1 else 0.5
        seeds = []
        for cloud, velocities in with_velocities(clouds):
            still = standing(
                self._gaussians_at(cloud.points, cloud.colors, sowing), BASES[self.motion], self.clip
            )
            seeds.append(passing(still, cloud.time, self.rig_sowing.lifetime * gap, velocities))
        return seeds

    def _gaussians_at(self, points: Tensor, colors: Tensor, sowing: Sowing) -> Gaussians:
        seeds = gaussians_at(points, colors, sowing, self.settings.sh_degree, self.depths[0] / 10)
        return replace(seeds, origin=self.origin)

    def first_state(self, seeds: Gaussians, corrections: Tensor) -> TrainingState:
        state = super().first_state(seeds[:0], corrections)
        state.shelf.put(Rows.fresh(seeds))
        stretches.enter(state, *self._stays()[0][1:])
        return state

    def _stays(self) -> list[stretches.Stay]:
        if self.stretch_count == 1:
            return [stretches.Stay(0, -np.inf, np.inf)]
        return stretches.stays_for(self.limits.steps, self.layout.times)

    def plan(self, recipe: Recipe, beginning: Beginning, views: int | None = None) -> np.ndarray:
        """The views of a station share one correction: that of the first."""
        plan = super().plan(recipe, beginning, len(self.layout.stations))
        plan["view"] = stretches.views_for(
            self._stays(), len(plan), self.layout.view_times, self.settings.seed
        )
        plan["to_leader"] = self.layout.leaders[plan["view"]] - plan["view"]
        return plan

    def density(
        self, strategy: Strategy, state: TrainingState, problem: Problem, beginning: Beginning
    ) -> Density:
        if isinstance(strategy, Temporal):
            strategy = replace(strategy, resow=partial(self._resow, problem))
        return stretches.Paging(super().density(strategy, state, problem, beginning), state, self._stays())

    def _resow(
        self, problem: Problem, state: TrainingState, count: int, generator: torch.Generator
    ) -> Gaussians:
        """Seeds at the last step's instant, where the cameras agree that the scene is still wrong."""
        time = float(self.layout.view_times[problem.plan["view"][state.step - 1]])
        scene, rows, shots = state.gaussians, corrections.rows_of(state.corrections), []
        for view in np.flatnonzero(self.layout.view_times == time).tolist():
            shot = plates.everything(self.cameras[view], self.photos.photo(view))
            drawn = self.picture(state, problem, shot.camera)
            shot = shot.without_gains(rows[view]["values"][corrections.POSE_VALUES :])
            wrong = plates.differs(shot.color.clamp_max(1), drawn.clamp_max(1).permute(2, 0, 1))
            shots.append(shot._replace(evidence=shot.evidence * plates.closed(wrong)))
        if self.ranks.rank:  # the leader sows for all
            return scene[:0]
        points, colors = triangulate(shots, self.depths, count, generator)
        seeds = standing(self._gaussians_at(points, colors, Sowing()), scene.basis, self.clip)
        return passing(seeds, time, self.clip.interval, _velocities_near(points, scene, time))

    def scene(self, state: TrainingState) -> Gaussians:
        if not state.shelf:
            return state.gaussians
        whole = concatenate([state.gaussians.to("cpu"), *(part.gaussians for part in state.shelf.parts())])
        return whole[drawing_order(whole)]


def _velocities_near(points: Tensor, scene: Gaussians, time: float) -> Tensor:
    from scipy.spatial import KDTree

    times, log_lifetimes, _, _ = scene.moves
    present = scene[((times - time).abs() < log_lifetimes.exp()) & ~scene.still_rows() & scene.finite_rows()]
    if len(present) == 0:
        return torch.zeros_like(points)
    _, nearest = KDTree(present.sliced(time).means.cpu()).query(points.cpu())
    return present.moves.travel[torch.from_numpy(nearest).to(points.device), 0]
