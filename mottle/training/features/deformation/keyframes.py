"""The times at which anchors are posed, and the curves of the scene's basis that pass through those poses.

Training draws the curves, not the poses that they were fitted to, so baking has nothing to lose.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.scene.motion import LINEAR, MOST_TERMS, Basis

MIDDLE = 0.5  # the own time of every Gaussian
_FRAMES_PER_TERM = 8  # one view tells too little of its instant; several must share each term
_FEWEST_TERMS = 6
_MOST_POWERS = 8  # the coefficients of more would cancel in float32


def basis_for(motion: str, frames: int) -> Basis:
    if motion == "linear":
        return LINEAR
    terms = min(max(frames // _FRAMES_PER_TERM, _FEWEST_TERMS), max(frames - 1, 1), MOST_TERMS)
    terms = terms if motion == "fourier" else min(terms, _MOST_POWERS)
    return Basis("fourier" if motion == "fourier" else "polynomial", terms, math.ceil(terms / 2))


class Keyframes:
    def __init__(self, basis: Basis, device: torch.device) -> None:
        self.basis, self._device = basis, device
        even = torch.linspace(0, 1, basis.terms + 1, dtype=torch.float64)
        # A polynomial through evenly spaced points would swing wildly near its ends.
        self.times = even if basis.kind == "fourier" else (1 - (torch.pi * even).cos()) / 2
        functions = self._functions(self.times)
        self._fits = [torch.linalg.pinv(functions[:, : 1 + count]) for count in (basis.terms, basis.turns)]

    def weights(self, times: Tensor) -> Tensor:
        """[T, 16, S] what each keyframe counts for in each value of a pose at `times`."""
        functions = self._functions(times.double().cpu())
        travel, turning = (functions[:, None, : len(fit)] @ fit for fit in self._fits)
        return (
            torch.cat([travel.expand(-1, 12, -1), turning.expand(-1, 4, -1)], dim=1).float().to(self._device)
        )

    def coefficients(self, poses: Tensor) -> tuple[Tensor, Tensor]:
        """[16, 1 + terms, A] and [16, 1 + turns, A] of `poses` [16, S, A]: a constant, then the basis."""
        travel, turning = ((fit.to(self._device) @ poses.double()).float() for fit in self._fits)
        return travel, turning

    def _functions(self, times: Tensor) -> Tensor:
        return pad(self.basis.functions(times, torch.full_like(times, MIDDLE)), (1, 0), value=1.0)
