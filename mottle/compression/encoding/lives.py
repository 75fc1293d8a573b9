"""Moments spread over each Gaussian's life within the clip, for averages of what its motion does to the pictures."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.codec.motion import power_of_two, stretches
from mottle.scene.motion import REACH, Basis, Motion

_BATCH = {"cpu": 2**20, "cuda": 2**26}  # values of functions


class Lives(NamedTuple):
    """Some rows at Q moments each."""

    rows: slice
    shares: Tensor  # [n, Q] of the row's squared effect on the pictures
    aways: Tensor  # [n, Q] from its own time, in lifetimes
    functions: Tensor  # [n, Q, K] times 2 to the power of their `stretches`
    slopes: Tensor  # [n, Q, K] of those, by the row's own time in its spans

    def mean(self, values: Tensor) -> Tensor:
        """[n] of `values` [n, Q]."""
        return (self.shares * values).sum(dim=1)

    def products(self, terms: int) -> Tensor:
        """[n, terms, terms] the mean product of each two functions, in float64."""
        functions = (self.functions[..., :terms] * self.shares.sqrt()[..., None]).double()
        return functions.mT @ functions


def lives_of(moves: Motion, basis: Basis, briefness: Tensor) -> Iterator[Lives]:
    """Batch after batch. A row's span of time is 2^-briefness."""
    count = 12 + 3 * basis.terms // 2
    places = (torch.arange(count, device=briefness.device) + 0.5) / count
    orders = torch.arange(basis.terms).to(places)
    size = _BATCH[briefness.device.type] // (count * basis.terms)
    for first in range(0, len(briefness), size):
        rows = slice(first, first + size)
        times, lifetimes = moves.times[rows, None], moves.log_lifetimes[rows, None].exp()
        start, end = ((times + side * REACH * lifetimes).clamp(0, 1) for side in (-1, 1))
        moments = start + (end - start) * places
        aways = ((moments - times) / lifetimes).clamp(-REACH, REACH)
        spans = (aways * lifetimes * power_of_two(briefness[rows, None]).float())[..., None]
        if basis.kind == "polynomial":
            capped = stretches(basis, briefness[rows], basis.terms) - briefness[rows, None] * (orders + 1)
            lower = spans.clamp(-REACH, REACH) ** orders * capped.exp2()[:, None]
            functions, slopes = lower * spans, lower * (orders + 1)
        else:
            functions = torch.cat([spans, (torch.pi * orders[1:] * moments[..., None]).sin()], dim=2)
            slopes = (orders == 0).to(places).expand_as(functions)
        yield Lives(rows, (-aways.square()).softmax(dim=1), aways, functions, slopes)
