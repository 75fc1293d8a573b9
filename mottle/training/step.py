"""The contract between the training loop and the code that takes its steps."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from mottle.errors import MottleError
from mottle.scene.camera import Camera

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-15  # gradients of a mean over a million pixels are tiny, and the usual 1e-8 would damp them

# One row per step, fixed before training starts, so that a GPU can run many steps without the host.
# Adam moves a value by rate * m / (sqrt(v) + EPSILON): the rates include its bias correction.
PLAN_ROW = np.dtype(
    [
        ("view", np.int32),  # index of the target to fit
        ("sh_degree", np.int32),
        ("means_rate", np.float32),
        ("scales_rate", np.float32),
        ("rotations_rate", np.float32),
        ("opacities_rate", np.float32),
        ("base_color_rate", np.float32),  # the first spherical-harmonic coefficient
        ("harmonics_rate", np.float32),  # all the others
        ("opacity_penalty", np.float32),  # the loss gains this times the mean opacity
        ("scale_penalty", np.float32),  # and this times the mean scale
    ]
)


class Target(NamedTuple):
    camera: Camera  # relative to the scene's origin
    photo: Tensor  # [H, W, 3] uint8 on the training device, already over the background


class Problem(NamedTuple):
    targets: Sequence[Target]
    background: tuple[float, float, float]
    plan: np.ndarray  # [steps] of PLAN_ROW


class DivergedError(MottleError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The loss stopped being finite at step {step + 1}. "
            "Check the capture's poses and points with `mottle info`, or try another --seed."
        )


class Step(Protocol):
    """Built from a `TrainingState` and a `Problem`. Between calls the state's rows may change."""

    def advance(self, until: int) -> float:
        """Take steps until `state.step == until`, and return their mean photometric loss.

        A step whose loss is not finite changes no Gaussian and raises `DivergedError`.
        """
