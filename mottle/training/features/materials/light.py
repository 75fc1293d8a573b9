"""Estimates the light of a capture from the colours of its surfaces.

Any light explains the photos, if the albedo makes up for it. So this one is chosen to leave the albedo most even:
places of one hue are taken to have one albedo, and their differences in brightness to come from shading and shadows.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize

from mottle.relighting.sphere import even_directions, shares_of
from mottle.relighting.transport import Transport
from mottle.training.features.materials.observing import Observed

BRIGHTEST_ALBEDO = 0.8  # what the top of the albedo's range is taken to be
DARK = 0.004  # linear; added to a colour before its logarithm, since darker ones are mostly noise
_SAMPLES = {"cpu": 6_000, "cuda": 30_000}
_STEPS, _RATE = 120, 0.15
_FINE_DIRECTIONS, _FINE_RADIUS = 48, math.radians(14)
_THINNING = (1, 4, 16, 64)  # a place is paired with its nearest among every so many others
_HUE_SCALE = 2.0  # radii that count as much as a unit of log colour ratio
_THRIFT = 2e-3  # on the whole power, or directions that no surface sees would take any value
_TOLERANCE = 0.06  # in log albedo; beyond it a pair soon counts as two materials


class FoundLight(NamedTuple):
    directions: Tensor  # [K, 3] even ones, and then closer ones around the brightest
    powers: Tensor  # [K, 3] radiance times solid angle
    transfer: Tensor  # [N, K] each Gaussian's transmittance towards them; zero behind it
    bounced: Tensor  # [N, 3] the irradiance from the scene itself
    reach: Tensor  # [K] see `white_on_average`


def hues(colors: Tensor) -> Tensor:
    """[N, 3] log colours without their brightness."""
    logs = (colors + DARK).log()
    return logs - logs.mean(dim=1, keepdim=True)


def unevenness(differences: Tensor) -> Tensor:
    """[P] the cost of `differences` [P, 3] in log albedo."""
    return (1 + (differences.square().mean(dim=1) + 1e-4).sqrt() / _TOLERANCE).log()


def estimate_light(transport: Transport, observed: Observed) -> FoundLight:
    device, random = observed.colors.device, torch.Generator().manual_seed(0)
    chances = observed.weights.cpu().clamp_min(1e-12)
    rows = (
        (chances / torch.empty_like(chances).exponential_(generator=random))
        .topk(min(_SAMPLES[device.type], max(len(chances) // 2, 1)))
        .indices
    )
    rows = rows[torch.randperm(len(rows), generator=random)].to(device)
    bounced = transport.bounced(observed.colors)
    colors, places = observed.colors[rows], transport.points[rows] / transport.ball.radius

    def weights_of(directions: Tensor, transfer: Tensor) -> Tensor:
        return transfer[rows] * (observed.normals[rows] @ directions.T).relu()

    def solve(directions: Tensor, transfer: Tensor, powers: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
        return _evenest(weights_of(directions, transfer), powers, colors, bounced[rows], pairs)

    directions, transfer = transport.directions, transport.visibility.T / 255
    level = float(colors.amax(dim=1).quantile(0.9)) / BRIGHTEST_ALBEDO + DARK
    uniform = torch.full_like(directions, level * 4 * math.pi / len(directions))
    powers, albedo = solve(directions, transfer, uniform, _pairs(places, colors))

    fine = _around_brightest(directions, powers)
    extra = torch.stack([transport.toward(each).transmittance for each in fine.cpu()], dim=1)
    near = directions @ normalize(fine.mean(dim=0), dim=0) > math.cos(_FINE_RADIUS)
    moved = (0.7 * powers[near].sum(dim=0) / len(fine)).expand(len(fine), 3)
    powers = torch.cat([powers.where(~near[:, None], 0.3 * powers), moved])
    directions, transfer = torch.cat([directions, fine]), torch.cat([transfer, extra], dim=1)
    powers, _ = solve(directions, transfer, powers, _pairs(places, albedo))
    return FoundLight(directions, powers, transfer, bounced, weights_of(directions, transfer).mean(dim=0))


def _pairs(places: Tensor, colors: Tensor) -> Tensor:
    """[2, P] rows of like hue, from neighbours to some that lie far apart."""
    keys, pairs = torch.cat([places, _HUE_SCALE * hues(colors)], dim=1).cpu().numpy(), []
    for stride in _THINNING:
        if len(others := keys[::stride]) >= 3:
            for found in KDTree(others).query(keys, [2, 3])[1].T:
                pairs.append(np.stack([np.arange(len(keys)), stride * found]))
    return torch.from_numpy(np.concatenate(pairs or [np.zeros((2, 1), np.int64)], axis=1)).to(places.device)


@torch.enable_grad()
def _evenest(
    weights: Tensor, powers: Tensor, colors: Tensor, bounced: Tensor, pairs: Tensor
) -> tuple[Tensor, Tensor]:
    """The powers, and the albedo [S, 3] that they leave. `weights` [S, K] take powers to irradiance."""
    logs, log_colors, reach = powers.log(), (colors + DARK).log(), weights.mean(dim=0)
    grey, tint = logs.mean(dim=1, keepdim=True), logs - logs.mean(dim=1, keepdim=True)
    values = [grey.requires_grad_(), tint.requires_grad_()]
    first, second = ([torch.zeros_like(each) for each in values] for _ in range(2))
    for step in range(1, _STEPS + 1):
        powers = white_on_average((grey + tint).exp(), reach)
        log_albedo = log_colors - ((weights @ powers + bounced) / math.pi + DARK).log()
        brightest = log_albedo.amax(dim=1).topk(len(colors) // 10 + 1).values.mean()
        loss = unevenness(log_albedo.index_select(0, pairs[0]) - log_albedo.index_select(0, pairs[1])).mean()
        loss = loss + (brightest - math.log(BRIGHTEST_ALBEDO)).square() + 0.05 * tint.square().mean()
        loss = loss + _THRIFT * powers.sum() / (reach @ powers).sum().detach()
        gradients = torch.autograd.grad(loss, values)
        with torch.no_grad():  # Adam; torch.optim would take a second to import
            for value, gradient, mean, square, share in zip(
                values, gradients, first, second, (1, 0.1), strict=True
            ):
                mean.lerp_(gradient, 0.2), square.lerp_(gradient.square(), 0.05)
                rate = (
                    share
                    * _RATE
                    * min(2 - 2 * step / _STEPS, 1)
                    * math.sqrt(1 - 0.95**step)
                    / (1 - 0.8**step)
                )
                value -= rate * mean / (square.sqrt() + 1e-7)
    return powers.detach(), log_albedo.detach().exp()


def white_on_average(powers: Tensor, reach: Tensor) -> Tensor:
    """As the surfaces get it. `reach` [K] is their mean irradiance for a unit of each power."""
    totals = reach @ powers
    return powers * (totals.mean() / totals.clamp_min(1e-30))


def _around_brightest(directions: Tensor, powers: Tensor) -> Tensor:
    """So that the shadows of a sun or a lamp have edges as sharp as in the photos."""
    shares = shares_of(directions, directions)
    peak = (shares @ powers.sum(dim=1)).argmax()
    axis = normalize((shares[peak].sqrt() * powers.sum(dim=1)) @ directions, dim=0)
    across = normalize(torch.linalg.cross(axis, torch.eye(3).to(axis)[axis.abs().argmin()]), dim=0)
    turn = torch.stack([across, torch.linalg.cross(axis, across), axis])
    return even_directions(_FINE_DIRECTIONS, math.cos(_FINE_RADIUS)).to(axis) @ turn
