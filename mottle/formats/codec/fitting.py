"""Fits the linear models that a file stores. Only the encoder does this, so it may use floating point."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mottle.formats.codec.fixed import LARGEST_BIAS, LARGEST_WEIGHT, ONE, WEIGHT_BITS, Model

SAMPLE_SIZE = 20_000
_ROWS_PER_WEIGHT = 20  # with fewer, a weight costs more than it saves
_RIDGE = 1e-4
_SCORING_ROUNDS = 6
_LARGEST_RATIO = 20.0  # times its expected size; a larger value pulls no harder


class _Design:
    """A sample of the features, centred and in units of ONE. It is small, so it is fitted on the CPU."""

    def __init__(self, features: Sequence[Tensor]) -> None:
        self._stride = len(features[0]) // SAMPLE_SIZE + 1
        matrix = torch.stack([feature[:: self._stride] for feature in features]).cpu().double() / ONE
        self.centers = matrix.mean(dim=1)
        self.matrix = (matrix - self.centers[:, None]) * (matrix.shape[1] >= _ROWS_PER_WEIGHT * len(features))

    def sample(self, values: Tensor) -> Tensor:
        return values[:: self._stride].cpu().double()

    def inverse(self) -> Tensor:
        """[F, S] takes targets to their least-squares slopes."""
        shares = self.matrix / self.matrix.shape[1]
        return (shares @ self.matrix.T + _RIDGE * torch.eye(len(shares))).inverse() @ shares

    def model(self, middle: Tensor, slopes: Tensor) -> Model:
        """The integers for a line that has the value `middle` at the features' centres."""
        weights = (slopes * 2**WEIGHT_BITS).round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        bias = ONE * (middle - weights @ self.centers / 2**WEIGHT_BITS)
        return [int(bias.round().clamp(-LARGEST_BIAS, LARGEST_BIAS)), *map(int, weights.tolist())]


def fit_line(features: Sequence[Tensor], targets: Tensor) -> Model:
    """The model that is nearest to `targets` [N] in least squares."""
    design = _Design(features)
    wanted = design.sample(targets) / ONE
    return design.model(wanted.mean(), design.inverse() @ wanted)


def fit_log(features: Sequence[Tensor], sizes: Tensor, power: float = 1.0) -> Model:
    """A model of ONE * log2(m^power), where m is the expected value of the positive `sizes` [N].

    This is gamma regression. A line through the logarithms would give their geometric mean instead.
    """
    design = _Design(features)
    logs = design.sample(sizes).log()
    inverse = design.inverse()
    middle, slopes = logs.mean(), inverse @ logs
    for _ in range(_SCORING_ROUNDS):
        ratios = (logs - middle - slopes @ design.matrix).exp().clamp_max(_LARGEST_RATIO)
        middle, slopes = middle + ratios.mean().log(), slopes + inverse @ (ratios / ratios.mean())
    return design.model(middle * power / math.log(2), slopes * power / math.log(2))


def best_steps(sensitivities: Tensor, lambda_: float, widest: Tensor | float) -> Tensor:
    """Those at which one more bit would save just `lambda_` in error, eased into the `widest` that are allowed."""
    return (sensitivities * (math.log(2) / (6 * lambda_)) + widest**-2).rsqrt()
