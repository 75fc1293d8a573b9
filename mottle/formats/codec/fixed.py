"""Fixed-point arithmetic. All that chooses a probability goes through here, so that every machine agrees."""

from collections.abc import Sequence

import torch
from torch import Tensor

FRACTION_BITS = 10
ONE = 1 << FRACTION_BITS
LARGEST = 2**15 - 1  # of a column's values
WEIGHT_BITS = 8  # fractional
# With a dozen features below 2^16, these keep a model's sum within 32 bits.
LARGEST_WEIGHT, LARGEST_BIAS = 2**11 - 1, 2**20 - 1

Model = Sequence[int]  # a bias, then a weight for each feature


def log2(values: Tensor) -> Tensor:
    """ONE times the base-2 logarithm of integers from 1 to 2^24, linear between the powers of two.

    A float32 holds such an integer exactly, and its bits are the exponent followed by that straight line.
    """
    return (values.float().view(torch.int32) >> (23 - FRACTION_BITS)) - 127 * ONE


def exp2(logs: Tensor) -> Tensor:
    """The inverse of `log2`, rounded down, for `logs` from 0 to 20 * ONE."""
    return (
        (logs & (ONE - 1))
        .add_(ONE)
        .bitwise_left_shift_(logs >> FRACTION_BITS)
        .bitwise_right_shift_(FRACTION_BITS)
    )


def evaluate(model: Model, features: Sequence[Tensor]) -> Tensor:
    """[N] the bias plus the weighted sum of `features`, each [N] int32."""
    total = torch.full_like(features[0], model[0] << WEIGHT_BITS)
    for weight, feature in zip(model[1:], features, strict=True):
        if weight:
            total.add_(feature, alpha=weight)
    return total.bitwise_right_shift_(WEIGHT_BITS)


def zigzag(signed: Tensor) -> Tensor:
    """0, -1, 1, -2, ... as 0, 1, 2, 3, ..., in int32."""
    return (signed << 1) ^ (signed >> 31)


def unzigzag(unsigned: Tensor) -> Tensor:
    return (unsigned >> 1).bitwise_xor_((unsigned & 1).neg_())
