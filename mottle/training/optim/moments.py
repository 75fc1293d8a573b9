"""Adam's two moments in one 32-bit word per value, which cuts an update's traffic and memory by a third.

    bits 31-18   the first moment:  sign, 8 bits of exponent, 5 of fraction
    bits 17-0    the second moment:       8 bits of exponent, 10 of fraction

Both keep the range of float32. With 10 bits a decay of 0.001 is always over half a unit in the last place,
so the second moment still falls when rounded to nearest; in bfloat16 it would freeze. No random rounding is
needed, and a checkpoint holds the values exactly. cpu/adam.py and cuda/adam.cuh mirror this.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

BETA1 = 0.8  # a Gaussian changes faster in a short run than the usual 0.9 can follow
BETA2 = 0.999
EPSILON = 1e-15  # gradients of a mean over a million pixels are tiny, and the usual 1e-8 would damp them

SECOND_BITS = 18
SECOND_MASK = 2**SECOND_BITS - 1
SECOND_SHIFT = 31 - SECOND_BITS  # from its place in the word to its place in a float32


class AdamSettings(NamedTuple):
    beta1: float = BETA1
    beta2: float = BETA2
    epsilon: float = EPSILON

    def bias_correction(self, taken: np.ndarray) -> np.ndarray:
        """The factor on a learning rate, after so many steps."""
        return np.sqrt(1 - self.beta2**taken) / (1 - self.beta1**taken)


PER_GAUSSIAN = AdamSettings()
# A view is visited once in hundreds of steps, so its moments must forget much sooner than a Gaussian's.
PER_VIEW = AdamSettings(0.6, 0.95, 1e-12)
GLOBAL = AdamSettings(0.9, 0.99, 1e-12)


def moved_moments(
    first: Any, second: Any, gradient: Any, square: Any, beta1: float, beta2: float
) -> tuple[Any, Any]:
    """After one more gradient and its square. It serves NumPy's arrays and the CPU kernels' lanes."""
    return beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * square


def pack(first: Tensor, second: Tensor) -> Tensor:
    """int32 words from float32 moments, rounded to nearest."""
    high = (first.view(torch.int32) + 2 ** (SECOND_BITS - 1)) & ~SECOND_MASK
    low = (second.view(torch.int32) + 2 ** (SECOND_SHIFT - 1)) >> SECOND_SHIFT & SECOND_MASK
    return high | low


def unpack(words: Tensor) -> tuple[Tensor, Tensor]:
    return first_of(words), second_of(words)


def first_of(words: Tensor) -> Tensor:
    return (words & ~SECOND_MASK).view(torch.float32)


def second_of(words: Tensor) -> Tensor:
    return ((words & SECOND_MASK) << SECOND_SHIFT).view(torch.float32)


def only_gradient(words: Tensor) -> Tensor:
    """The gradient that these moments have seen, if they have seen just one."""
    first, second = unpack(words)
    return first.sign() * (second / (1 - BETA2)).sqrt()
