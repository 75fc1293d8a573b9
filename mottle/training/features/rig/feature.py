"""Training on a rig of cameras: its initial points, its order of views and its densification. It needs no hook."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.motion import CUBIC, LINEAR, Basis
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.data.layout import RigLayout
from mottle.training.densify.strategy import Strategy
from mottle.training.distributed.division import render_together
from mottle.training.feature import Feature, Initial, Initialize
from mottle.training.features.rig import backgrounds
from mottle.training.features.rig.moving_points import (
    RigPhotos,
    RigPointSettings,
    passing,
    standing,
    with_velocities,
)
from mottle.training.features.rig.still_points import still_points
from mottle.training.features.rig.temporal import Temporal
from mottle.training.features.rig.triangulation import triangulate
from mottle.training.init import exposures
from mottle.training.init.points import PointSettings, gaussians_at
from mottle.training.optim import camera_optimization
from mottle.training.optim.state import TrainingState
from mottle.training.paging import time_windows

BASES = {"linear": LINEAR, "polynomial": CUBIC, "fourier": Basis("fourier", 6, 2)}
_LONG_CLIP_SHARES = (0.35, 0.5)
_MOST_OPACITY_DECAY = 10.0  # of the logit in a whole run; what moves has few steps in which to recover


class Rig:
    rig_settings = RigPointSettings()

    def __init__(self, setup: Setup) -> None:
        assert setup.capture.clip
        self._setup, self._basis, self.clip = setup, BASES[setup.kind.motion], setup.capture.clip
        self.layout = RigLayout(setup.cameras)
        self._windows = time_windows.window_count(len(self.layout.times))
        self.visits = time_windows.visits_for(setup.limits.steps, self.layout.times)
        self._views = time_windows.views_for(
            self.visits, setup.limits.steps, self.layout.view_times, setup.settings.seed
        )

    @property
    def feature(self) -> Feature:
        return Feature(
            "rig",
            initialize=self._initialize,
            # Their velocities move the Gaussians too.
            hyperparameters=lambda given: replace(given, parts=self._windows).with_positions_at(0.5),
            sample_views=lambda views, state: self._views,
            callbacks=lambda state, problem: [time_windows.paging(state, self.visits)],
        )

    def strategy(self) -> Strategy:
        schedule = replace(Temporal.schedule, events=Temporal.schedule.events * self._windows)
        shares = _LONG_CLIP_SHARES if self._windows > 1 else None
        strategy, setup = Temporal(schedule, reinitialize=self._reinitialize, shares=shares), self._setup
        if setup.photos.transparent or setup.settings.learning_rates.opacities == 0:
            return strategy
        # All the frames of a fixed camera show the surroundings from one place, and so count as one photo.
        steps = max(setup.limits.steps, 1)
        usual = strategy.with_opacity_decay(steps, len(self.layout.stations)).opacity_decay
        return replace(strategy, opacity_decay=min(usual, _MOST_OPACITY_DECAY / steps))

    @cached_property
    def depths(self) -> tuple[float, float]:
        """Between which things are sought."""
        depth = frame.typical_depth(
            [self._setup.cameras[view] for view in max(self.layout.instants, key=len)]
        )
        return self._setup.capture.depth_range or (depth / 3, 8 * depth)

    def _initialize(self, scene: Gaussians | None, usual: Initialize) -> Initial:
        setup, point_settings = self._setup, self._setup.point_settings
        generator = torch.Generator(setup.device).manual_seed(setup.settings.seed)
        rig_photos = RigPhotos(setup.cameras, setup.photos, self.layout)
        initial = (
            self._still_initial(rig_photos, point_settings, generator)
            if scene is None
            else setup.initializer.adapt(scene)
        )
        landmarks = initial.means
        log_exposures = self._log_exposures(rig_photos, landmarks)
        if initial.motion is None:
            still, moving = (
                standing(initial, self._basis, self.clip),
                self._moving_initial(rig_photos, log_exposures, point_settings, generator),
            )
            zeros = [
                {name: each.new_zeros(len(part), *each.shape[1:]) for name, each in still.attributes.items()}
                for part in moving
            ]
            initial = concatenate([still, *map(Gaussians.with_columns, moving, zeros)])
        if len(initial) == 0:
            raise InputError(
                f"The cameras of {setup.capture.path} agree on nothing that they see. Check its poses, and --masks."
            )
        return Initial(
            replace(initial, clip=self.clip), landmarks if len(landmarks) else initial.means, log_exposures
        )

    def _still_initial(
        self, rig_photos: RigPhotos, point_settings: PointSettings, generator: torch.Generator
    ) -> Gaussians:
        wanted = max(round(self.rig_settings.still_share * self._setup.limits.max_gaussians), 1)
        known = self._setup.initializer.known_points(wanted // 2)
        found = still_points(
            [*rig_photos.background_images.values()], self.depths, wanted - len(known[0]), generator
        )
        points, colors = map(torch.cat, zip(known, found, strict=True))
        rows = torch.randperm(len(points), generator=generator, device=self._setup.device)[:wanted]
        return self._gaussians_at(points[rows], colors[rows], point_settings).to("cpu")

    def _log_exposures(self, rig_photos: RigPhotos, landmarks: Tensor) -> np.ndarray | None:
        if self._setup.settings.exposure == "off" or len(landmarks) == 0:
            return None
        cameras, pixels, _ = zip(*rig_photos.background_images.values(), strict=True)
        of_background_images = exposures.uneven_log_exposures(cameras, pixels.__getitem__, landmarks)
        if of_background_images is None:
            return None
        of_stations = np.zeros((len(self.layout.stations), 3))
        of_stations[[*rig_photos.background_images]] = of_background_images
        return of_stations[self.layout.station_of]

    def _moving_initial(
        self,
        rig_photos: RigPhotos,
        log_exposures: np.ndarray | None,
        point_settings: PointSettings,
        generator: torch.Generator,
    ) -> list[Gaussians]:
        frames = len(self.layout.times) / self._windows
        per_frame = self.rig_settings.moving_share * self._setup.limits.max_gaussians / frames
        clouds = list(rig_photos.clouds(per_frame, self.depths, log_exposures, generator))
        gap = float(np.median(np.diff([cloud.time for cloud in clouds]))) if len(clouds) > 1 else 0.5
        initial = []
        for cloud, velocities in with_velocities(clouds):
            still = standing(
                self._gaussians_at(cloud.points, cloud.colors, point_settings), self._basis, self.clip
            )
            initial.append(passing(still, cloud.time, self.rig_settings.lifetime * gap, velocities))
        return initial

    def _gaussians_at(self, points: Tensor, colors: Tensor, point_settings: PointSettings) -> Gaussians:
        initial = gaussians_at(
            points, colors, point_settings, self._setup.settings.sh_degree, self.depths[0] / 10
        )
        return replace(initial, origin=self._setup.origin)

    def _reinitialize(self, state: TrainingState, count: int, generator: torch.Generator) -> Gaussians:
        """New Gaussians at the last step's instant, where the cameras agree that the scene is still wrong."""
        setup, time = self._setup, float(self.layout.view_times[self._views[state.step - 1]])
        scene, rows, shots = state.gaussians, camera_optimization.rows_of(state.camera_parameters), []
        background = scene.means.new_tensor(BACKGROUNDS[setup.settings.background])
        for view in np.flatnonzero(self.layout.view_times == time).tolist():
            shot = backgrounds.everything(setup.cameras[view], setup.photos.photo(view))
            drawn = render_together(scene, shot.camera, background, state.ranks)
            shot = shot.without_exposure(rows[view]["values"][camera_optimization.POSE_VALUES :])
            wrong = backgrounds.differs(shot.color.clamp_max(1), drawn.clamp_max(1).permute(2, 0, 1))
            shots.append(shot._replace(evidence=shot.evidence * backgrounds.closed(wrong)))
        if state.ranks.rank:  # the leader triangulates for all
            return scene[:0]
        points, colors = triangulate(shots, self.depths, count, generator)
        initial = standing(self._gaussians_at(points, colors, PointSettings()), scene.basis, self.clip)
        return passing(initial, time, self.clip.interval, _velocities_near(points, scene, time))


def _velocities_near(points: Tensor, scene: Gaussians, time: float) -> Tensor:
    from scipy.spatial import KDTree

    times, log_lifetimes, _, _ = scene.moves
    present = scene[((times - time).abs() < log_lifetimes.exp()) & ~scene.still_rows() & scene.finite_rows()]
    if len(present) == 0:
        return torch.zeros_like(points)
    _, nearest = KDTree(present.sliced(time).means.cpu()).query(points.cpu())
    return present.moves.travel[torch.from_numpy(nearest).to(points.device), 0]
