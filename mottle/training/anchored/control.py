"""What happens between steps: Gaussians that hardly move become still, and the anchors follow the others."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import FOREVER, LINEAR, Clip
from mottle.training.anchored.baking import baked
from mottle.training.anchored.keyframes import MIDDLE
from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.skinning import nearest
from mottle.training.anchored.ties import Ties, stills_first, tie
from mottle.training.data import frame
from mottle.training.densify.control import Density
from mottle.training.distributed.dealing import scattered
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows
from mottle.training.step import Problem

Search = Callable[
    [int, torch.Generator], Gaussians
]  # at most so many seeds on what the scene lacks; the leader's

_FOUND_SHARES = (0.05, 0.3)  # of the budget: the room that a search may take from others, and the most in all
_MOBILITY_POWER = 4  # a background is large, and would draw the anchors with the little mobility that it has


class AnchorControl:
    """A `Density` around another."""

    def __init__(
        self,
        density: Density,
        state: TrainingState,
        problem: Problem,
        skeleton: Skeleton,
        search: Search | None,
        seed: int,
    ) -> None:
        self._density, self._state, self._skeleton = density, state, skeleton
        self._search, self._seed, self.growing = search, seed, True
        self._viewpoints = frame.positions_of(problem.cameras).unique(dim=0).to(skeleton.anchors)
        self._focal = float(np.median([camera.fx for camera in problem.cameras]))

        steps, anchoring = len(problem.plan), skeleton.anchoring
        self._search_steps = {round(anchoring.search_at * steps)} if search else set()
        self._settling_steps = {round(share * steps) for share in anchoring.settling}
        self.event_steps = sorted({*density.event_steps, *self._search_steps, *self._settling_steps})

    def adjust(self) -> None:
        state = self._state
        key = int(np.random.SeedSequence([self._seed, state.step, 2]).generate_state(1)[0])
        generator = torch.Generator(state.parameters.device).manual_seed(key)
        try:
            if state.step in self._settling_steps:
                self._settle()
            if state.step in self._density.event_steps:
                self._density.growing = self.growing
                self._density.adjust()
            if state.step in self._search_steps:
                self._sow(generator)
        finally:  # if memory ran out before the rows were sorted, still ones lie among the others
            mobility = Ties.of(state.gaussians).mobility
            mobility.masked_fill_(mobility >= FOREVER, 0)
        if state.step in self._density.event_steps or state.step in self._search_steps:
            follow(state, self._skeleton, generator)

    def _settle(self) -> None:
        state = self._state
        tied = state.gaussians[Ties.of(state.gaussians).rows]
        assert tied.motion is not None
        if len(tied):
            tied.motion[self._pixels_travelled() < self._skeleton.anchoring.least_travel] = LINEAR.still(
                tied.means[:1]
            )
            state.keep(stills_first(state.gaussians))

    def _sow(self, generator: torch.Generator) -> None:
        state, (least, most) = self._state, _FOUND_SHARES
        assert self._search
        ranks, room = state.ranks, state.capacity - state.count
        wanted = ranks.total(int(np.clip(room, least * state.capacity, most * state.capacity)))
        seeds = scattered(ranks, self._search(wanted, generator))
        if ranks.total(len(seeds)) == 0:
            return
        idle = self._pixels_travelled() < self._skeleton.anchoring.idle_travel
        Ties.of(state.gaussians).mobility.masked_fill_(idle, 0)
        if len(seeds) > room:
            state.keep(state.gaussians.opacity_logits.argsort()[len(seeds) - room :].sort().values)
        state.append(Rows.fresh(tie(seeds)))

    def _pixels_travelled(self) -> Tensor:
        """[M] how far each tied row strays from its mean place, as the nearest camera would see that."""
        tied, times = self._state.gaussians, self._skeleton.keyframes.times
        scene = baked(tied[Ties.of(tied).rows], self._skeleton, Clip())
        functions = scene.basis.functions(times, torch.full_like(times, MIDDLE)).to(scene.means)
        paths = (functions - functions.mean(dim=0)) @ scene.moves.travel
        return (
            paths.norm(dim=2).amax(dim=1) * self._focal / nearest(scene.means, self._viewpoints, 1)[0][:, 0]
        )


def follow(state: TrainingState, skeleton: Skeleton, generator: torch.Generator) -> None:
    """Scatter the anchors among the moving Gaussians, and tie those anew."""
    ties = Ties.of(state.gaussians)
    if state.ranks.total(len(ties.homes)):
        moving = state.gaussians[ties.rows]
        ties.homes.copy_(moving.means.nan_to_num(0, 0, 0))
        chances = (ties.mobility**_MOBILITY_POWER * moving.opacities).nan_to_num(0) + 1e-6
        skeleton.scatter(ties.homes, chances, generator)
