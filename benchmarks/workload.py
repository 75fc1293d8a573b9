"""A trained run as something to time."""

from pathlib import Path

import numpy as np
import torch

from mottle.datasets.photos import load_photos
from mottle.datasets.reading import read_capture
from mottle.formats.ply.vertices import read_ply
from mottle.gpu.launcher import Launcher
from mottle.training.corrections import initial_corrections
from mottle.training.cuda.step import CudaStep
from mottle.training.optim.state import TrainingState
from mottle.training.run.folder import locate_scene
from mottle.training.step import PLAN_ROW, PhotoList, Pixels, Problem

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

    def step(self, launcher: Launcher, *, use_graph: bool = True) -> CudaStep:
        """Steps that go round the views. All rates are zero: the work is the same, and so is the scene."""
        plan = np.zeros(100 * len(self.cameras), PLAN_ROW)
        plan["view"], plan["sh_degree"] = np.arange(len(plan)) % len(self.cameras), self.gaussians.sh_degree
        plan["pose_rate"] = plan["gain_rate"] = 1e-12  # zero would skip their work
        state = TrainingState.starting_from(
            self.gaussians, len(self.gaussians), initial_corrections(self.cameras, self.gaussians.means)
        )
        return CudaStep(state, Problem(self.cameras, self.photos, BLACK, plan), launcher, use_graph=use_graph)
