"""One iteration: solve subsets of the views, merge their steps, search along the result, and keep it or not."""

import math
from collections.abc import Generator
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.jacobian import TILE, Sight
from mottle.training.lm.cache import least_bytes
from mottle.training.lm.objective import Objective
from mottle.training.lm.system import System
from mottle.training.lm.tuning import Tuning
from mottle.training.lm.unknowns import Unknowns

Result = TypeVar("Result")
Work = Generator[int, None, Result]  # yields how many passes over a view it has made since the last yield

_ON_FAILURE, _ON_SUCCESS = 8, 1 / 3  # factors on the damping; a run has few iterations to find it in


class IterationResult(NamedTuple):
    before: float  # mean loss of all views
    after: float  # the same as before, unless the step was accepted
    gain_ratio: float  # the searched views' decrease over what the model foretold
    damping: float  # for the next iteration

    @property
    def accepted(self) -> bool:
        return self.after < self.before


class Iteration:
    """The scene changes only after the last yield, and only if that lowers the loss of all views together."""

    def __init__(
        self,
        objective: Objective,
        unknowns: Unknowns,
        tuning: Tuning,
        damping: float,
        random: np.random.Generator,
    ) -> None:
        self._objective, self._unknowns, self._tuning = objective, unknowns, tuning
        self._damping, self._random = damping, random
        self._order = random.permutation(len(objective))
        self._losses: list[Tensor] = []

    @property
    def loss(self) -> float:
        """The mean of the views linearised so far."""
        return _total(self._losses) / len(self._losses)

    def run(self) -> Work[IterationResult]:
        change = yield from self.direction()
        length, gain_ratio = yield from self._search(change)
        before, tuning = self.loss, self._tuning
        after = (yield from self._loss(change, length, self._order)) / len(self._order)
        # A row that is not finite is not drawn, so the loss alone would not tell.
        if after < before < math.inf and change.isfinite().all():
            self._unknowns.move(change, length)
            factor = max(1 - (2 * min(max(gain_ratio, 0), 1) - 1) ** 3, _ON_SUCCESS)  # Nielsen's rule
        else:
            after, factor = before, _ON_FAILURE
        damping = min(max(factor * self._damping, tuning.least_damping), tuning.most_damping)
        return IterationResult(before, after, gain_ratio, damping)

    def direction(self) -> Work[Tensor]:
        """The mean of the subsets' solutions, each value weighted by its diagonal, and held within reach."""
        objective, unknowns, tuning = self._objective, self._unknowns, self._tuning
        merged, total = unknowns.zeros(), unknowns.zeros()
        system, subset_size = System(objective.jacobian, unknowns, tuning.cache_bytes), 0
        for sight, target in objective.sights(unknowns.scene, self._order):
            loss, gradient = objective.residuals.compare(sight, target)
            weights = objective.residuals.weights(sight, target)
            size = least_bytes(sight, weights)
            subset_size = subset_size or self._subset_size(size)
            if len(system.cache) == subset_size or not system.cache.has_room(size):
                yield from self._merge(system, merged, total)
                del system  # before the next takes as much memory
                system = System(objective.jacobian, unknowns, tuning.cache_bytes)
            system.add(self._sampled(sight), gradient, weights)
            self._losses.append(loss)
            yield 1
        yield from self._merge(system, merged, total)
        for part, limit in unknowns.with_limits(tuning.reach, merged.div_(total)):
            part.clamp_(-limit, limit)
        return merged

    def _subset_size(self, view_bytes: int) -> int:
        """As few subsets as the cache allows, of equal size. It leaves a tenth for views larger than this one."""
        most = max(int(0.9 * self._tuning.cache_bytes / view_bytes), 1)
        return math.ceil(len(self._order) / math.ceil(len(self._order) / most))

    def _sampled(self, sight: Sight) -> Sight:
        """Whole tiles are left out, as only that saves work. Both sides of the system shrink alike."""
        if self._tuning.pixel_share == 1:
            return sight
        draws = self._random.random((math.ceil(sight.height / TILE), math.ceil(sight.width / TILE)))
        return self._objective.jacobian.only_tiles(sight, torch.from_numpy(draws < self._tuning.pixel_share))

    def _merge(self, system: System, merged: Tensor, total: Tensor) -> Work[None]:
        for step in islice(system.solve(self._damping, self._tuning.reach), self._tuning.cg_iterations):
            merged.addcmul_(system.diagonal, step)
            yield len(system.cache)
        total.add_(system.diagonal)

    def _search(self, change: Tensor) -> Work[tuple[float, float]]:
        """The better of two lengths, and the gain ratio at the first.

        The first is the model's best, and the second that of a parabola through the loss at the first.
        """
        objective, unknowns = self._objective, self._unknowns
        jacobian, steps = objective.jacobian, unknowns.columns(change)
        views = self._random.permutation(self._order)[: self._tuning.searched(len(self._order))]
        sums = change.new_zeros(3, dtype=torch.float64)
        for sight, target in objective.sights(unknowns.scene, views):
            loss, gradient = objective.residuals.compare(sight, target)
            weights = objective.residuals.weights(sight, target)
            image = jacobian.push(
                unknowns.scene, sight, steps, jacobian.blank(sight).fill_(1), unknowns.shapes
            )
            sums += torch.stack([loss, (gradient * image).sum(), (weights * image.square()).sum()])
            yield 1
        start, slope, curvature = sums.tolist()

        first = _lowest_point(slope, curvature, 1.0)
        at_first = yield from self._loss(change, first, views)
        second = _lowest_point(slope, 2 * (at_first - start - slope * first) / first**2, first)
        at_second = yield from self._loss(change, second, views)
        foretold = slope * first + curvature * first**2 / 2
        return first if at_first < at_second else second, (
            at_first - start
        ) / foretold if foretold < 0 else 0.0

    def _loss(self, change: Tensor, length: float, views: np.ndarray) -> Work[float]:
        """Summed over `views`."""
        losses = []
        for sight, target in self._objective.sights(self._unknowns.moved(change, length), views):
            losses.append(self._objective.residuals.compare(sight, target)[0])
            yield 1
        return _total(losses)


def _total(losses: list[Tensor]) -> float:
    """Infinite if any is not finite."""
    return float(torch.stack(losses).double().sum().nan_to_num(math.inf, math.inf))


def _lowest_point(slope: float, curvature: float, near: float) -> float:
    """Of a parabola with that slope at zero, from a quarter of `near` to twice it."""
    if not -math.inf < slope < 0:
        return near / 2
    return min(max(-slope / curvature, near / 4), 2 * near) if curvature > 0 else 2 * near
