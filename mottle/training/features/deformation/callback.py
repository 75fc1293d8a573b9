"""What happens between steps: Gaussians that hardly move become still, and the control points follow the others."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Clip
from mottle.training.data import frame
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.distributed.sharding import scattered
from mottle.training.feature import Callback
from mottle.training.features.deformation.attributes import HOME, MOBILITY, MOVES, MovingRows
from mottle.training.features.deformation.baking import baked
from mottle.training.features.deformation.control_points import ControlPoints
from mottle.training.features.deformation.keyframes import MIDDLE
from mottle.training.features.deformation.skinning import nearest
from mottle.training.optim.state import TrainingState
from mottle.training.paging.host_store import Rows
from mottle.training.problem import Problem

Search = Callable[[int, torch.Generator], Gaussians]  # at most so many, on what the scene lacks; the leader's

_FOUND_SHARES = (0.05, 0.3)  # of the budget: the room that a search may take from others, and the most in all
_MOBILITY_POWER = (
    4  # a background is large, and would draw the control points with the little mobility that it has
)


class DeformationCallbacks:
    def __init__(
        self, state: TrainingState, problem: Problem, control_points: ControlPoints, seed: int
    ) -> None:
        self._state, self._control_points, self._seed, self._steps = (
            state,
            control_points,
            seed,
            len(problem.schedule),
        )
        self._viewpoints = frame.positions_of(problem.cameras).unique(dim=0).to(control_points.anchors)
        self._focal = float(np.median([camera.fx for camera in problem.cameras]))

    def all(self, densifications: Sequence[int], search: Search | None) -> list[Callback]:
        settings, state = self._control_points.settings, self._state
        searches = [round(settings.search_at * self._steps)] if search else []
        return [
            Callback(
                sorted({round(share * self._steps) for share in settings.settling}),
                self._settle,
                optional=True,
            ),
            Callback(searches, lambda: self._add_found(search), optional=True),
            Callback(
                sorted({*densifications, *searches}),
                lambda: follow(state.gaussians, self._control_points, self._generator(3), state.ranks),
            ),
        ]

    def _generator(self, purpose: int) -> torch.Generator:
        key = int(np.random.SeedSequence([self._seed, self._state.step, purpose]).generate_state(1)[0])
        return torch.Generator(self._state.parameters.device).manual_seed(key)

    def _settle(self) -> None:
        self._state.gaussians.attributes[MOVES][
            self._rows_within(self._control_points.settings.least_travel)
        ] = 0

    def _add_found(self, search: Search | None) -> None:
        assert search
        state, (least, most) = self._state, _FOUND_SHARES
        ranks, room = state.ranks, state.budget - state.count
        wanted = ranks.total(int(np.clip(room, least * state.budget, most * state.budget)))
        found = scattered(ranks, search(wanted, self._generator(2)))
        if ranks.total(len(found)) == 0:
            return
        state.gaussians.attributes[MOBILITY][self._rows_within(self._control_points.settings.idle_travel)] = 0
        if len(found) > room:
            state.keep(state.gaussians.opacity_logits.argsort()[len(found) - room :].sort().values)
        state.append(Rows.fresh(state.completed(found)))

    def _rows_within(self, pixels: float) -> Tensor:
        """The moving rows that stray less far from their mean place, as the nearest camera would see that."""
        gaussians, times = self._state.gaussians, self._control_points.keyframes.times
        rows = MovingRows.of(gaussians).rows
        if len(rows) == 0:
            return rows
        scene = baked(gaussians[rows], self._control_points, Clip())
        functions = scene.basis.functions(times, torch.full_like(times, MIDDLE)).to(scene.means)
        paths = (functions - functions.mean(dim=0)) @ scene.moves.travel
        distances = nearest(scene.means, self._viewpoints, 1)[0][:, 0]
        return rows[paths.norm(dim=2).amax(dim=1) * self._focal / distances < pixels]


def follow(
    gaussians: Gaussians, control_points: ControlPoints, generator: torch.Generator, ranks: Ranks = ALONE
) -> None:
    """Scatter the control points among the moving Gaussians, and bind those anew."""
    rows, mobility, _ = MovingRows.of(gaussians)
    if ranks.total(len(rows)):
        homes = gaussians.attributes[HOME].copy_(gaussians.means.nan_to_num(0, 0, 0))[rows]
        chances = (mobility**_MOBILITY_POWER * gaussians.opacities[rows]).nan_to_num(0) + 1e-6
        control_points.scatter(homes, chances, generator)
