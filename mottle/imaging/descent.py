"""Adam on the squared error of a table of 2D Gaussians. A step reads nothing on the host."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.imaging.picture import COLOR, LOG_SCALES, POSITION, SHAPE_ROWS, Ellipses, breadths
from mottle.imaging.replay import Replay
from mottle.rasterizer.additive.stages import FEATURES, Adder, geometry_of

BETAS, EPSILON = (0.85, 0.95), 1e-8  # a short memory, since the errors change as Gaussians are added
SHRINKAGE = 1e-3  # on the colours, against large pairs that cancel, and then round badly


class Descent:
    """Every tensor keeps its address, so change them only in place."""

    def __init__(self, target: Tensor, count: int, log_scales: tuple[float, float], adder: Adder) -> None:
        """`target` is [C, H, W], and `log_scales` the least and the most that a Gaussian may have."""
        channels, height, width = target.shape
        rows = SHAPE_ROWS + channels
        self.residual = -target  # of the last step: what was drawn, less the target
        self.alive = target.new_zeros(count, 1)  # 1 or 0
        self.learning_rates = target.new_zeros(rows, 1)
        self._state = target.new_zeros(3 * rows + 1, count)
        self.table, self._first, self._second, self._ages = self._state.split(rows)
        self._target, self._adder = target, adder
        self._low, self._high = (target.new_full((rows, 1), limit) for limit in (-torch.inf, torch.inf))
        self._low[POSITION], self._high[POSITION] = 0, target.new_tensor([[width], [height]])
        self._low[LOG_SCALES], self._high[LOG_SCALES] = log_scales
        self._replay = Replay(adder, target.device)

    def add(self, first: int, table: Tensor) -> None:
        """Bring Gaussians to life, from column `first` on."""
        columns = slice(first, first + table.shape[1])
        self._state[:, columns] = 0
        self.table[:, columns], self.alive[columns] = table, 1

    def run(self, steps: int) -> None:
        """If the tile pairs outgrow their buffers on the way, the steps are taken again."""
        before = self._state.clone()
        while True:
            for _ in range(steps):
                self._replay(self._step)
            if self._replay.held():
                return
            self._state.copy_(before)

    def _step(self) -> None:
        table, ellipses = self.table, Ellipses.of(self.table)
        x, y = table[POSITION]
        geometry = geometry_of(x, y, ellipses.xy, ellipses.yy, ellipses.first * ellipses.second) * self.alive
        features = pad(table[COLOR].T, (0, FEATURES - len(self._target))).contiguous()
        self._adder.add(geometry, features, self.residual)
        self.residual.sub_(self._target)

        sums = self._adder.add_grad(geometry, features, self.residual).T
        by_color = sums[SHAPE_ROWS : len(table)].addcmul(table[COLOR], breadths(table), value=SHRINKAGE)
        grad = torch.cat([sums[POSITION], ellipses.table_grad(*sums[2:SHAPE_ROWS]), by_color])

        self._ages += 1
        self._first.lerp_(grad, 1 - BETAS[0])
        self._second.lerp_(grad.square_(), 1 - BETAS[1])
        first_share, second_share = (1 - (self._ages * math.log(beta)).exp() for beta in BETAS)
        spread = (self._second / second_share).sqrt_().add_(EPSILON).mul_(first_share)
        table.addcdiv_(self._first * self.learning_rates, spread, value=-1).clamp_(self._low, self._high)
