"""A training run from a capture to a run folder."""

import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from mottle.datasets.capture import Capture
from mottle.datasets.photos import load_photos
from mottle.files import write_json
from mottle.gpu.devices import choose_device, device_name
from mottle.scene.gaussians import Gaussians
from mottle.scene.neighbours import morton_order
from mottle.scene.ply import read_ply, write_ply
from mottle.training import seeding
from mottle.training.density import DensityControl, DensitySchedule
from mottle.training.evaluation import evaluate
from mottle.training.limits import choose_limits
from mottle.training.loop import optimize, step_for
from mottle.training.progress import Progress
from mottle.training.recipe import Recipe
from mottle.training.run_folder import METRICS_FILE, PREVIEW_FOLDER, SCENE_FILE, Run
from mottle.training.settings import BACKGROUNDS, TrainSettings
from mottle.training.state import TrainingState
from mottle.training.step import Problem, Target

_SEED_SHARE = 0.7  # of the budget at most, so that some is left for where the photos ask for it


class Trainer:
    """Loads the photos and seeds the scene. Iterate over `run()`, then call `finish()`."""

    def __init__(
        self, capture: Capture, settings: TrainSettings | None = None, *, launched: float | None = None
    ) -> None:
        """`launched` is the `time.perf_counter()` from which `total_seconds` counts; by default now."""
        self._launched = time.perf_counter() if launched is None else launched
        self.capture, self.settings = capture, settings or TrainSettings()
        self.recipe, self.density_schedule = Recipe(), DensitySchedule()
        self.device = choose_device(self.settings.device)
        self.views, self.held_out = capture.split(self.settings.holdout)
        self.background = BACKGROUNDS[self.settings.background]

        cameras = [view.camera for view in self.views]
        self.limits = choose_limits(self.settings, cameras, self.device)
        origin = seeding.choose_origin(cameras, capture.points)
        photos = load_photos(self.views, max_size=self.limits.max_size, background=self.background)
        self.targets = [
            Target(camera.relative_to(origin), torch.from_numpy(photo).to(self.device))
            for camera, photo in photos
        ]

        began = time.perf_counter()
        points, colors = self._seed_points(
            torch.from_numpy(capture.points) - torch.tensor(origin, dtype=torch.float64)
        )
        self.extent = seeding.scene_extent([target.camera for target in self.targets], points)
        seeds = seeding.gaussians_at(points, colors, sh_degree=self.settings.sh_degree, extent=self.extent)
        seeds = replace(seeds[morton_order(seeds.means)], origin=origin).to(self.device)
        self.state = TrainingState.starting_from(seeds, self.limits.max_gaussians)
        self._train_seconds = time.perf_counter() - began

    @property
    def gaussians(self) -> Gaussians:
        """The live scene, which later steps change."""
        return self.state.gaussians

    def run(self) -> Iterator[Progress]:
        """Train. Time that the caller spends between yields is not counted in `train_seconds`."""
        began = time.perf_counter()
        steps, seed = self.limits.steps, self.settings.seed
        plan = self.recipe.plan(
            steps=steps,
            views=len(self.targets),
            sh_degree=self.settings.sh_degree,
            extent=self.extent,
            seed=seed,
        )
        step = step_for(self.state, Problem(self.targets, self.background, plan))
        density = DensityControl(self.density_schedule, self.state, steps, seed)
        for progress in optimize(self.state, step, density, steps):
            self._train_seconds += time.perf_counter() - began
            yield progress
            began = time.perf_counter()

    def save(self, folder: Path) -> Path:
        """Write the scene as it stands, and what it was made from. Returns the scene file."""
        write_ply(folder / SCENE_FILE, self.gaussians.to("cpu"))
        (folder / METRICS_FILE).unlink(missing_ok=True)  # they were another scene's
        cameras = {view.name: view.camera.limited_to(self.limits.max_size) for view in self.capture.views}
        settings = asdict(self.settings) | self.limits._asdict()
        Run(self.capture.path.resolve(), settings, cameras, [view.name for view in self.held_out]).write(
            folder
        )
        return folder / SCENE_FILE

    def finish(self, folder: Path) -> dict[str, Any]:
        """Save, score the saved file, and write previews and metrics. Returns the metrics."""
        peak = {}
        if self.device.type == "cuda":
            peak["peak_gpu_bytes"] = torch.cuda.max_memory_allocated(self.device)
        saved = self.save(folder)
        total_seconds = time.perf_counter() - self._launched
        metrics = evaluate(
            read_ply(saved).to(self.device),
            self.capture,
            holdout=self.settings.holdout,
            max_size=self.limits.max_size,
            background=self.settings.background,
            previews=folder / PREVIEW_FOLDER,
        )
        metrics |= {
            "steps": self.state.step,
            "device": self.device.type,
            "device_name": device_name(self.device),
            "train_seconds": self._train_seconds,
            "total_seconds": total_seconds,
            **peak,
        }
        write_json(folder / METRICS_FILE, metrics)
        return metrics

    def _seed_points(self, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(self.settings.seed)
        most = max(1, int(_SEED_SHARE * self.limits.max_gaussians))
        if len(points) < seeding.FEWEST_POINTS:
            return seeding.guess_points(self.targets, self.background, (most + 1) // 2, generator)
        kept = torch.randperm(len(points), generator=generator)[:most]
        return points[kept], torch.from_numpy(self.capture.point_colors)[kept] / 255
