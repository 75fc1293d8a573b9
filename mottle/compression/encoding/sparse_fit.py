"""Finds the few weights that show a Gaussian's view-dependent colour to those who look at it.

A Gaussian that is seen from one side needs no harmonics, and one that is seen from a ring needs half of
them. So each has its own metric, the covariance of the basis over its viewpoints, and weights are chosen
one at a time to lower the error under that metric plus the lambda of their bits.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mottle.compression.importance import Sensitivity
from mottle.formats.codec import fixed
from mottle.formats.codec.colors import CHANNELS_FROM_RGB
from mottle.formats.codec.fixed import LARGEST, ONE
from mottle.formats.codec.groups import GROUP
from mottle.formats.codec.harmonics import BASIS_UNIT, Weights
from mottle.formats.codec.tools import Tools
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import C0, basis

# An anchor's error is the same in Gaussians that overlap, so it adds up faster than their own errors do.
COHERENCE = 10.0
# A weight of n steps is taken to cost FIRST_BITS + MORE_BITS * log2(n) more than a zero.
FIRST_BITS, MORE_BITS = 5.0, 2.5
LATE_BITS, CHROMA_BITS = 0.15, 1.5  # more for each later function, and for orange and green, which are rarer
SWEEPS = 3
SURE_SHARE = 0.002  # of a weight's error, which the other weights cannot make up for
_BATCH = {"cpu": 128 * GROUP, "cuda": 2**13 * GROUP}  # a descent takes 800 launches, whatever its size
_MOMENTS_AT_ONCE = 2**16  # rows, of which each borrows 10 kB
_SAMPLE_SIZE = 8192
_WILDEST = 30.0  # of a coefficient


class _Batch(NamedTuple):
    metric: Tensor  # [J, J, n], for J = K - 1 basis functions
    wanted: Tensor  # [J, 3, n] the weights that would be exact
    average: Tensor  # [J, n] each function over the viewpoints, less its own constant part


class SparseFit:
    """All that does not depend on lambda. Rows are in Morton order."""

    def __init__(self, gaussians: Gaussians, sensitivity: Sensitivity, tools: Tools) -> None:
        self._tools, self._degree = tools, gaussians.sh_degree
        self._viewpoints, self._size = sensitivity.viewpoints, _BATCH[gaussians.device.type]
        self._elsewhere = sensitivity.elsewhere if tools.view_metric else 1.0
        channels = gaussians.sh.clamp(-_WILDEST, _WILDEST) @ CHANNELS_FROM_RGB.T.to(gaussians.device)
        sample = slice(None, None, len(gaussians) // _SAMPLE_SIZE + 1)
        self.basis = self._choose_basis(
            gaussians.means[sample], sensitivity.colors[sample], channels[sample, 1:]
        )
        functions = self.basis.float() / BASIS_UNIT
        self.analysis = functions[:, 1:].T.inverse()  # [J, J] takes harmonics to weights

        self._batches, bases = [], []
        for first in range(0, len(gaussians), self._size):
            rows = slice(first, first + self._size)
            pieces = (each[rows].split(_MOMENTS_AT_ONCE) for each in (gaussians.means, sensitivity.colors))
            moments = (
                self._moments(means, seen, functions[:, 1:]) for means, seen in zip(*pieces, strict=True)
            )
            metric, average = map(torch.cat, zip(*moments, strict=True))
            wanted = self.analysis @ channels[rows, 1:]
            bases.append(channels[rows, 0] - functions[:, 0] @ wanted)
            parts = metric, wanted, average / C0 + functions[:, 0]
            self._batches.append(_Batch(*(part.movedim(0, -1).contiguous() for part in parts)))
        self._base = torch.cat(bases)
        self.stiffness = torch.cat([batch.metric.diagonal().mean(dim=1) for batch in self._batches])
        self._shared = [
            _pooled(self._batches[first : first + GROUP]) for first in range(0, len(bases), GROUP)
        ]

    def anchors(self, log_steps: Tensor, lambda_: float) -> Weights:
        parts = zip(self._shared, log_steps.split(self._size), strict=True)
        counts = torch.cat([_descend(*shared, _steps(logs), lambda_) for shared, logs in parts], dim=2)
        return Weights(_as_rows(counts) * self._tools.sh_anchors, log_steps)

    def members(self, anchors: Weights, log_steps: Tensor, lambda_: float) -> tuple[Weights, Tensor]:
        """The weights, and the base colours [N, 3] that make up for what they miss on average."""
        shared = weights_of(anchors).movedim(0, -1).split(self._size // GROUP, dim=2)
        counts, missed = [], []
        for batch, common, logs in zip(self._batches, shared, log_steps.split(self._size), strict=True):
            wanted = batch.wanted - common.repeat_interleave(GROUP, dim=2)[..., : len(logs)]
            chosen = _descend(batch.metric, wanted, _steps(logs), lambda_)
            missed.append(((wanted - chosen * _steps(logs)) * batch.average[:, None]).sum(dim=0).T)
            counts.append(_as_rows(chosen))
        return Weights(torch.cat(counts), log_steps), self._base + torch.cat(missed)

    def _moments(self, means: Tensor, weights: Tensor, functions: Tensor) -> tuple[Tensor, Tensor]:
        """Of `functions` [J, J] over the viewpoints: the weighted covariance [n, J, J] and mean [n, J]."""
        totals = weights.sum(dim=1, keepdim=True).clamp_min(1e-30)
        shares = (1 - self._elsewhere) * weights / totals
        directions = normalize(means[:, None] - self._viewpoints, dim=2)
        values = basis(directions, self._degree)[..., 1:] @ functions.T
        weighted = values * shares[..., None]
        average = weighted.sum(dim=1)
        squares = weighted.mT @ values + self._elsewhere * C0**2 * functions @ functions.T
        return (squares - average[:, :, None] * average[:, None]) * totals[..., None], average

    def _choose_basis(self, means: Tensor, weights: Tensor, channels: Tensor) -> Tensor:
        """Functions that are orthonormal under the mean metric, and ordered by how much is made of them."""
        identity = torch.eye(channels.shape[1], device=channels.device)
        if not self._tools.transform:
            return (BASIS_UNIT * pad(identity, (1, 0))).int()
        totals = weights.sum(dim=1).clamp_min(1e-30)
        metrics, averages = self._moments(means, weights, identity)
        metric = (metrics / totals[:, None, None]).mean(dim=0).cpu().double() / C0**2
        sizes, axes = torch.linalg.eigh(metric)
        whitening = axes / sizes.clamp_min(0.02).sqrt()
        whitened = whitening.inverse() @ (channels * totals[:, None, None].sqrt()).cpu().double()
        _, components = torch.linalg.eigh((whitened @ whitened.mT).mean(dim=0))
        functions = (whitening @ components.flip(1)).T.to(identity)
        constants = -functions @ averages.mean(dim=0) / C0
        whole = BASIS_UNIT * torch.cat([constants[:, None], functions], dim=1)
        return whole.round().clamp(-LARGEST, LARGEST).int()


def weights_of(weights: Weights) -> Tensor:
    """[n, J, 3] as floats."""
    return weights.counts.unflatten(1, (-1, 3)) * _steps(weights.log_steps)[:, None, None]


def _steps(log_steps: Tensor) -> Tensor:
    return fixed.exp2(log_steps) / ONE


def _as_rows(counts: Tensor) -> Tensor:
    return counts.flatten(0, 1).short().T.contiguous()


def _pooled(batches: list[_Batch]) -> tuple[Tensor, Tensor]:
    """For each group, its members' summed metric and the weights that serve them best together."""

    def total(values: Tensor) -> Tensor:
        return pad(values, (0, -values.shape[-1] % GROUP)).unflatten(-1, (-1, GROUP)).sum(dim=-1)

    metric = torch.cat([total(batch.metric) for batch in batches], dim=2)
    pulls = torch.cat([total(_apply(batch.metric, batch.wanted)) for batch in batches], dim=2)
    scale = metric.diagonal().mean(dim=1).clamp_min(1e-30)
    system = (metric / scale).movedim(-1, 0) + 1e-4 * torch.eye(len(metric), device=metric.device)
    best = torch.linalg.solve(system, (pulls / scale).movedim(-1, 0))
    return COHERENCE * metric, best.movedim(0, -1).contiguous()


def _apply(metric: Tensor, weights: Tensor) -> Tensor:
    pulls = torch.zeros_like(weights)
    for column, weight in zip(metric, weights, strict=True):
        pulls.addcmul_(column[:, None], weight)
    return pulls


def _descend(metric: Tensor, wanted: Tensor, steps: Tensor, lambda_: float) -> Tensor:
    """[J, 3, n] whole numbers of steps, by coordinate descent.

    It starts from the few weights that are worth their bits whatever the others become.
    """
    stiffness, exact = metric.diagonal().T.clamp_min(1e-30), wanted / steps
    bit = lambda_ / (stiffness * steps.square())  # what a bit is worth, in squared steps
    counts = exact.round().clamp_(-LARGEST, LARGEST).mul_(SURE_SHARE * exact.square() > bit[:, None])
    pulls = _apply(metric, exact - counts)
    chroma = wanted.new_tensor([0, CHROMA_BITS, CHROMA_BITS])[:, None]
    for _ in range(SWEEPS):
        for place, count in enumerate(counts):
            best = torch.addcdiv(count, pulls[place], stiffness[place])
            size = best.abs()
            shrink = bit[place] * (MORE_BITS / (2 * math.log(2))) / size.clamp_min(1)
            chosen = (size - shrink).round_().clamp_(1, LARGEST)
            bits = MORE_BITS * chosen.log2() + (FIRST_BITS + LATE_BITS * place + chroma)
            chosen = chosen.mul_(chosen * (2 * size - chosen) > bit[place] * bits).copysign_(best)
            pulls.addcmul_(metric[place][:, None], count - chosen)
            count.copy_(chosen)
    return counts
