"""What happens between steps: Gaussians that hardly move become still, and the anchors follow the others."""

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import LINEAR, Clip
from mottle.training.anchored.baking import baked
from mottle.training.anchored.keyframes import MIDDLE
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.skinning import nearest
from mottle.training.anchored.ties import Ties, stills_first
from mottle.training.density.control import Density
from mottle.training.state import TrainingState
from mottle.training.step import Problem


class AnchorControl:
    """A `Density` around another."""

    def __init__(
        self, density: Density, state: TrainingState, problem: Problem, skeleton: Skeleton, seed: int
    ) -> None:
        self._density, self._state, self._skeleton, self._seed = density, state, skeleton, seed
        self._steps, self.growing, self.event_steps = len(problem.plan), True, density.event_steps
        self._viewpoints = torch.stack([camera.position for camera in problem.cameras]).to(skeleton.anchors)
        self._focal = float(np.median([camera.fx for camera in problem.cameras]))

    def adjust(self) -> None:
        state = self._state
        if state.step >= self._skeleton.anchoring.stillness_from * self._steps:
            self._settle()
        self._density.growing = self.growing
        self._density.adjust()
        key = int(np.random.SeedSequence([self._seed, state.step, 2]).generate_state(1)[0])
        follow(state, self._skeleton, torch.Generator(state.parameters.device).manual_seed(key))

    def _settle(self) -> None:
        state, skeleton = self._state, self._skeleton
        rows = Ties.of(state.gaussians).rows
        tied = state.gaussians[rows]
        if len(tied) == 0:
            return
        scene = baked(tied, skeleton, Clip())
        still = self.pixels_travelled(scene) < skeleton.anchoring.least_travel
        assert tied.motion is not None
        tied.motion[still] = LINEAR.still(tied.means[:1])
        state.keep(stills_first(state.gaussians))

    def pixels_travelled(self, scene: Gaussians) -> Tensor:
        times = self._skeleton.keyframes.times
        functions = scene.basis.functions(times, torch.full_like(times, MIDDLE)).to(scene.means)
        paths = (functions - functions.mean(dim=0)) @ scene.moves.travel
        distances = nearest(scene.means, self._viewpoints, 1)[0][:, 0]
        return paths.norm(dim=2).amax(dim=1) * self._focal / distances


def follow(state: TrainingState, skeleton: Skeleton, generator: torch.Generator) -> None:
    """Scatter the anchors among the moving Gaussians, and tie those anew."""
    ties = Ties.of(state.gaussians)
    if len(ties.homes):
        moving = state.gaussians[ties.rows]
        ties.homes.copy_(moving.means.nan_to_num(0, 0, 0))
        skeleton.scatter(ties.homes, (ties.mobility * moving.opacities).nan_to_num(0) + 1e-6, generator)
