"""Fits the linear models that a file stores. Only the encoder does this, so it may use floating point."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec.fixed import LARGEST_BIAS, LARGEST_WEIGHT, ONE, WEIGHT_BITS, Model

SAMPLE_SIZE = 12_000
_ROWS_PER_WEIGHT = 20  # with fewer, a weight costs more than it saves
_RIDGE = 1e-4
_SCORING_ROUNDS = 6
_LARGEST_RATIO = 20.0  # times its expected size; a larger value pulls no harder


class _Design:
    """A sample of the features, centred and in units of ONE, and of the values to fit.

    A file takes over a hundred fits, which are so small that NumPy on one core beats any launch or thread.
    """

    def __init__(self, features: Sequence[Tensor], values: Tensor) -> None:
        sample = slice(None, None, len(values) // SAMPLE_SIZE + 1)
        table = torch.stack([feature[sample] for feature in features]).cpu().numpy()
        self.values = values[sample].cpu().numpy().astype(np.float64)
        self._centers = table.mean(axis=1) / ONE
        self.matrix = table * (1 / ONE)
        self.matrix -= self._centers[:, None]
        if len(self.values) < _ROWS_PER_WEIGHT * len(features):
            self.matrix[:] = 0
        moments = np.stack([self.matrix @ row for row in self.matrix]) / len(self.values)
        self._inverse = np.linalg.inv(moments + _RIDGE * np.eye(len(features))) / len(self.values)

    def slopes(self, targets: np.ndarray) -> np.ndarray:
        """[F] in least squares."""
        return self._inverse @ (self.matrix @ targets)

    def model(self, middle: float, slopes: np.ndarray) -> Model:
        """The integers for a line that has the value `middle` at the features' centres."""
        weights = (slopes * 2**WEIGHT_BITS).round().clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        bias = ONE * (middle - weights @ self._centers / 2**WEIGHT_BITS)
        return [int(bias.round().clip(-LARGEST_BIAS, LARGEST_BIAS)), *map(int, weights.tolist())]


def fit_line(features: Sequence[Tensor], targets: Tensor) -> Model:
    """The model that is nearest to `targets` [N] in least squares."""
    design = _Design(features, targets)
    return design.model(design.values.mean() / ONE, design.slopes(design.values) / ONE)


def fit_log(features: Sequence[Tensor], sizes: Tensor, power: float = 1.0) -> Model:
    """A model of ONE * log2(m^power), where m is the expected value of the positive `sizes` [N].

    This is gamma regression. A line through the logarithms would give their geometric mean instead.
    """
    design = _Design(features, sizes)
    logs = np.log(design.values)
    middle, slopes = logs.mean(), design.slopes(logs)
    for _ in range(_SCORING_ROUNDS):
        ratios = np.exp(np.minimum(logs - middle - slopes @ design.matrix, math.log(_LARGEST_RATIO)))
        mean = ratios.mean()
        middle, slopes = middle + math.log(mean), slopes + design.slopes(ratios) / mean
    return design.model(middle * power / math.log(2), slopes * power / math.log(2))


def best_steps(sensitivities: Tensor, lambda_: float, widest: Tensor | float) -> Tensor:
    """Those at which one more bit would save just `lambda_` in error, eased into the `widest` that are allowed."""
    return (sensitivities * (math.log(2) / (6 * lambda_)) + widest**-2).rsqrt()
