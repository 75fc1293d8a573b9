"""Control-point deformation, for a moving scene from one camera: static Gaussians, posed before each projection."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.scene.gaussians import Gaussians
from mottle.training.config.overrides import chosen
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.distributed.sharding import collected
from mottle.training.feature import Callback, Feature, Initial, Initialize, Parameter
from mottle.training.features.deformation import kernels, network
from mottle.training.features.deformation.attributes import HOME, MOBILITY, MOVES, MovingRows, with_attributes
from mottle.training.features.deformation.baking import baked
from mottle.training.features.deformation.callback import DeformationCallbacks, follow
from mottle.training.features.deformation.control_points import ControlPoints
from mottle.training.features.deformation.field import DeformationField
from mottle.training.features.deformation.hyperparameters import DeformationSettings
from mottle.training.features.deformation.keyframes import MIDDLE, Keyframes, basis_for
from mottle.training.features.deformation.prefit import prefit
from mottle.training.features.deformation.search import missing_points, widening_views
from mottle.training.features.deformation.skinning import Skinning
from mottle.training.features.rig import backgrounds
from mottle.training.init.points import PointSettings, gaussians_at
from mottle.training.optim.camera_optimization import POSE_VALUES, initial_camera_parameters, rows_of
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

_NEAREST_SUBJECT = 0.3  # of the scene's depth; the axes of a camera that hardly moves say nothing of it
_FOUND_POINTS = PointSettings(opacity=0.7)  # they must hide what is behind them before they can be followed


class Deformation:
    defaults = DeformationSettings()

    def __init__(self, setup: Setup, densifications: Sequence[int]) -> None:
        self._setup, self._densifications, usual = setup, densifications, self.defaults
        self._settings = replace(
            usual,
            rigidity=chosen(setup.settings.loss_weights.rigidity, usual.rigidity),
            network_rate=chosen(setup.settings.learning_rates.deformation, usual.network_rate),
        )
        self._times = np.array([camera.time or 0.0 for camera in setup.cameras])
        self._keyframes = Keyframes(basis_for(setup.kind.motion, len(np.unique(self._times))), setup.device)
        self._blends = self._keyframes.weights(torch.from_numpy(self._times).float()).contiguous()
        self._control_points: ControlPoints | None = None

    @property
    def feature(self) -> Feature:
        weights = network.first_weights(6 * self._keyframes.basis.terms, torch.Generator())
        parameters = {
            "deformation": Parameter(
                weights, lambda done: self._settings.rates(len(done), self._prefitted)[0]
            ),
            "deformation_field": Parameter(
                self._first_field(),
                lambda done: self._settings.field_rates(done, self._prefitted),
            ),
            MOBILITY: Parameter(
                1.0, lambda done: self._settings.rates(len(done), self._prefitted)[1], "gaussian", (0, 1)
            ),
            MOVES: Parameter(1.0, domain="gaussian"),
            HOME: Parameter(torch.zeros(3), domain="gaussian"),
        }
        return Feature(
            "deformation",
            parameters,
            {
                "deformation_field": lambda done: self._settings.field_is_on(done, self._prefitted),
            },
            before=self._pose,
            regularizer=self._rigidity,
            initialize=self._initialize,
            sample_views=self._sample_views,
            callbacks=self._callbacks,
            prepare=self._bind,
            bake=self._bake,
        )

    def _first_field(self) -> Tensor:
        generator = torch.Generator().manual_seed(self._setup.settings.seed)
        return DeformationField(self._settings, self._keyframes.basis.terms).first_weights(generator)

    def control_points(self, state: TrainingState) -> ControlPoints:
        if (
            self._control_points is None
            or self._control_points.anchors is not state.buffers["control_points"]
        ):
            # A run that began without the field goes on without it.
            learned = ["deformation", *["deformation_field"] * ("has_field" in state.buffers)]
            values = state.buffers | {name: state.groups[name].values for name in learned}
            self._control_points = ControlPoints(values, self._keyframes, self._settings, state.ranks)
        return self._control_points

    def _bind(self, state: TrainingState) -> None:
        self._prefitted, self._points = bool(state.buffers["prefitted"]), self.control_points(state)
        self._rows, _, homes = MovingRows.of(state.gaussians)
        self._binding = self._points.bind(homes) if len(homes) else None
        self._field_inputs, self._field_waves = (
            self._points.field_inputs(homes),
            self._points.field_waves(self._blends),
        )

    def _pose(self, step: StepContext) -> None:
        scene = step.gaussians
        self._poses = self._points.poses(
            step.parameters["deformation"], self._blends, step.view, step.launcher
        )
        corrections = None
        if step.is_on("deformation_field") and self._points.field_weights is not None:
            weights, waves = (
                step.parameters["deformation_field"],
                self._field_waves.index_select(0, step.view)[0],
            )
            corrections = self._points.field.corrections(weights, self._field_inputs, waves, step.launcher)
            if not self._binding:  # every rank must have a gradient to add
                self._poses = self._poses + corrections.sum()
        if self._binding:
            given = scene.means, scene.rotations, scene.attributes[MOBILITY], self._poses
            bound = self._rows, self._binding, corrections
            if step.launcher:
                means, rotations = kernels.Skin.apply(*given, *bound, step.launcher)
            else:
                means, rotations = Skinning.apply(*given, *bound)
            step.gaussians = replace(scene, means=means, rotations=rotations)

    def _rigidity(self, step: StepContext) -> dict[str, Tensor]:
        poses = self._poses
        del self._poses  # it holds the step's autograd graph
        return {"rigidity": self._settings.rigidity * self._points.strain(poses, step.launcher)}

    def _initialize(self, scene: Gaussians | None, usual: Initialize) -> Initial:
        """A moving `scene` is taken as it is in the middle of the clip, and the network is fitted to its paths."""
        setup, seed = self._setup, self._setup.settings.seed
        if scene is None or scene.motion is None:
            initial = usual(scene)
        else:
            scene = setup.initializer.adapt(scene)
            scene = scene[scene.sliced(MIDDLE).opacities >= MIN_ALPHA]
            if len(scene) == 0:
                raise InputError(
                    "The scene to start from shows nothing in the middle of its clip. "
                    "Give another, or leave out --start-from."
                )
            initial = usual(scene.sliced(MIDDLE))._replace(gaussians=scene)
        given = initial.gaussians.to(setup.device)
        moves = ~given.still_rows()
        prefitted = bool(moves.any())
        gaussians = with_attributes(given.sliced(MIDDLE), moves if prefitted else ~moves)

        half_widths = [max(each.width / each.fx, each.height / each.fy) / 2 for each in setup.cameras]
        depths = rows_of(initial_camera_parameters(setup.cameras, initial.landmarks))["pivot_depth"]
        centre, span = gaussians.means.median(dim=0).values, float(np.median(depths * half_widths))
        values = ControlPoints.first_values(centre, span, self._keyframes, self._settings, seed)
        values["deformation_field"] = self._first_field().to(setup.device)
        control_points, generator = (
            ControlPoints(values, self._keyframes, self._settings),
            torch.Generator(setup.device).manual_seed(seed),
        )
        follow(gaussians, control_points, generator)
        if prefitted:
            prefit(control_points, given, generator)
        values["prefitted"], values["has_field"] = centre.new_full((1,), prefitted), centre.new_ones(1)
        return initial._replace(gaussians=gaussians, values={**initial.values, **values})

    def _sample_views(self, views: np.ndarray, state: TrainingState) -> np.ndarray:
        if not state.buffers["prefitted"]:
            first, end = (
                round(share * len(views))
                for share in (self._settings.search_at, self._settings.whole_clip_by)
            )
            views[first:end] = widening_views(self._times, end - first, self._setup.settings.seed)
        return views

    def _callbacks(self, state: TrainingState, problem: Problem) -> list[Callback]:
        search = None if state.buffers["prefitted"] else partial(self._missing, state, problem)
        callbacks = DeformationCallbacks(
            state, problem, self.control_points(state), self._setup.settings.seed
        )
        return callbacks.all(self._densifications, search)

    def _bake(self, gaussians: Gaussians, state: TrainingState) -> Gaussians:
        assert self._setup.capture.clip
        return baked(gaussians, self.control_points(state), self._setup.capture.clip)

    def _missing(
        self, state: TrainingState, problem: Problem, most: int, generator: torch.Generator
    ) -> Gaussians:
        setup, view = self._setup, int(abs(self._times - MIDDLE).argmin())
        scene = replace(self._bake(state.gaussians, state), attributes={})
        if setup.ranks.size > 1:  # the leader searches for all, while the scene is still small
            scene = collected(setup.ranks, scene).to(setup.device)
            if setup.ranks.rank:
                return scene.sliced(MIDDLE)
        shot, correction = (
            backgrounds.everything(setup.cameras[view], setup.photos.photo(view)),
            rows_of(state.camera_parameters)[view],
        )
        shot = shot.without_exposure(correction["values"][POSE_VALUES:])
        depth = max(frame.typical_depth(setup.cameras), _NEAREST_SUBJECT * float(correction["pivot_depth"]))
        shot = shot._replace(color=shot.color.clamp_max(1))
        points, colors = missing_points(scene, shot, problem.background, depth, most, generator)
        return gaussians_at(points, colors, _FOUND_POINTS, setup.settings.sh_degree, depth)
