"""Levenberg-Marquardt against Adam with its decay fitted to the same time, from the same checkpoints.

python -m benchmarks training optimizers measure DATA --holdout 8 --out garden.json [any flag of `mottle train`]
python -m benchmarks training optimizers plot garden.json lego.json --out docs/images/optimizers.png

Seconds are the wall's on a GPU, and the process's on a CPU. Scoring is not timed. Plotting needs matplotlib.
"""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import tyro

from mottle import Trainer, TrainSettings, evaluate, read_capture
from mottle.compression.importance import ViewSet, removal_errors
from mottle.compression.pruning_rounds import best_rows
from mottle.gpu.devices import device_name
from mottle.training.lm.finishing import ADAM_SHARE, COLOR_ITERATIONS, solver_for
from mottle.training.loop import optimize
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW
from mottle.training.step import Step

TOLERANCE = 0.1  # dB under the finished Adam run that still counts as finished
COLOR_RATES = (0.01, 0.03)  # for Adam's refit; it is given the one that scores better
_CPU = torch.device("cpu")

Point = dict[str, float]


class Race:
    """Every entrant starts from its own copy of a state. Those wait on the CPU, outside the peak of memory."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.problem, self.device = trainer, trainer.problem(), trainer.device

    def timed(self, work: Callable[[], object]) -> float:
        if self.device.type == "cpu":
            began = time.process_time()
            work()
            return time.process_time() - began
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        return time.perf_counter() - began

    def point(self, name: str, state: TrainingState, seconds: float) -> Point:
        """Its peak of memory is that since the last point."""
        trainer, point = self.trainer, {"seconds": seconds}
        if self.device.type == "cuda":
            point["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
        scores = evaluate(
            state.gaussians.to(self.device),
            trainer.capture,
            holdout=trainer.settings.holdout,
            max_size=trainer.limits.max_size,
            background=trainer.settings.background,
        )
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        point |= {"psnr": scores["psnr"], "ssim": scores["ssim"]}
        print(f"{name:26}", *(f"{key} {value:8.4f} " for key, value in point.items()), flush=True)
        return point

    def whole_run(self) -> tuple[dict[str, tuple[TrainingState, float]], float]:
        """Adam's states and times at three places, and its seconds a step after growth."""
        trainer, steps, seconds = self.trainer, len(self.problem.schedule), 0.0
        due = {
            "growth": trainer.method.strategy.schedule.stop * steps + 1,
            "hand-over": ADAM_SHARE * steps,
            "end": steps,
        }
        run, stops = trainer.run(), {}
        for name, step in due.items():
            while trainer.state.step < step:
                seconds += self.timed(partial(next, run))
            stops[name] = trainer.state.copy_to(_CPU, trainer.state.count), seconds
        run.close()  # type: ignore[attr-defined]
        trainer.state, (grown, grown_at) = stops["end"][0], stops["growth"]
        return stops, (seconds - grown_at) / (steps - grown.step)

    def lm(self, start: TrainingState, iterations: int, **options: Any) -> list[Point]:
        state, settings = start.copy_to(self.device, start.count), replace(self.trainer.settings, **options)
        bounds, seconds, points = range(state.step, state.step + iterations + 1), 0.0, []
        step = solver_for(state, self.problem, settings, bounds)
        for end in bounds[1:]:
            seconds += self.timed(partial(step.advance, end))
            outcome = step.outcomes[-1]
            name = f"  LM, loss {outcome.before:.5f} {outcome.after:.5f}"
            points.append(self.point(name, state, seconds) | {"loss": outcome.after, "was": outcome.before})
        return points

    def warm_up(self, start: TrainingState) -> None:
        """Compile what has not run yet, on one view."""
        for only in ("all", "colors"):
            state = start.copy_to(self.device, start.count)
            state.step, state.camera_parameters = 0, state.camera_parameters[:1]
            problem = self.problem._replace(cameras=self.problem.cameras[:1])
            solver_for(state, problem, replace(self.trainer.settings, lm_only=only), [0, 1]).advance(1)

    def adam(self, start: TrainingState, schedule: np.ndarray) -> Point:
        state, random = start.copy_to(self.device, start.count), np.random.default_rng(1)
        state.step, schedule["view"] = 0, view_order(len(schedule), len(self.problem.cameras), random)
        problem = self.problem._replace(schedule=schedule)
        seconds = self.timed(lambda: list(optimize(state, problem, Step(state, problem))))
        return self.point(f"  Adam, {len(schedule):,} steps", state, seconds)

    def stretched(self, first: int, steps: int) -> np.ndarray:
        """The run's own decay from step `first` on, over another number of steps."""
        schedule = self.problem.schedule[
            np.linspace(first, len(self.problem.schedule) - 1, steps).round().astype(int)
        ]
        schedule["backdrop"] = np.random.default_rng(2).random((steps, 3))
        return schedule

    def recoloring(self, steps: int, rate: float) -> np.ndarray:
        schedule, taken = np.zeros(steps, SCHEDULE_ROW), np.arange(1, steps + 1)
        schedule["sh_degree"], schedule["backdrop"] = self.trainer.settings.sh_degree, self.problem.background
        schedule["base_color_lr"] = (
            rate * np.interp(taken / steps, [0.3, 1], [1, 0.05]) * PER_GAUSSIAN.bias_correction(taken)
        )
        schedule["harmonics_lr"] = schedule["base_color_lr"] / 10
        return schedule

    def pruned(self, start: TrainingState) -> TrainingState:
        """The half that matters more, with no history."""
        scene = start.gaussians.to(self.device)
        errors = removal_errors(scene, ViewSet(self.problem.cameras, self.problem.background))
        kept = scene[best_rows(errors, len(scene) // 2)].to(_CPU)
        return TrainingState.starting_from(kept, len(kept), start.camera_parameters)


def measure(
    data: Path,
    /,
    out: Path,
    training: Annotated[TrainSettings, tyro.conf.arg(name="")],
    iterations: int = 3,
    refit: bool = True,
) -> None:
    """Race them on one capture.

    Args:
        data: A capture with held-out views.
        out: The JSON file to write.
        iterations: Of Levenberg-Marquardt, from each checkpoint.
        refit: Also prune half of the finished scene, and refit its colours.
    """
    capture = read_capture(data)
    for _ in Trainer(capture, replace(training, steps=1)).run():  # warms the kernel cache
        pass
    race = Race(Trainer(capture, training))
    stops, per_step = race.whole_run()
    end = race.point("Adam's whole run", *stops["end"])
    race.warm_up(stops["end"][0])
    races: dict[str, Any] = {}
    for name in ("growth", "hand-over"):
        state, began = stops[name]
        start = race.point(f"From step {state.step:,}", state, began)
        lm = race.lm(state, iterations)
        counts = [
            len(race.problem.schedule) - state.step,
            *(round(each["seconds"] / per_step) for each in lm),
        ]
        adam = [race.adam(state, race.stretched(state.step, max(count, 1))) for count in sorted(counts)]
        races[name] = {"start": start, "LM": lm, "Adam": adam}
        finished = [began + each["seconds"] for each in lm if each["psnr"] >= end["psnr"] - TOLERANCE]
        ratio = f"{finished[0] / end['seconds']:.2f} times its time" if finished else "not reached"
        print(f"  LM within {TOLERANCE} dB of Adam's whole run: {ratio}")
    if refit:
        races["refit"] = _refit(race, race.pruned(stops["end"][0]))
    title = f"{data.name}, {stops['end'][0].count:,} Gaussians, {race.trainer.limits.max_size} px"
    results = {"title": title, "device": device_name(race.device), "end": end, "races": races}
    out.write_text(json.dumps(results, indent=1))


def _refit(race: Race, state: TrainingState) -> dict[str, Any]:
    start = race.point("Half pruned", state, 0.0)
    lm = race.lm(state, COLOR_ITERATIONS, lm_only="colors")
    same_loss = race.lm(state, COLOR_ITERATIONS, lm_only="colors", lm_loss="l1-ssim")
    per_step = race.adam(state, race.recoloring(1000, COLOR_RATES[0]))["seconds"] / 1000
    adam = []
    for steps in (max(round(each["seconds"] / per_step), 1) for each in lm):
        tries = [race.adam(state, race.recoloring(steps, rate)) for rate in COLOR_RATES]
        adam.append(max(tries, key=lambda point: point["psnr"]))
    return {"start": start, "LM": lm, "Adam": adam, "LM on L1 + SSIM": same_loss}


def plot(results: tuple[Path, ...], /, out: Path) -> None:
    """Draw the files that `measure` wrote, a row each."""
    from matplotlib import pyplot

    headings = {"growth": "After growth", "hand-over": "From the hand-over", "refit": "Colours after pruning"}
    figure, rows = pyplot.subplots(
        len(results), 3, figsize=(11, 3.1 * len(results) + 0.4), squeeze=False, layout="constrained"
    )
    for panels, path in zip(rows, results, strict=True):
        scene = json.loads(path.read_text())
        panels[0].set_ylabel(f"{scene['title']}\nHeld-out PSNR, dB")
        for panel, (name, race) in zip(panels, scene["races"].items(), strict=False):
            start = race.pop("start") | {"seconds": 0}
            for label, points in race.items():
                seconds, psnr = zip(
                    *((each["seconds"], each["psnr"]) for each in [start, *points]), strict=True
                )
                panel.plot(seconds, psnr, "o-", label=label, markersize=4)
            if name != "refit":
                panel.axhline(scene["end"]["psnr"], color="grey", linestyle=":", label="Adam's whole run")
            panel.set(title=headings[name], xlabel=f"Seconds on {scene['device']}")
            panel.grid(alpha=0.3)
            panel.legend(loc="lower right")
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"measure": measure, "plot": plot})
