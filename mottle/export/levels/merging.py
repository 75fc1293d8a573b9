"""Halves a set of Gaussians by merging near and alike pairs into parents, each within its own leaf.

A parent has the weighted mean and covariance of its pair, as in Hierarchical 3DGS (Kerbl et al., 2024). The
weight is how much of the pictures each one paints, so a hidden Gaussian only makes its partner more opaque.
The cheapest pairs go first. The cost is Runnalls' bound for reducing a mixture, with the area that a Gaussian
shows in place of its volume, which a flat one lacks, and with Ward's cost for the colours.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.formats.quantization import logits_from_opacities
from mottle.scene.ellipsoids import covariances, from_covariances, widened
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors
from mottle.scene.neighbours import morton_order
from mottle.scene.rotations import matrix_from_quaternion

COLOR_WEIGHT = 2.0  # of a squared difference in colour, beside the log of the growth in area
MOST_OPACITY = 0.995  # training cannot move a logit that is much larger
UNSEEN_SHARE = 0.05  # of the weight, for looks from where no camera stood

_PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
_SCALE_RANGE = 12.0  # of a log scale about the median, so that fourth powers fit float32
_MATCHINGS = 2  # in each round


class Effort(NamedTuple):
    window: int  # places along a curve, to each side, in which a partner is sought
    share: float  # of the Gaussians, with the cheapest partners, that may merge in one round


THOROUGH, QUICK = Effort(8, 0.4), Effort(3, 0.85)


@dataclass(frozen=True, eq=False)
class Level:
    """Some neighbouring leaves at one level of detail."""

    gaussians: Gaussians  # leaf after leaf, and along a Z-order curve within each
    leaves: Tensor  # [N] the leaf of each, counted from zero
    sources: Tensor  # [N] for each, the row of the scene that has most weight in it

    @staticmethod
    def ordered(gaussians: Gaussians, leaves: Tensor, sources: Tensor) -> "Level":
        order = _along_curve(_within_leaves(gaussians.means, leaves), leaves)
        return Level(gaussians[order], leaves[order], sources[order])

    @property
    def counts(self) -> list[int]:
        """Of each leaf."""
        return self.leaves.bincount().tolist()


def halved(level: Level, painted: Tensor | None = None, effort: Effort = THOROUGH) -> Level:
    """With half as many Gaussians, and at least one in each leaf. `painted` [N] is each one's sum of blend weights."""
    mixture, generator = _Mixture(level, painted), torch.Generator().manual_seed(0)
    noise = torch.Generator(level.leaves.device).manual_seed(0)
    places, rows = _within_leaves(level.gaussians.means, level.leaves), torch.arange(len(level.leaves))
    rows, wanted = rows.to(places.device), max(math.ceil(len(rows) / 2), int(level.leaves[-1]) + 1)
    while len(rows) > wanted:
        # Each round turns the curve, so that its jumps lie elsewhere.
        turn = matrix_from_quaternion(torch.randn(4, generator=generator)).to(places)
        rows = rows[_along_curve(places[rows] @ turn, level.leaves[rows])]
        first, second = _cheapest_pairs(mixture.costs(rows, effort.window, noise), effort, len(rows) - wanted)
        gone = mixture.merge(rows[first], rows[second])
        rows = rows[torch.ones_like(rows, dtype=torch.bool).index_fill_(0, second.where(gone, first), False)]
    return Level.ordered(mixture.gaussians(rows), level.leaves[rows], level.sources[rows])


class _Mixture:
    """The moments of every row, in units of the median scale. A parent takes the row of its heavier child."""

    def __init__(self, level: Level, painted: Tensor | None) -> None:
        self._source, self._leaves = source, leaves = level.gaussians, level.leaves
        self._log_unit = float(
            source.log_scales[:: len(source) // 10_000 + 1].amax(dim=1).median().clamp(-60, 60)
        )
        log_scales = (source.log_scales - self._log_unit).clamp(-_SCALE_RANGE, _SCALE_RANGE / 1.5)
        self._means = source.means.double() * math.exp(-self._log_unit)
        self._covariances = covariances(log_scales.double(), source.rotations.double())
        self._masses = source.opacities.clamp_min(1e-6) * _areas(_cells(self._covariances)).float()
        self._sh, self._merged = source.sh.clone(), torch.zeros_like(leaves, dtype=torch.bool)
        # Without cameras every leaf is looked at alike.
        counts = leaves.bincount()
        totals = torch.segment_reduce(self._masses, "sum", lengths=counts)
        self._weights = self._masses * (counts / totals)[leaves]
        if painted is not None:
            self._weights = painted / painted.mean().clamp_min(1e-30) + UNSEEN_SHARE * self._weights
        self._weights.clamp_(min=1e-12)

    def costs(self, rows: Tensor, window: int, noise: torch.Generator) -> Tensor:
        """[window, R] of merging each of `rows` with the next, the one after that, and so on."""

        def pairs(values: Tensor) -> tuple[Tensor, Tensor]:
            following = pad(values, (0, window), value=-1).unfold(-1, len(rows), 1)[..., 1:, :]
            return values[..., None, :], following

        cells, weights = _cells(self._covariances[rows]).float(), self._weights[rows]
        own, other = pairs(weights)
        total = own + other.abs()
        share = other.abs() / total
        spread = share * (1 - share)
        apart = torch.sub(*pairs(self._means[rows].T.float().contiguous()))
        merged = [
            cell.lerp(next_cell, share).addcmul_(apart[i] * spread, apart[j])
            for (i, j), cell, next_cell in zip(_PAIRS, *pairs(cells), strict=True)
        ]
        log_area, next_log_area = pairs(_areas(cells).log())
        growth = _areas(merged).log_().sub_(log_area.lerp(next_log_area, share)).clamp_(min=0)
        colors = base_colors(self._sh[rows, :1]).clamp(0, 1).T.contiguous()
        contrast = torch.sub(*pairs(colors)).square_().sum(dim=0)
        # Among equal costs each would choose the next, and only one pair would choose each other.
        jitter = torch.rand(growth.shape, generator=noise, device=growth.device)
        costs = growth.addcmul_(contrast, spread, value=COLOR_WEIGHT).add_(jitter, alpha=1e-4).mul_(total)
        costs.nan_to_num_(1e30, 1e30).clamp_(max=1e30)
        return costs.masked_fill_(torch.ne(*pairs(self._leaves[rows])), torch.inf)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        """Merge two lists of rows. Returns where it is the `second` that has gone."""
        pair = torch.stack([first, second])
        weights, gone = self._weights[pair], self._weights[first] >= self._weights[second]
        parents, total = first.where(gone, second), weights.sum(dim=0)
        shares = weights / total
        share, means = shares[1].double()[:, None], self._means[pair]
        apart = (means[1] - means[0]) * (share * (1 - share)).sqrt()
        self._means[parents] = means[0].lerp(means[1], share)
        blend = self._covariances[first].lerp(self._covariances[second], share[..., None])
        self._covariances[parents] = blend + apart[:, :, None] * apart[:, None]
        self._sh[parents] = self._sh[first].lerp(self._sh[second], shares[1][:, None, None])
        # Leaving out a hidden child's mass opens holes, which cost a garden 2 dB.
        self._masses[parents] = self._masses[pair].sum(dim=0)
        self._weights[parents], self._merged[parents] = total, True
        return gone

    def gaussians(self, rows: Tensor) -> Gaussians:
        result, changed = replace(self._source, sh=self._sh)[rows], self._merged[rows].nonzero()[:, 0]
        parents = rows[changed]
        log_scales, rotations = from_covariances(self._covariances[parents])
        opacities = self._masses[parents] / _areas(_cells(self._covariances[parents])).float()
        result.means[changed] = (self._means[parents] * math.exp(self._log_unit)).float()
        result.log_scales[changed] = widened(log_scales.float(), opacities) + self._log_unit
        result.rotations[changed] = rotations.float()
        result.opacity_logits[changed] = logits_from_opacities(opacities.clamp_max(MOST_OPACITY))
        return result


def _cells(matrices: Tensor) -> Tensor:
    """[6, N] those of `_PAIRS`."""
    return torch.stack([matrices[:, i, j] for i, j in _PAIRS])


def _areas(cells: Tensor | list[Tensor]) -> Tensor:
    """The root-mean-square area of the shadows in all directions, up to a constant. A needle keeps a little."""
    xx, yy, zz, xy, xz, yz = cells
    sides = xx + yy
    squares = (xx * yy).addcmul_(sides, zz)
    for cell in (xy, xz, yz):
        squares.addcmul_(cell, cell, value=-1)
    return squares.clamp_(min=sides.add_(zz).square_().mul_(1e-6)).sqrt_()


def _cheapest_pairs(costs: Tensor, effort: Effort, most: int) -> tuple[Tensor, Tensor]:
    """The places of at most so many disjoint pairs that are each other's cheapest, and of one at least."""
    window, count = costs.shape
    places = torch.arange(count, device=costs.device)
    gaps = torch.arange(1, window + 1, device=costs.device)
    earlier = pad(costs, (window, 0), value=torch.inf).gather(1, places + (window - gaps)[:, None])
    costs, partners = (
        torch.cat([costs, earlier]),
        (places + torch.cat([gaps, -gaps])[:, None]).clamp_(0, count - 1),
    )
    taken, found = torch.zeros_like(places, dtype=torch.bool), []
    for matching in range(_MATCHINGS):
        if matching:
            costs.masked_fill_(taken[partners] | taken, torch.inf)
        least, choice = costs.min(dim=0)
        if not matching:
            sample = least[:: count // 20_000 + 1]
            limit = sample.kthvalue(math.ceil(effort.share * len(sample))).values.clamp_max(1e30)
        partner = partners.gather(0, choice[None])[0]
        matched = (partner[partner] == places) & (least <= limit)
        taken |= matched
        first = (matched & (partner > places)).nonzero()[:, 0]
        found.append((first, partner[first], least[first]))
    first, second, least = map(torch.cat, zip(*found, strict=True))
    if len(first) <= most:
        return first, second
    chosen = least.topk(most, largest=False, sorted=False).indices
    return first[chosen], second[chosen]


def _within_leaves(points: Tensor, leaves: Tensor) -> Tensor:
    """[N, 3] each point as seen from the middle of its leaf, in that leaf's size, so that sparse ones lose no bits."""
    counts = leaves.bincount()
    picks = (torch.linspace(0, 1, 64, device=points.device) * (counts - 1)[:, None]).long()
    samples = points[leaves.argsort(stable=True)[picks + (counts.cumsum(dim=0) - counts)[:, None]]]
    middles = samples.median(dim=1).values
    sizes = (samples - middles[:, None]).abs().amax(dim=2).median(dim=1).values.clamp_min(1e-20)
    return ((points - middles[leaves]) / sizes[leaves, None]).clamp(-200, 200)


def _along_curve(places: Tensor, leaves: Tensor) -> Tensor:
    order = morton_order(places)
    return order[leaves[order].argsort(stable=True)]
