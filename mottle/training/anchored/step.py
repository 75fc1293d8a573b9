"""A step that poses the Gaussians, lets a static scene's fused step draw and train them, and learns the motion.

The fused step trains all of a still row, and the size, opacity and colour of a moving one. Of a moving row's
centre and rotation it gets posed values with empty moments, from which their gradient is read afterwards.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.training.anchored.skeleton import Skeleton
from mottle.training.anchored.skinning import changes, changes_grad
from mottle.training.anchored.ties import MOBILITY, Ties
from mottle.training.optim import moments
from mottle.training.optim.schedule import bias_correction
from mottle.training.optim.state import TrainingState
from mottle.training.step import BETA1, BETA2, EPSILON, Problem, Step
from mottle.training.stepping import adam_step

_PARTS = (3, 4, 1)  # of a moving row's values: centre, rotation and mobility


class AnchoredStep:
    def __init__(
        self,
        state: TrainingState,
        problem: Problem,
        skeleton: Skeleton,
        fused: Callable[[TrainingState, Problem], Step] = adam_step,
    ) -> None:
        self._state, self._plan, self._skeleton = state, problem.plan, skeleton
        self._posed = replace(
            state,
            parameters=replace(state.parameters, motion=None),
            moments=state.moments._replace(motion=state.moments.motion.new_empty(state.capacity, 0)),
        )
        self._fused = fused(self._posed, problem)
        self._blends = skeleton.keyframes.weights(
            torch.tensor([camera.time or 0.0 for camera in problem.cameras])
        )

        self._network_rates, mobility = skeleton.anchoring.rates(len(self._plan), skeleton.primed)
        mobility = mobility * bias_correction(np.arange(1, len(self._plan) + 1))
        rates = np.stack([self._plan["means_rate"], self._plan["rotations_rate"], mobility], axis=1)
        self._rates = torch.from_numpy(rates.repeat(_PARTS, axis=1)[..., None]).to(self._blends)

    def advance(self, until: int) -> float:
        state, posed, ties = self._state, self._posed, Ties.of(self._state.gaussians)
        posed.count, posed.step = state.count, state.step
        if state.ranks.total(len(ties.homes)) == 0:
            try:
                return self._fused.advance(until)
            finally:
                state.step = posed.step
        movers, losses = _Movers(state, ties, self._skeleton), []
        try:
            while state.step < until:
                losses.append(self._step(movers))
                state.step += 1
        finally:
            movers.put_back()
        return math.fsum(losses) / max(len(losses), 1)

    def _step(self, movers: "_Movers") -> float:
        skeleton, step = self._skeleton, self._state.step
        with torch.enable_grad():
            weights = skeleton.weights.detach().requires_grad_()
            poses = (self._blends[self._plan["view"][step], :, None] @ skeleton.key_poses(weights))[:, 0]
            strain = skeleton.anchoring.rigidity / self._state.ranks.size * skeleton.strain(poses)
        placements, mobility = movers.values[:7], movers.values[7:]
        blended = movers.binding.blend(poses.detach())
        change = changes(blended, placements)
        movers.pose(placements.addcmul(mobility, change))

        loss = self._fused.advance(step + 1)

        grad = movers.posed_grad()
        by_blended, by_placements = changes_grad(blended, placements, mobility * grad)
        by_poses = movers.binding.collect(by_blended).nan_to_num(
            0, 0, 0
        )  # one wild row must not stop the network
        with torch.enable_grad():  # as one number: given output gradients, torch would import sympy
            (by_weights,) = torch.autograd.grad((poses * by_poses).sum() + strain, weights)
        skeleton.learn(by_weights, float(self._network_rates[step]), step + 1)
        movers.learn(
            torch.cat([grad + by_placements, (grad * change).sum(dim=0, keepdim=True)]), self._rates[step]
        )
        return loss


class _Movers:
    """The moving rows' own values [8, M] and moments, held aside while the state has posed ones in their place."""

    def __init__(self, state: TrainingState, ties: Ties, skeleton: Skeleton) -> None:
        gaussians, words = state.rows.only(ties.rows)
        assert gaussians.motion is not None
        self._columns = gaussians.means, gaussians.rotations, gaussians.motion[:, MOBILITY]
        self._words = words.means, words.rotations, words.motion[:, MOBILITY]
        self.binding = skeleton.bind(ties.homes)
        self.values = _gathered(self._columns)
        self._first, self._second = moments.unpack(_gathered(self._words))

    def pose(self, placements: Tensor) -> None:
        _scatter(placements, self._columns[:2])
        for words in self._words[:2]:
            words.zero_()

    def posed_grad(self) -> Tensor:
        return moments.only_gradient(_gathered(self._words[:2])).nan_to_num_(0, 0, 0)

    def learn(self, grad: Tensor, rates: Tensor) -> None:
        """Adam, on the rows that reached a pixel."""
        seen = grad[:3].abs().sum(dim=0).sign()
        self._first.lerp_(grad, (1 - BETA1) * seen)
        self._second.lerp_(grad.square(), (1 - BETA2) * seen)
        self.values.addcdiv_(self._first * (rates * seen), self._second.sqrt().add_(EPSILON), value=-1)
        self.values[7].clamp_(0, 1)

    def put_back(self) -> None:
        _scatter(self.values, self._columns)
        _scatter(moments.pack(self._first, self._second), self._words)


def _gathered(columns: tuple[Tensor, ...]) -> Tensor:
    return torch.cat([column.T for column in columns]).contiguous()


def _scatter(values: Tensor, columns: tuple[Tensor, ...]) -> None:
    for column, part in zip(columns, values.split_with_sizes(_PARTS[: len(columns)]), strict=True):
        column.copy_(part.T)
