"""The damped normal equations of one subset of the views: (J^T W J + damping M) x = -J^T g."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mottle.rasterizer.jacobian import Jacobian, Sight
from mottle.training.lm.cache import Linearized, ViewCache
from mottle.training.lm.pcg import conjugate_gradients
from mottle.training.lm.tuning import Reach
from mottle.training.lm.unknowns import Unknowns

_LEAST_DIAGONAL = 1e-30  # of a value that no view depends on; its right-hand side is zero, and so is its step
_MOST_DIAGONAL = 1e30


class System:
    def __init__(self, jacobian: Jacobian, unknowns: Unknowns, budget: int) -> None:
        self._jacobian, self._unknowns = jacobian, unknowns
        self.cache = ViewCache(jacobian, unknowns.scene, budget)
        self.gradient, self.diagonal = unknowns.zeros(), unknowns.zeros()

    def add(self, sight: Sight, gradient: Tensor, weights: Tensor) -> None:
        jacobian, unknowns = self._jacobian, self._unknowns
        scene, shapes = unknowns.scene, unknowns.shapes
        shown = jacobian.add_diagonal(scene, sight, weights, unknowns.columns(self.diagonal), shapes)
        jacobian.pull(scene, sight, gradient, unknowns.columns(self.gradient), shapes)
        self.cache.add(Linearized(sight, weights, shown))

    def solve(self, damping: float, reach: Reach) -> Iterator[Tensor]:
        """Steps whose sum tends to x. It uses up the gradient, and turns the diagonal into M.

        M, which also preconditions, is the diagonal of J^T W J plus |gradient| / reach. The second term holds
        back just those values that the views barely show, which the first leaves free to fly off.
        """
        unknowns, right = self._unknowns, self.gradient.neg_().nan_to_num_(0, 0, 0)
        unknowns.clear_fixed(right)
        for diagonal, slope, limit in unknowns.with_limits(reach, self.diagonal, right):
            diagonal.addcdiv_(slope.abs(), limit)
        self.diagonal.nan_to_num_(_MOST_DIAGONAL).clamp_(_LEAST_DIAGONAL, _MOST_DIAGONAL)

        def multiply(direction: Tensor, product: Tensor) -> None:
            torch.mul(self.diagonal, direction, out=product).mul_(damping)
            given, sums = unknowns.columns(direction), unknowns.columns(product)
            for sight, weights in self.cache:
                image = self._jacobian.push(unknowns.scene, sight, given, weights, unknowns.shapes)
                self._jacobian.pull(unknowns.scene, sight, image, sums, unknowns.shapes)
            unknowns.clear_fixed(product)

        return conjugate_gradients(multiply, right, self.diagonal)
