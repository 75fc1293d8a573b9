"""Levenberg-Marquardt against Adam in the same time, from the same start, in the three places where it might pay.

    python -m benchmarks training optimizers ending RUN    goes on from a finished run's checkpoint
    python -m benchmarks training optimizers refit RUN     repairs its scene, of which half is pruned
    python -m benchmarks training optimizers baking RUN    fits harmonics to a run with --appearance neural

Adam runs as Mottle runs it in that place, and is given the seconds that each iteration of LM ended at. Scores are of
held-out photos, and for baking of held-out renders. Seconds are the wall's on a GPU, and the process's on a CPU.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import tyro

from mottle import CompressSettings, Trainer, TrainSettings, read_capture
from mottle.cli.scenes import open_scene
from mottle.compression import reference_views
from mottle.compression.distortion import squared_error_feature
from mottle.compression.fine_tuning import Tuner
from mottle.compression.importance import removal_errors
from mottle.compression.pruning_rounds import best_rows
from mottle.compression.reference_views import ReferenceViews
from mottle.formats.scene_file import SceneFile
from mottle.gpu.devices import choose_device
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import MAX_DEGREE, at_degree
from mottle.training.lm.finishing import ADAM_SHARE, solver_for
from mottle.training.loop import optimize
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, Problem
from mottle.training.run.folder import CHECKPOINT_FILE
from mottle.training.run.resuming import resumed_settings
from mottle.training.step import Step

TRIAL_STEPS = {"cuda": 200, "cpu": 40}  # that tell Adam's pace


class Race(NamedTuple):
    start: Callable[[], TrainingState]  # a new copy for each entrant
    problem: Problem
    adam: Callable[[int], Gaussians]  # after so many steps
    score: Callable[[Gaussians], dict[str, Any]]
    device: torch.device

    def timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        on_gpu = self.device.type == "cuda"
        clock, wait = (time.perf_counter, torch.cuda.synchronize) if on_gpu else (time.process_time, int)
        wait()
        began, result = clock(), work()
        wait()
        return result, clock() - began

    def report(self, name: str, gaussians: Gaussians, seconds: float = 0.0) -> None:
        scores = self.score(gaussians)
        print(f"{name:32}{seconds:7.2f} s{scores['psnr']:8.3f} dB  SSIM {scores['ssim']:.4f}", flush=True)

    def run(self, settings: TrainSettings, iterations: int) -> None:
        state = self.start()
        self.report("Start", state.gaussians)
        state.camera_parameters = state.camera_parameters[:1]  # to load the kernels, on one view
        solver_for(state, self.problem._replace(cameras=self.problem.cameras[:1]), settings, [0, 1]).advance(
            1
        )
        state, ends = self.start(), [0.0]
        solver = solver_for(state, self.problem, settings, range(iterations + 1))
        for done in range(1, iterations + 1):
            ends.append(ends[-1] + self.timed(partial(solver.advance, done))[1])
            self.report(f"LM on {settings.lm_only}, iteration {done}", state.gaussians, ends[-1])
        del solver, state
        self.adam(4)
        trial = TRIAL_STEPS[self.device.type]
        short, long = (self.timed(partial(self.adam, steps))[1] for steps in (trial // 4, trial))
        per_step = max(long - short, long / 4) / (trial - trial // 4)
        setting_up = max(long - trial * per_step, 0)
        for seconds in ends[1:]:
            steps = max(round((seconds - setting_up) / per_step), 1)
            gaussians, taken = self.timed(partial(self.adam, steps))
            self.report(f"Adam, {steps:,} steps", gaussians, taken)


def tuning_race(scene: Gaussians, references: ReferenceViews) -> Race:
    """Adam as compression and baking run it."""
    features = [] if references.rendered else [squared_error_feature(references.own_error(scene))]

    def adam(steps: int) -> Gaussians:
        tuner = Tuner(scene, references, steps, seed=0, pace=1.0, features=features)
        list(tuner.run([]))
        return tuner.state.gaussians

    views = references.view_set
    return Race(
        lambda: TrainingState.starting_from(scene, len(scene), references.camera_parameters(scene)),
        Problem(views.cameras, references.photos, views.background, np.zeros(0, SCHEDULE_ROW)),
        adam,
        lambda gaussians: references.score(SceneFile(gaussians)),
        scene.device,
    )


def pruned_race(run: Path, device: str) -> Race:
    source, record = open_scene(run)
    scene = source.gaussians.to(choose_device(device))
    photos = reference_views.from_capture(
        SceneFile(scene), read_capture(record.capture), record, CompressSettings()
    )
    errors = removal_errors(scene, photos.importance_views)
    return tuning_race(scene[best_rows(errors, len(scene) // 2)], photos)


def refit(run: Path, /, iterations: int = 2, only: str = "all", device: str = "auto") -> None:
    """LM minimises the squared error, of `only` all values or the colors."""
    pruned_race(run, device).run(TrainSettings(lm_only=only, lm_loss="l2"), iterations)


def baking(run: Path, /, iterations: int = 2, only: str = "colors", device: str = "auto") -> None:
    """LM minimises the squared error, of `only` all values or the colors."""
    source, record = open_scene(run)
    scene = source.gaussians.to(choose_device(device))
    renders = reference_views.from_renders(SceneFile(scene), record, CompressSettings())
    plain = replace(scene.plain(), sh=at_degree(scene.sh, MAX_DEGREE))
    tuning_race(plain, renders).run(TrainSettings(lm_only=only, lm_loss="l2"), iterations)


def ending(run: Path, /, iterations: int = 1, device: str = "auto") -> None:
    """Both minimise training's loss. Adam repeats the part of its decay that LM takes the place of."""
    record = open_scene(run)[1]
    capture, settings = read_capture(record.capture), resumed_settings(record, {"device": device})
    trainer = Trainer(capture, settings, start=run / CHECKPOINT_FILE)
    finished, problem = trainer.state, trainer.problem()
    score = reference_views.from_capture(
        SceneFile(finished.gaussians), capture, record, CompressSettings()
    ).score

    def start() -> TrainingState:
        return replace(finished.copy_to(trainer.device, finished.count), step=0)

    def adam(steps: int) -> Gaussians:
        state, last = start(), len(problem.schedule) - 1
        schedule = problem.schedule[np.linspace(ADAM_SHARE * last, last, steps).round().astype(int)]
        schedule["view"] = view_order(steps, len(problem.cameras), np.random.default_rng(1))
        stretched = problem._replace(schedule=schedule)
        list(optimize(state, stretched, Step(state, stretched)))
        return state.gaussians

    Race(start, problem, adam, lambda each: score(SceneFile(each)), trainer.device).run(settings, iterations)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"ending": ending, "refit": refit, "baking": baking})
