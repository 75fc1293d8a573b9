"""How Gaussians move and how long they last. Time runs from 0 at a clip's first frame to 1 at its last.

A moving scene has one more column, `motion`, whose rows hold

    time, log lifetime, travel_1 .. travel_K (3 each), turning_1 .. turning_R (4 each)

With d = t - time, and the functions f_k of the scene's `Basis`, a Gaussian at time t has

    centre      means + sum of travel_k f_k
    rotation    rotations + sum of turning_k f_k
    opacity     its own, times exp(-d^2 / (2 lifetime^2))
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError

MOST_TERMS = 32
FOREVER = 16.0  # the log lifetime of a still Gaussian. Training leaves the motion of such a row alone
LASTING = 8.0  # the log lifetime of one that moves and never fades
HIGHER_POWER_PACE = (
    0.2  # each power of d learns at this share of the last one's rate; see training/problem.py
)
REACH = 3.33  # lifetimes; farther from its time, even an opaque Gaussian is fainter than 1/255


@dataclass(frozen=True)
class Clip:
    """What the times 0 to 1 stand for."""

    frames: int = 30
    seconds: float = 1.0  # frames over the frame rate

    def __post_init__(self) -> None:
        if not (1 <= self.frames < 2**31 and 0 < self.seconds < math.inf):
            raise InputError(
                f"A clip cannot have {self.frames} frames in {self.seconds} s; both must be positive and finite."
            )

    @property
    def interval(self) -> float:
        """The time from one frame to the next."""
        return 1 / max(self.frames - 1, 1)


class Motion(NamedTuple):
    """Views of the parts of a `motion` column."""

    times: Tensor  # [N]
    log_lifetimes: Tensor  # [N] of the standard deviation in time
    travel: Tensor  # [N, K, 3] translation coefficients
    turning: Tensor  # [N, R, 4] rotation coefficients

    def joined(self) -> Tensor:
        parts = (
            self.times[:, None],
            self.log_lifetimes[:, None],
            self.travel.flatten(1),
            self.turning.flatten(1),
        )
        return torch.cat(parts, dim=1)


@dataclass(frozen=True)
class Basis:
    """The functions of time. The first is always d, so `travel_1` is a velocity.

    polynomial: d, d^2, d^3, ...
    fourier: d, sin(pi t), sin(2 pi t), ... Beside a trend, half periods let a clip end elsewhere than it began.
    """

    kind: Literal["polynomial", "fourier"] = "polynomial"
    terms: int = 1  # K
    turns: int = 0  # R: rotations use this many of the functions, from the first

    def __post_init__(self) -> None:
        if self.kind not in ("polynomial", "fourier"):
            raise InputError(f"There is no {self.kind!r} basis of motion; use 'polynomial' or 'fourier'.")
        if not (1 <= self.terms <= MOST_TERMS and 0 <= self.turns <= self.terms):
            raise InputError(
                f"A basis cannot have {self.terms} terms and {self.turns} turns; "
                f"give 1 to {MOST_TERMS} terms, and no more turns than terms."
            )

    @property
    def width(self) -> int:
        """Of the `motion` column."""
        return 2 + 3 * self.terms + 4 * self.turns

    def split(self, motion: Tensor) -> Motion:
        travel, turning = motion[:, 2:].split_with_sizes([3 * self.terms, 4 * self.turns], dim=1)
        rows = len(motion)
        return Motion(
            motion[:, 0], motion[:, 1], travel.view(rows, self.terms, 3), turning.view(rows, self.turns, 4)
        )

    def functions(self, time: float | Tensor, own_times: Tensor) -> Tensor:
        """[N, K] at one `time`, or at one for each row."""
        away, orders = (time - own_times)[:, None], torch.arange(1, self.terms + 1).to(own_times)
        if self.kind == "polynomial":
            return away.expand(-1, self.terms).cumprod(dim=1)
        waves = (
            torch.pi
            * orders[:-1]
            * torch.as_tensor(time, dtype=own_times.dtype, device=own_times.device).reshape(-1, 1)
        ).sin()
        return torch.cat([away, waves.expand(len(away), -1)], dim=1)

    def still(self, like: Tensor) -> Tensor:
        """[N, width] rows that neither move nor fade, one for each row of `like`."""
        motion = like.new_zeros(len(like), self.width)
        motion[:, 0], motion[:, 1] = 0.5, FOREVER
        return motion


LINEAR = Basis()  # exactly a 4D Gaussian in x, y, z and t; see xyzt.py
CUBIC = Basis("polynomial", 3, 1)  # as in Spacetime Gaussians


def check_time(time: float) -> float:
    try:
        if math.isfinite(time):
            return float(time)
    except TypeError:
        pass
    raise InputError(f"A time is {time!r}; give a number, from 0 for the first frame to 1 for the last.")
