"""Turns settings into the parts of a run: its features, its densification strategy, its state and its schedule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.errors import InputError
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import drawing_order
from mottle.training.config.overrides import chosen
from mottle.training.config.presets import STRATEGIES
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.data.occupancy import Occupancy
from mottle.training.densify.control import Densifier, densification_steps
from mottle.training.densify.guided import Guided
from mottle.training.densify.strategy import SceneInfo, Strategy
from mottle.training.feature import Callback, Feature, Initial, Initialize, check_features, parameters_of
from mottle.training.features.anchors.feature import ANCHORED_FROM, anchors_feature, finishing_early
from mottle.training.features.automatic import (
    dropout_share,
    grid_for,
    is_ordinary,
    is_ordinary_but_for_views,
    is_photo_collection,
    sky_for,
    transient_features,
)
from mottle.training.features.decoder.feature import decoder_feature
from mottle.training.features.deformation.feature import Deformation
from mottle.training.features.depths import DepthMaps
from mottle.training.features.dropout import dropout_feature
from mottle.training.features.focal_length import focal_length_feature
from mottle.training.features.hidden import hidden_feature
from mottle.training.features.local_exposure import LOCAL_EXPOSURE
from mottle.training.features.moving_light import MovingLight, has_moving_light
from mottle.training.features.ordinary_recipe import adapted
from mottle.training.features.pose_prior import POSE_PRIOR
from mottle.training.features.rig.feature import Rig
from mottle.training.features.sky.feature import had_sky
from mottle.training.features.smoothing import SMOOTHING_FILTER
from mottle.training.features.sparse_views.feature import most_sh_degree, sparse_views_features
from mottle.training.features.surface.feature import surface_feature
from mottle.training.optim.schedule import Hyperparameters
from mottle.training.optim.state import ParameterGroup, TrainingState
from mottle.training.paging import rounds, sweeps, time_windows
from mottle.training.paging.host_store import RESIDENT, HostStore
from mottle.training.paging.pager import PagedStep
from mottle.training.pipeline.optimizer import declare_parameters
from mottle.training.problem import Problem
from mottle.training.run.checkpoint import Beginning, Checkpoint
from mottle.training.settings import TrainSettings
from mottle.training.step import Step


def effective_settings(settings: TrainSettings, capture: Capture | None = None) -> TrainSettings:
    """With what `--appearance`, `--views` and a moving light imply."""
    if capture and has_moving_light(settings, capture):
        settings = replace(settings, sh_degree=0, sky="off", dropout="off")
    if settings.appearance == "neural":
        settings = replace(settings, sh_degree=1)
    if settings.views is not None:
        settings = replace(settings, sh_degree=min(settings.sh_degree, most_sh_degree(settings)))
    return settings


class Method:
    """The features that the settings or the capture call for, followed by the user's own, and the strategy."""

    def __init__(
        self,
        setup: Setup,
        features: Sequence[Feature] = (),
        strategy: Strategy | None = None,
        start: Gaussians | Checkpoint | None = None,
    ) -> None:
        self.setup, settings, kind = setup, setup.settings, setup.kind
        self._rig = Rig(setup) if kind.motion != "none" and not kind.one_camera else None
        self.depths = None
        if settings.depths is not None:
            self.depths = DepthMaps(setup.capture, setup.views, setup.cameras, settings, setup.device)
        self.strategy = self._usual_strategy() if strategy is None else strategy
        if not isinstance(self.strategy, Strategy):
            raise InputError(f"strategy is {strategy!r}; give an instance of a subclass of mottle.Strategy.")
        if anchored := settings.model == "anchors":
            self.strategy = finishing_early(self.strategy)
        self._densifications = densifications = densification_steps(self.strategy, setup.limits.steps)
        self.sky, self.dropout = sky_for(setup, had_sky(start)), dropout_share(setup)
        prunes_hidden = densifications and strategy is None and is_ordinary_but_for_views(setup)
        built_in = [
            anchors_feature(setup) if anchored else None,
            rounds.grouping_feature(setup, densifications) if setup.resident else None,
            None if setup.capture.clip else LOCAL_EXPOSURE,
            POSE_PRIOR if is_ordinary(setup) and settings.refine_poses == "auto" else None,
            *(sparse_views_features(setup, self.depths) if settings.views is not None else ()),
            MovingLight(setup).feature if has_moving_light(settings, setup.capture) else None,
            self.sky.feature if self.sky else None,
            dropout_feature(self.dropout) if self.dropout else None,
            hidden_feature(densifications[-1], ANCHORED_FROM if anchored else 1) if prunes_hidden else None,
            SMOOTHING_FILTER if settings.antialiased and not setup.capture.clip else None,
            surface_feature(settings.loss_weights, surfels=settings.surfels) if settings.surface else None,
            self.depths.feature if self.depths and settings.views != 1 else None,
            Deformation(setup, densifications).feature if kind.one_camera else None,
            self._rig.feature if self._rig else None,
            decoder_feature(setup) if settings.appearance != "harmonics" else None,
            focal_length_feature(setup) if settings.refine_focal == "on" else None,
            grid_for(setup, self.sky, start),
            *transient_features(setup),
        ]
        self.features = [*(each for each in built_in if each), *features]
        check_features(self.features)

    def _usual_strategy(self) -> Strategy:
        setup, strategy = self.setup, STRATEGIES[self.setup.settings.density]
        if self._rig and setup.settings.density == "guided":
            return self._rig.strategy()
        if setup.settings.views == 1:  # every pixel has its Gaussian
            return replace(strategy, schedule=replace(strategy.schedule, stop=0.0))
        strategy = strategy if setup.capture.clip else strategy.paced(setup.limits.steps, setup.long_schedule)
        if isinstance(strategy, Guided) and is_ordinary_but_for_views(setup):
            strategy = _against_floaters(strategy, setup)
        return rounds.paced(strategy, setup) if setup.resident else strategy

    @property
    def notes(self) -> list[str]:
        """On what has come on by itself and leaves a visible mark."""
        note = (
            "The photos come from many cameras, so detail is added only near the capture's points, which keeps "
            "passers-by out; --ignore-transients off prevents that."
        )
        return [note] if isinstance(self.strategy, Guided) and self.strategy.confined else []

    @property
    def budget(self) -> int:
        """The most rows on one device."""
        return self.setup.ranks.capacity_for(self.setup.resident or self.setup.limits.max_gaussians)

    def initialize(self, scene: Gaussians | None) -> Initial:
        """Each feature's hook wraps those before it."""
        initialize: Initialize = self.setup.initialize
        for feature in self.features:
            if feature.initialize:
                initialize = partial(_wrapped, feature.initialize, initialize)
        initial = initialize(scene)
        if self.setup.settings.antialiased:
            return initial._replace(gaussians=replace(initial.gaussians, antialiased=True))
        return initial

    def first_state(self, initial: Initial, camera_parameters: Tensor) -> TrainingState:
        setup, gaussians = self.setup, initial.gaussians.plain()
        paged = self._rig or setup.resident
        state = TrainingState.starting_from(
            gaussians[: 0 if paged else None].to(setup.device), self.budget, camera_parameters
        )
        state.ranks = setup.ranks
        declare_parameters(state, self.features, initial.values)
        if paged:
            state.host_store.expected = setup.ranks.capacity_for(setup.limits.max_gaussians)
            state.store(gaussians)
        if self._rig:
            time_windows.enter(state, *self._rig.visits[0][1:])
        elif paged:
            next(sweeps.each_share(state, fewest=1))
        return state

    def resumed_state(self, saved: TrainingState) -> TrainingState:
        setup = self.setup
        if unknown := saved.groups.keys() - parameters_of(self.features).keys():
            raise InputError(
                f"This run learns {', '.join(sorted(unknown))}. Resume it with the features that it began with."
            )
        most = max(self.budget, *setup.ranks.counts(saved.count))
        parked = bool(setup.resident) and most > self.budget
        saved.host_store.expected = setup.ranks.capacity_for(setup.limits.max_gaussians)
        state = saved.copy_to(setup.device, self.budget if parked else most, parked=parked)
        state.ranks = setup.ranks
        if parked or not (setup.resident or self._rig):
            state.records.pop(RESIDENT, None)
        if state.host_store and not (setup.resident or self._rig):  # it was paged, and now fits
            staying = torch.zeros(state.count, dtype=torch.bool, device=setup.device)
            state.swap(staying, torch.arange(len(state.host_store), device=setup.device))
            state.host_store = HostStore(setup.device)
        declare_parameters(state, self.features, {})
        return state

    def hyperparameters(self) -> Hyperparameters:
        settings = self.setup.settings
        chosen_ones = Hyperparameters(
            learning_rates=settings.learning_rates, loss_weights=settings.loss_weights
        )
        result = chosen_ones.paced(self.setup.long_schedule)
        for feature in self.features:
            result = feature.hyperparameters(result) if feature.hyperparameters else result
        return self.strategy.adapt(result)

    def problem(
        self, hyperparameters: Hyperparameters, state: TrainingState, beginning: Beginning
    ) -> Problem:
        setup, settings = self.setup, self.setup.settings
        leaders = self._rig.layout.leaders if self._rig else np.arange(len(setup.cameras))
        if is_ordinary(setup) and isinstance(self.strategy, Guided):
            hyperparameters = adapted(hyperparameters, setup, little_overlap=self.dropout > 0)
        schedule = hyperparameters.schedule(
            steps=setup.limits.steps,
            views=len(np.unique(leaders)),
            size=setup.size,
            sh_degree=settings.sh_degree,
            extent=beginning.extent,
            seed=settings.seed,
        )
        for feature in self.features:
            if feature.sample_views:
                views = np.asarray(feature.sample_views(schedule["view"].copy(), state))
                if views.shape != schedule.shape or not np.isin(views, range(len(leaders))).all():
                    raise InputError(
                        f"{feature.name} must sample one of the {len(leaders)} views for each step."
                    )
                schedule["view"] = views
        schedule["to_leader"] = leaders[schedule["view"]] - schedule["view"]
        problem = Problem(setup.cameras, setup.photos, BACKGROUNDS[settings.background], schedule)
        return problem._replace(
            ssim_weight=chosen(settings.loss_weights.ssim, hyperparameters.ssim_weight),
            mixed_precision=not settings.full_precision,
        )

    def step(self, state: TrainingState, problem: Problem) -> Step:
        settings = self.setup.settings
        kind = partial(PagedStep, sweeps=self._densifications) if self.setup.resident else Step
        return kind(state, problem, self.features, batch=settings.batch, seed=settings.seed)

    def callbacks(self, state: TrainingState, problem: Problem, beginning: Beginning) -> list[Callback]:
        """Densification comes first."""
        setup, limits = self.setup, self.setup.limits
        viewpoints = frame.positions_of(setup.cameras).unique(dim=0).float().to(setup.device)

        def densifier(budget: int, initial_count: int, share: int = 0) -> Densifier:
            return Densifier(
                self.strategy,
                state,
                SceneInfo(beginning.extent, viewpoints, setup.size),
                steps=limits.steps,
                initial_count=initial_count,
                seed=setup.settings.seed + share,
                budget=budget,
            )

        counts = limits.max_gaussians - (self.sky.count if self.sky else 0), beginning.initial_count
        others = [
            callback
            for each in self.features
            if each.callbacks
            for callback in each.callbacks(state, problem)
        ]
        if setup.resident:
            others = [sweeps.swept(state, callback) for callback in others]
        if state.together > 1:  # a run with anchors was resumed, perhaps for longer
            return others
        if not setup.resident:
            return [densifier(*counts).callback, *others]
        return [sweeps.swept_densification(state, densifier, self._densifications, *counts), *others]

    def baked(self, gaussians: Gaussians, state: TrainingState) -> Gaussians:
        for feature in self.features:
            gaussians = feature.bake(gaussians, state) if feature.bake else gaussians
        return gaussians

    def scene(self, state: TrainingState) -> Gaussians:
        """The whole result. If any rows wait in the host store it is on the CPU, as are the parameters for `bake`."""
        whole = state.scene()
        if state.host_store:
            whole = whole[drawing_order(whole)] if self._rig else whole
            groups = {name: ParameterGroup(*map(Tensor.cpu, group)) for name, group in state.groups.items()}
            state = replace(
                state, groups=groups, buffers={name: each.cpu() for name, each in state.buffers.items()}
            )
        return self.baked(whole, state)


def _against_floaters(strategy: Guided, setup: Setup) -> Guided:
    """With opacity decay, and for a photo collection with densification only near the capture's points."""
    if setup.settings.learning_rates.opacities != 0:
        strategy = strategy.with_opacity_decay(setup.limits.steps, len(setup.cameras))
    confines = is_photo_collection(setup)
    if not (strategy.opacity_decay or confines):
        return strategy
    occupancy = Occupancy(setup.capture.points - np.array(setup.origin), setup.cameras, setup.device)
    return replace(strategy, sheltered=occupancy, confined=occupancy if confines else None)


def _wrapped(
    hook: Callable[[Gaussians | None, Initialize], Initial], usual: Initialize, scene: Gaussians | None
) -> Initial:
    return hook(scene, usual)
