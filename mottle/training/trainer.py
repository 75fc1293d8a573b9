"""Training in memory, from a capture to a scene, and saving the result."""

import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.datasets.photos import Photo, load_layers
from mottle.errors import InputError
from mottle.formats.reading import read_scene
from mottle.gpu import memory
from mottle.gpu.devices import choose_device
from mottle.gpu.host_memory import free_host_bytes
from mottle.scene.anchors import Anchors
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.gaussians import Gaussians, Origin
from mottle.training.build import Method, effective_settings
from mottle.training.config.combinations import ONE_CAMERA, RIG, refuse_clashes
from mottle.training.config.limits import Budget, plan_budget
from mottle.training.config.setup import Setup
from mottle.training.config.timing import Forecast, step_cost
from mottle.training.data import frame
from mottle.training.data.evidence import textured_share
from mottle.training.data.kinds import Kind, kind_of
from mottle.training.data.photo_files import Filed
from mottle.training.data.photo_store import PhotoStore
from mottle.training.densify.strategy import Strategy
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.feature import Feature, Initial, check_features
from mottle.training.features.anchors.feature import anchors_of
from mottle.training.features.automatic import notes_on_disagreement
from mottle.training.features.focal_length import with_refined_lenses
from mottle.training.features.sparse_views.choice import with_few_photos
from mottle.training.init.points import PointSettings
from mottle.training.lm import finishing
from mottle.training.loop import STEPS_PER_REPORT, optimize
from mottle.training.optim import camera_optimization
from mottle.training.problem import Problem
from mottle.training.progress import Progress
from mottle.training.run.checkpoint import Beginning, Checkpoint, read_checkpoint, write_checkpoint
from mottle.training.run.folder import Run
from mottle.training.run.saving import finish_run, save_run
from mottle.training.settings import TrainSettings
from mottle.training.startup.warm_up import start_warm_up

# With more photos than this, structure from motion has left training nothing to improve, and poses only drift.
_MOST_PHOTOS_TO_REFINE = 100


class Trainer:
    """Loads the photos and initialises the scene. Iterate over `run()`, then call `finish()`."""

    point_settings = PointSettings()
    ranks: Ranks = ALONE
    _least_degree = 0

    def __init__(
        self,
        capture: Capture,
        settings: TrainSettings | None = None,
        *,
        features: Sequence[Feature] = (),
        strategy: Strategy | None = None,
        start: Gaussians | Checkpoint | Path | str | None = None,
        earlier: Run | None = None,
        launched: float | None = None,
    ) -> None:
        """
        Args:
            features: Additions to training. They run after those that the settings ask for.
            strategy: Adds and removes Gaussians, in place of the one that `settings.density` names.
            start: A scene or a scene file in place of the initial points, or a run's `checkpoint.npz` to resume.
            earlier: The run that a scene in `start` comes from, whose optimised poses and exposures are taken over.
            launched: A `time.perf_counter()`, from which `total_seconds` counts.
        """
        self._launched = time.perf_counter() if launched is None else launched
        self.settings, self._earlier = settings or TrainSettings(), earlier
        self._own_features, self._own_strategy = [*features], strategy
        self._written: dict[Path, int] = {}
        _check_arguments(capture, self.settings, self._own_features)
        self.device = choose_device(self.settings.device)
        self.background = BACKGROUNDS[self.settings.background]
        begun = _read_start(start)
        checkpoint = begun if isinstance(begun, Checkpoint) else None

        kind = self._choose_views(capture, checkpoint)
        self._implied = with_few_photos(self.settings, self.capture, self.views, begun)
        budget_for, effective = self._budgeting(kind, begun), effective_settings(self._implied, self.capture)
        budget = budget_for()
        warm_up = None if checkpoint else start_warm_up(self.device, effective.sh_degree)
        origin = self._load_photos(budget, checkpoint)
        textured = textured_share(self.photos.photo, len(self.cameras))
        self.limits, _, self.notes, resident = budget_for(solid=self.photos.solid_share, textured=textured)

        inputs = self.capture, self.views, self.cameras, self.photos, origin, kind
        setup = Setup(*inputs, effective, self.limits, self.device, self.point_settings, self.ranks, resident)
        self.method = Method(setup, self._own_features, strategy, begun)
        if isinstance(begun, Checkpoint):
            self._resume(begun)
        else:
            self._begin(begun, kind.motion, warm_up)
        if self._implied.views != self.settings.views:
            self.notes.append(
                "The photos are few, so every pixel is given a depth first; --few-photos off prevents that."
            )
        self.notes += self.method.notes
        if self.method.depths:
            self.notes.append(self.method.depths.choose_kind(self.state))
        if self._only_lm and "on" in (self.settings.exposure, self.settings.refine_poses):
            self.notes.append("Only Adam learns exposures and poses, and it takes no step in this run.")
        if self._lm_settings != self.settings:
            self.notes.append(
                "Levenberg-Marquardt changes only the colours, since it would undo the regularisers' work."
            )

    def _choose_views(self, capture: Capture, checkpoint: Checkpoint | None) -> Kind:
        """Sets `capture`, `views` and `held_out`, and refuses what cannot be trained on them."""
        settings = self.settings
        motion = checkpoint.beginning.motion if checkpoint else settings.motion
        capture = capture.frozen() if capture.clip and motion == "none" else capture
        self.capture = capture = capture.with_few_views(settings.views, settings.holdout)
        self.views, self.held_out = capture.split(settings.holdout)
        kind = kind_of(capture, [view.camera for view in self.views], motion, settings)
        moving = {ONE_CAMERA if kind.one_camera else RIG} if capture.clip else set()
        refuse_clashes(settings.features(self.ranks.size) | moving)
        if checkpoint and checkpoint.beginning.views != [view.name for view in self.views]:
            raise InputError(
                f"{capture.path} does not have the photos that this run was trained on. Give the same capture, "
                "or begin a new run from this one's scene with --start-from."
            )
        return kind

    def _budgeting(self, kind: Kind, start: Gaussians | Checkpoint | None) -> Callable[..., Budget]:
        """`plan_budget` for the memory that is free now, before the photos take their part."""
        if isinstance(start, Checkpoint):
            existing = start.state.count + len(start.state.host_store) * (kind.motion == "none")
        elif start is None or (
            kind.long_clip and start.motion is not None
        ):  # its rows wait in the host store
            existing = 0
        else:
            existing = len(start)
        given = self._implied, [view.camera for view in self.views], self.device, self._free_bytes(), kind
        existing, free_host = self.ranks.total(existing), min(self.ranks.counts(free_host_bytes()))
        return partial(
            plan_budget,
            *given,
            existing=existing,
            ranks=self.ranks,
            free_host=free_host,
            points=self.capture.points,
        )

    def _load_photos(self, budget: Budget, checkpoint: Checkpoint | None) -> Origin:
        """Sets `photos` and their `cameras`. Returns the origin that those are relative to."""
        cameras, max_size = [view.camera for view in self.views], budget.limits.max_size
        earlier = checkpoint and checkpoint.state.parameters.origin
        origin = earlier or frame.choose_origin(cameras, self.capture.points)
        self.cameras = [camera.limited_to(max_size).relative_to(origin) for camera in cameras]
        photos = self._load(self.views, max_size)
        self.photos = PhotoStore(self.cameras, photos, self.device, budget.photo_bytes)
        weakref.finalize(self, self.photos.close)
        return origin

    def _begin(self, scene: Gaussians | None, motion: str, warm_up: Thread | None) -> None:
        began = time.perf_counter()
        if warm_up:
            warm_up.join()
        initial, camera_parameters, beginning = self._initialize(scene, motion)
        self.state = self.method.first_state(initial, camera_parameters)
        count = self.state.scene_count() if self.resident else self.state.total()
        self._beginning = replace(beginning, initial_count=count or beginning.initial_count)
        self._train_seconds = time.perf_counter() - began

    def _resume(self, checkpoint: Checkpoint) -> None:
        """A longer schedule must not hide the harmonics that the run has learned."""
        self.state = self.method.resumed_state(checkpoint.state)
        self._least_degree = self.state.learned_degree()
        self._beginning, self._train_seconds = checkpoint.beginning, checkpoint.train_seconds

    def _free_bytes(self) -> int:
        return memory.free_bytes(self.device)

    def _load(self, views: Sequence[View], max_size: int) -> Iterable[Photo | Filed]:
        return (photo for _, photo in load_layers(views, max_size=max_size, background=self.background))

    def _initialize(self, scene: Gaussians | None, motion: str) -> tuple[Initial, Tensor, Beginning]:
        """With the first pose and exposure parameters of the views."""
        initial = self.method.initialize(scene)
        gaussians, landmarks, log_exposures, _ = initial
        rows = camera_optimization.initial_camera_parameters(self.cameras, landmarks, log_exposures)
        uneven = log_exposures is not None
        if run := self._earlier:
            cameras = {view.name: run.cameras[view.name] for view in self.views}
            camera_optimization.restore(rows, cameras, run.refined_cameras, run.gains)
            uneven = uneven or bool(run.gains)
        names, extent = [view.name for view in self.views], frame.scene_extent(self.cameras, landmarks)
        beginning = Beginning(names, extent, len(gaussians), scene is not None, uneven, motion)
        return initial, rows, replace(beginning, few_photos=self._implied.views is not None)

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it stands, which later steps may change. That of a long clip or a paged run is on the CPU."""
        return self.method.scene(self.state)

    @property
    def resident(self) -> int | None:
        """If the scene is static and paged, the most Gaussians that are on the device at a time."""
        return self.method.setup.resident

    @property
    def parameters(self) -> dict[str, Tensor]:
        """The features' per-view and global parameters as they stand. Those of a view are in the order of `views`."""
        return {name: group.values for name, group in self.state.groups.items()}

    def stored(self) -> tuple[Gaussians, Anchors | None]:
        """The scene, and any anchors, which the run's file holds in place of the rows that they decode to."""
        return self.gaussians, anchors_of(self.state.scene(), self.state) if self.state.together > 1 else None

    def shown(self) -> Gaussians:
        """The scene for the live viewer."""
        return self.gaussians

    @property
    def motion(self) -> str:
        """As in the settings, but never "auto"."""
        return self._beginning.motion

    def expected_seconds(self) -> float:
        """For the rest of the run. It is a guess until `run` has taken some steps, and then follows their pace."""
        return self._forecast.seconds_left()

    @property
    def knows_its_pace(self) -> bool:
        """Whether `expected_seconds` is as good as it will soon be."""
        is_brief = (
            self.lm_bounds[0] - self.state.step <= STEPS_PER_REPORT[self.device.type]
        )  # too brief to measure
        return is_brief or self._forecast.is_settled

    @property
    def pace_is_final(self) -> bool:
        """A long run knows its pace roughly after a minute, and well from here on."""
        return self._forecast.is_final

    @cached_property
    def _forecast(self) -> Forecast:
        pixels = float(np.mean([camera.width * camera.height for camera in self.cameras]))
        steps = finishing.adam_equivalent(self.lm_bounds, len(self.cameras), self.state.step)
        cost = step_cost(pixels, self.device, self.settings.has_hooks)
        return Forecast(cost, self.state.step, self.state.count, steps, self.state.capacity)

    @property
    def lm_bounds(self) -> list[int]:
        """The steps at which iterations of Levenberg-Marquardt begin, and the run's end."""
        if self.settings.optimizer == "adam":
            return [self.limits.steps]
        return finishing.iteration_bounds(
            self.limits.steps, len(self.cameras), refining=self._only_lm, only=self._lm_settings.lm_only
        )

    @property
    def _only_lm(self) -> bool:
        return self.settings.optimizer == "lm" and self._beginning.from_scene

    @property
    def learns_exposure(self) -> bool:
        choice = "off" if self._only_lm else self.settings.exposure
        return choice == "on" or (choice == "auto" and self._beginning.uneven_exposure)

    @property
    def refines_poses(self) -> bool:
        """Photos with transparency are taken to be rendered, with exact poses. Motion and pose would blur."""
        few = not self.capture.clip and 1 < len({view.photo for view in self.views}) <= _MOST_PHOTOS_TO_REFINE
        choice = "off" if self._only_lm else self.settings.refine_poses
        return choice == "on" or (choice == "auto" and few and not self.photos.transparent)

    def run(self) -> Iterator[Progress]:
        """Train. Time that the caller spends between yields is not counted in `train_seconds`."""
        began, state, forecast = time.perf_counter(), self.state, self._forecast
        for progress in self._optimize():
            self._train_seconds += time.perf_counter() - began
            self.notes += progress.notes
            forecast.add(state.step, state.count, self._train_seconds)
            count = state.scene_count() if self.resident or self.ranks.size > 1 else None
            yield replace(
                progress,
                steps=self.limits.steps,
                gaussians=self.method.baked(state.gaussians, state),
                count=count,
            )
            began = time.perf_counter()

    def problem(self) -> Problem:
        usual = self.method.hyperparameters()
        usual = usual.for_a_trained_scene() if self._beginning.from_scene else usual
        # A clip's frames are not all visited from the start.
        visits = 0 if self.capture.clip else self.limits.steps / (len(self.cameras) * usual.parts)
        usual = usual.correcting(exposure=self.learns_exposure, poses=self.refines_poses, visits=visits)
        usual = replace(usual, least_sh_degree=max(usual.least_sh_degree, self._least_degree))
        return self.method.problem(usual, self.state, self._beginning)

    def _optimize(self) -> Iterator[Progress]:
        settings, state, problem, bounds = self.settings, self.state, self.problem(), self.lm_bounds
        if state.step < bounds[0]:
            callbacks, step = (
                self.method.callbacks(state, problem, self._beginning),
                self.method.step(state, problem),
            )
            yield from optimize(state, problem, step, callbacks, until=bounds[0], batch=settings.batch)
            self.notes += notes_on_disagreement(self.method.features, state)
            del step  # its buffers make room for the next pass
        if settings.optimizer == "lm":
            if self.method.sky:
                self.method.sky.move_into_scene(state)
            yield from finishing.finish(state, problem, self._lm_settings, bounds)

    @property
    def _lm_settings(self) -> TrainSettings:
        """Levenberg-Marquardt minimises the photometric loss alone, so it leaves what other losses have shaped."""
        settings = self.settings
        shaped = (
            settings.surface or settings.depths or self._implied.views or settings.ignore_transients == "on"
        )
        shaped = shaped or any(each.loss or each.regularizer for each in self._own_features)
        return replace(settings, lm_only="colors") if shaped and settings.optimizer == "lm" else settings

    def checkpoint(self) -> Checkpoint:
        """It shares memory with the live state."""
        return Checkpoint(self.state, self._beginning, self._train_seconds)

    def write_checkpoint(self, path: Path | str) -> None:
        """`save` and `finish` keep it, if it is the `checkpoint.npz` of their folder."""
        file = Path(path).expanduser()
        self._write_checkpoint(file)
        self._written[file.resolve()] = file.stat().st_mtime_ns

    def _write_checkpoint(self, path: Path) -> None:
        write_checkpoint(path, self.checkpoint())

    def wrote(self, checkpoint: Path) -> bool:
        """Whether that file is still the one that `write_checkpoint` left."""
        return (
            checkpoint.is_file() and self._written.get(checkpoint.resolve()) == checkpoint.stat().st_mtime_ns
        )

    def record(self) -> Run:
        """What the run folder remembers."""
        cameras = {view.name: view.camera.limited_to(self.limits.max_size) for view in self.capture.views}
        trained = {view.name: cameras[view.name] for view in self.views}
        relensed = with_refined_lenses(self.state, trained, cameras)
        zoomed = {name: relensed.get(name, camera) for name, camera in trained.items()}
        refined, gains = camera_optimization.learned(self.state.camera_parameters, zoomed)
        settings = asdict(self.settings) | self.limits._asdict()
        held_out = [view.name for view in self.held_out]
        return Run(
            self.capture.path.resolve(),
            settings,
            cameras,
            held_out,
            relensed | refined,
            gains,
            features=[each.name for each in self._own_features],
            strategy=None if self._own_strategy is None else repr(self._own_strategy),
            georeference=self.capture.georeference,
        )

    def save(self, folder: Path | str) -> Path:
        """Write the scene as it stands, and what it was made from. Returns the scene file."""
        return save_run(self, folder)

    def finish(self, folder: Path | str) -> dict[str, Any]:
        """Save, score the saved file, and write previews and metrics. Returns the metrics."""
        return finish_run(self, folder, self._launched)


def train(
    capture: Capture,
    settings: TrainSettings | None = None,
    *,
    features: Sequence[Feature] = (),
    strategy: Strategy | None = None,
) -> Gaussians:
    """A scene trained on `capture`. Nothing is printed or saved; `Trainer` gives progress, scores and a run folder.

    Whatever training had to recover from, such as memory that ran short, is a `RuntimeWarning`.
    """
    trainer = Trainer(capture, settings, features=features, strategy=strategy)
    for progress in trainer.run():
        for note in progress.notes:
            warnings.warn(note, RuntimeWarning, stacklevel=2)
    return trainer.gaussians


def _check_arguments(capture: Capture, settings: TrainSettings, features: Sequence[Feature]) -> None:
    if not isinstance(capture, Capture):
        raise InputError(
            f"capture is a {type(capture).__name__}; read it first, with mottle.read_capture(path)."
        )
    if not isinstance(settings, TrainSettings):
        raise InputError(f"settings is a {type(settings).__name__}; give a mottle.TrainSettings.")
    settings.check()
    check_features(features)
    if settings.optimizer == "lm" and (
        names := [each.name for each in features if each.before or each.after]
    ):
        raise InputError(
            f"--optimizer lm cannot finish a run with {names[0]}, which changes the picture in ways that its Jacobian "
            "lacks. Train with Adam alone."
        )


def _read_start(start: Gaussians | Checkpoint | Path | str | None) -> Gaussians | Checkpoint | None:
    if isinstance(start, Path | str):
        path = Path(start).expanduser()
        return read_checkpoint(path) if path.suffix == ".npz" else read_scene(path).in_capture_frame()
    if start is not None and not isinstance(start, Gaussians | Checkpoint):
        raise InputError(
            f"start is a {type(start).__name__}; give Gaussians, or the path of a scene or a checkpoint."
        )
    return start
