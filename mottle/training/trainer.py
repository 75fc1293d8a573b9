"""Training in memory, from a capture to a scene, and saving the result."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np
from torch import Tensor

from mottle.datasets.capture import Capture, View
from mottle.datasets.photos import Photo, load_layers
from mottle.errors import InputError
from mottle.gpu import memory
from mottle.gpu.devices import choose_device
from mottle.scene.backgrounds import BACKGROUNDS
from mottle.scene.gaussians import Gaussians, Origin
from mottle.training import corrections
from mottle.training.config.combinations import refuse_unsupported
from mottle.training.config.limits import Budget, expected_seconds, plan_budget
from mottle.training.courses import course_for
from mottle.training.data import frame
from mottle.training.data.kinds import Kind, kind_of
from mottle.training.data.photo_files import Filed
from mottle.training.data.photo_store import PhotoStore
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.init.points import Sowing
from mottle.training.lm import finishing
from mottle.training.loop import optimize
from mottle.training.paging.blocks import ledger
from mottle.training.progress import Progress
from mottle.training.run.checkpoint import Beginning, Checkpoint, write_checkpoint
from mottle.training.run.folder import Run
from mottle.training.run.saving import finish_run, save_run
from mottle.training.settings import TrainSettings
from mottle.training.startup.warm_up import start_rehearsal
from mottle.training.step import Problem

# With more photos than this, structure from motion has left training nothing to improve, and poses only drift.
_MOST_PHOTOS_TO_REFINE = 100


class Trainer:
    """Loads the photos and seeds the scene. Iterate over `run()`, then call `finish()`."""

    sowing = Sowing()
    ranks: Ranks = ALONE
    _least_degree = 0

    def __init__(
        self,
        capture: Capture,
        settings: TrainSettings | None = None,
        *,
        start: Gaussians | Checkpoint | None = None,
        earlier: Run | None = None,
        launched: float | None = None,
    ) -> None:
        """`start` takes the place of seeds. `total_seconds` counts from `launched`, a `time.perf_counter()`.

        `earlier` is the run that a scene in `start` comes from, whose refined poses and gains are taken over.
        """
        self._earlier = earlier
        self._launched = time.perf_counter() if launched is None else launched
        self.settings = settings or TrainSettings()
        self.settings.check()
        self.device = choose_device(self.settings.device)
        self.background = BACKGROUNDS[self.settings.background]
        checkpoint = start if isinstance(start, Checkpoint) else None

        kind = self._choose_views(capture, checkpoint)
        budget_for = self._budgeting(kind, start)
        budget = budget_for()
        rehearsal = None if checkpoint else start_rehearsal(self.device, self.settings.sh_degree)
        origin = self._load_photos(budget, checkpoint)
        self.limits, _, self.notes = budget_for(solid=self.photos.solid_share)

        given = self.capture, self.cameras, self.photos, origin, self.settings, self.limits, self.device
        self.course = course_for(kind, self.settings)(*given, ranks=self.ranks)
        self.strategy = self.course.strategy()
        self.recipe = self.strategy.adapt(self.course.recipe())
        if isinstance(start, Checkpoint):
            self._resume(start)
        else:
            self._begin(start, kind.motion, rehearsal)
        if self._only_lm and "on" in (self.settings.exposure, self.settings.refine_poses):
            self.notes.append("Only Adam learns exposures and poses, and it takes no step in this run.")

    def _choose_views(self, capture: Capture, checkpoint: Checkpoint | None) -> Kind:
        """Sets `capture`, `views` and `held_out`, and refuses what cannot be trained on them."""
        settings = self.settings
        motion = checkpoint.beginning.motion if checkpoint else settings.motion
        capture = capture.frozen() if capture.clip and motion == "none" else capture
        self.capture = capture = capture.with_few_views(settings.views, settings.holdout)
        self.views, self.held_out = capture.split(settings.holdout)
        kind = kind_of(capture, [view.camera for view in self.views], motion, settings)
        refuse_unsupported(capture, settings, self.ranks.size, one_camera=kind.one_camera)
        if checkpoint and checkpoint.beginning.views != [view.name for view in self.views]:
            raise InputError(
                f"{capture.path} does not have the photos that this run was trained on. Give the same capture, "
                "or begin a new run from this one's scene with --start-from."
            )
        return kind

    def _budgeting(self, kind: Kind, start: Gaussians | Checkpoint | None) -> Callable[..., Budget]:
        """`plan_budget` for the memory that is free now, before the photos take their part."""
        if isinstance(start, Checkpoint):
            existing = ledger.resumed_count(start.state, self.settings.blocks)
        elif start is None or (kind.long_clip and start.motion is not None):  # its rows wait on the shelf
            existing = 0
        else:
            existing = len(start)
        given = self.settings, [view.camera for view in self.views], self.device, self._free_bytes(), kind
        return partial(plan_budget, *given, existing=self.ranks.total(existing), ranks=self.ranks)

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

    def _begin(self, scene: Gaussians | None, motion: str, rehearsal: Thread | None) -> None:
        began = time.perf_counter()
        if rehearsal:
            rehearsal.join()
        seeds, rows, beginning = self._sow(scene, motion)
        self.state = self.course.first_state(seeds, rows)
        self._beginning = replace(beginning, seed_count=self.state.total() or beginning.seed_count)
        self._train_seconds = time.perf_counter() - began

    def _resume(self, checkpoint: Checkpoint) -> None:
        capacity = max(self.course.capacity, *self.ranks.counts(checkpoint.state.count))
        self.state = checkpoint.state.copy_to(self.device, capacity)
        self.state.ranks = self.ranks
        self._least_degree = self.course.least_degree(self.state)
        self._beginning, self._train_seconds = checkpoint.beginning, checkpoint.train_seconds

    def _free_bytes(self) -> int:
        return memory.free_bytes(self.device)

    def _load(self, views: Sequence[View], max_size: int) -> Iterable[Photo | Filed]:
        return (photo for _, photo in load_layers(views, max_size=max_size, background=self.background))

    def _sow(self, scene: Gaussians | None, motion: str) -> tuple[Gaussians, Tensor, Beginning]:
        """The seeds, and the views' first corrections."""
        seeds, landmarks, log_gains = self.course.start(scene, self.sowing)
        rows = corrections.initial_corrections(self.cameras, landmarks, log_gains)
        uneven = log_gains is not None
        if run := self._earlier:
            cameras = {view.name: run.cameras[view.name] for view in self.views}
            corrections.restore(rows, cameras, run.refined_cameras, run.gains)
            uneven = uneven or bool(run.gains)
        names, extent = [view.name for view in self.views], frame.scene_extent(self.cameras, landmarks)
        return seeds, rows, Beginning(names, extent, len(seeds), scene is not None, uneven, motion)

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it stands, which later steps may change. That of a long clip or of blocks is on the CPU."""
        return self.course.scene(self.state)

    def shown(self) -> Gaussians:
        """The scene for the live viewer."""
        return self.gaussians

    @property
    def motion(self) -> str:
        """As in the settings, but never "auto"."""
        return self._beginning.motion

    def expected_seconds(self) -> float:
        pixels = float(np.mean([camera.width * camera.height for camera in self.cameras]))
        steps = finishing.adam_equivalent(self.lm_bounds, len(self.cameras), self.state.step)
        steps *= 3 if self.settings.term_flag else 1  # they go through autograd
        return expected_seconds(steps, self.limits.max_gaussians, pixels, self.device)

    @property
    def lm_bounds(self) -> list[int]:
        """The steps at which iterations of Levenberg-Marquardt begin, and the run's end."""
        if self.settings.optimizer == "adam":
            return [self.limits.steps]
        return finishing.iteration_bounds(
            self.limits.steps, len(self.cameras), refining=self._only_lm, only=self.settings.lm_only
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
        """Photos with transparency are taken to be rendered, with exact poses. Motion and pose would blur.

        A block sees the rest of the scene too roughly to improve a good pose.
        """
        whole = not self.capture.clip and self.settings.blocks == 1
        few = whole and 1 < len({view.photo for view in self.views}) <= _MOST_PHOTOS_TO_REFINE
        choice = "off" if self._only_lm else self.settings.refine_poses
        return choice == "on" or (choice == "auto" and few and not self.photos.transparent)

    def run(self) -> Iterator[Progress]:
        """Train. Time that the caller spends between yields is not counted in `train_seconds`."""
        began = time.perf_counter()
        for progress in self._optimize():
            self._train_seconds += time.perf_counter() - began
            yield replace(progress, steps=self.limits.steps, gaussians=self.course.shown(self.state))
            began = time.perf_counter()

    def problem(self) -> Problem:
        recipe = self.recipe.for_a_trained_scene() if self._beginning.from_scene else self.recipe
        # A clip's frames are not all visited from the start.
        visits = 0 if self.capture.clip else self.limits.steps / (len(self.cameras) * recipe.parts)
        recipe = recipe.correcting(exposure=self.learns_exposure, poses=self.refines_poses, visits=visits)
        plan = self.course.plan(recipe, self._beginning)
        plan["sh_degree"] = plan["sh_degree"].clip(min=self._least_degree)
        return Problem(self.cameras, self.photos, self.background, plan)

    def _optimize(self) -> Iterator[Progress]:
        course, state, beginning = self.course, self.state, self._beginning
        problem, bounds = self.problem(), self.lm_bounds
        if self.settings.optimizer == "adam" or state.step < bounds[0]:
            density = course.density(self.strategy, state, problem, beginning)
            for_adam = problem._replace(plan=problem.plan[: bounds[0]])
            yield from optimize(
                state, for_adam, course.step(state, for_adam, beginning), density, batch=self.settings.batch
            )
        if self.settings.optimizer == "lm":
            yield from finishing.finish(state, problem, self.settings, bounds)

    def checkpoint(self) -> Checkpoint:
        """It shares memory with the live state."""
        return Checkpoint(self.state, self._beginning, self._train_seconds)

    def write_checkpoint(self, path: Path) -> None:
        write_checkpoint(path, self.checkpoint())

    def record(self) -> Run:
        """What the run folder remembers."""
        cameras = {view.name: view.camera.limited_to(self.limits.max_size) for view in self.capture.views}
        trained = {view.name: cameras[view.name] for view in self.views}
        refined, gains = corrections.learned(self.state.corrections, trained)
        settings = asdict(self.settings) | self.limits._asdict()
        held_out = [view.name for view in self.held_out]
        return Run(self.capture.path.resolve(), settings, cameras, held_out, refined, gains)

    def save(self, folder: Path | str) -> Path:
        """Write the scene as it stands, and what it was made from. Returns the scene file."""
        return save_run(self, folder)

    def finish(self, folder: Path | str) -> dict[str, Any]:
        """Save, score the saved file, and write previews and metrics. Returns the metrics."""
        return finish_run(self, folder, self._launched)


def train(capture: Capture, settings: TrainSettings | None = None) -> Gaussians:
    """A scene trained on `capture`. Nothing is printed or saved; `Trainer` gives progress, scores and a run folder."""
    trainer = Trainer(capture, settings)
    for _ in trainer.run():
        pass
    return trainer.gaussians
