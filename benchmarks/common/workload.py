"""A trained run as something to time."""

from pathlib import Path

import numpy as np
import torch

from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import read_ply
from mottle.gpu.launcher import Launcher
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, PhotoList, Pixels, Problem
from mottle.training.run.folder import locate_scene
from mottle.training.step import Step

BLACK = (0.0, 0.0, 0.0)


class Workload:
    """The run's scene and held-out views, on the GPU."""

    def __init__(self, folder: Path) -> None:
        file, run = locate_scene(folder)
        if run is None or not run.held_out:
            raise SystemExit(f"{folder} must be a run with held-out views.")
        self.gaussians = read_ply(file).to("cuda")
        views = [view for view in read_capture(run.capture).views if view.name in run.held_out]
        loaded = list(load_photos(views, max_size=run.settings["max_size"], background=BLACK))
        self.cameras = [camera.relative_to(self.gaussians.origin) for camera, _ in loaded]
        self.photos = PhotoList(Pixels(torch.from_numpy(photo).cuda()) for _, photo in loaded)

    def step(self, launcher: Launcher, *, use_graph: bool = True) -> Step:
        """Steps that go round the views. All learning rates are zero: the work is the same, and so is the scene."""
        schedule = np.zeros(100 * len(self.cameras), SCHEDULE_ROW)
        schedule["view"], schedule["sh_degree"] = (
            np.arange(len(schedule)) % len(self.cameras),
            self.gaussians.sh_degree,
        )
        schedule["pose_lr"] = schedule["exposure_lr"] = 1e-12  # zero would skip their work
        state = TrainingState.starting_from(
            self.gaussians, len(self.gaussians), initial_camera_parameters(self.cameras, self.gaussians.means)
        )
        step = Step(
            state,
            Problem(self.cameras, self.photos, BLACK, schedule, mixed_precision=True),
            launcher=launcher,
        )
        step.recorder.enabled = use_graph
        return step
