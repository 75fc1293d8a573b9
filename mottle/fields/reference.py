"""The specification of every kernel of the fields, in plain PyTorch. It runs wherever a module is given float64.

Autograd differentiates it to any order. In float32 it is also the CPU's code for all but the hash grid and the rays.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from operator import xor

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from mottle.fields.levels import PRIMES, PROBE_PRIMES, Layout

_WORD = 2**32 - 1


def hashed(vertices: Tensor, primes: Sequence[int] = PRIMES) -> Tensor:
    """[...] the 32-bit hash of `vertices` [..., D], which are int64."""
    return (
        reduce(xor, (axis * prime for axis, prime in zip(vertices.unbind(-1), primes, strict=False))) & _WORD
    )


def corners(low: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
    """The vertices [N, 2^D, D] of the cells that begin at `low` [N, D], and their multilinear weights [N, 2^D]."""
    axes = torch.arange(low.shape[1], device=low.device)
    ends = torch.arange(2 ** len(axes), device=low.device)[:, None] >> axes & 1
    shares = torch.where(ends == 1, fractions[:, None], 1 - fractions[:, None])
    return low[:, None] + ends, reduce(torch.mul, shares.unbind(-1))


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def hash_grid(points: Tensor, table: Tensor, shares: Tensor | None, layout: Layout) -> Tensor:
    """[N, levels * features]

    With probes, a vertex reads the row that it has chosen among P, but its gradient goes to all of them by their
    `shares` [hashed levels, probe rows, P], and to those shares.
    """
    rows, weights, spreads = [], [], []
    for number, level in enumerate(layout.levels):
        places = points * level.scale + 0.5
        low = places.detach().floor()
        vertices, weight = corners(low.nan_to_num(0).clamp(-2e9, 2e9).long(), places - low)
        if level.side:
            row = reduce(lambda higher, axis: higher * level.side + axis, vertices.unbind(-1)[::-1]) & _WORD
        else:
            row = hashed(vertices) * (1 if shares is None else shares.shape[2])
        rows.append(level.first + row % level.size)
        weights.append(weight)
        if shares is not None and not level.side:
            key = hashed(vertices, PROBE_PRIMES)
            spreads.append(
                (number - layout.dense_levels) * shares.shape[1] + (key ^ key >> 15) % shares.shape[1]
            )
    if shares is None or layout.choices is None:
        values = _rows(table, torch.stack(rows, dim=1))
    else:
        dense = layout.dense_levels
        first, probe_rows = torch.stack(rows[dense:], dim=1), torch.stack(spreads, dim=1)
        probed = _rows(table, first[..., None] + torch.arange(shares.shape[2], device=table.device))
        soft = (_rows(shares.flatten(0, 1), probe_rows)[..., None] * probed).sum(dim=-2)
        hard = _rows(table, first + layout.choices.flatten()[probe_rows]).detach()
        values = torch.cat(
            [*(_rows(table, row[:, None]) for row in rows[:dense]), hard + (soft - soft.detach())], 1
        )
    return (torch.stack(weights, dim=1)[..., None] * values).sum(dim=2).flatten(1)


def _cells(places: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Of `places` from 0 to 1 along `side` vertices."""
    low = (places.detach() * (side - 1)).long().clamp_max(side - 2)
    return corners(low, places * (side - 1) - low)


def factors(points: Tensor, table: Tensor, boxes: Tensor | None) -> Tensor:
    """[N, rank] from `table` [boxes, factors, side, rank] for lines, or [boxes, factors, side, side, rank] for planes.

    `boxes` [B] * D numbers the box whose centre is each vertex of a lattice over the unit cube, or is -1. A box
    reaches to its neighbours' centres, and counts for less on the way there.
    """
    points, order, side = points.nan_to_num(0).clamp(0, 1), table.ndim - 3, table.shape[2]

    def read(numbers: Tensor, places: Tensor) -> Tensor:
        result = torch.ones_like(places[:, :1])
        for factor, axes in enumerate(combinations(range(points.shape[1]), order)):
            vertices, weights = _cells(places[:, axes], side)
            rows = numbers * table.shape[1] + factor
            for axis in vertices.unbind(-1):
                rows = rows * side + axis
            result = result * (weights[..., None] * _rows(table.flatten(0, -2), rows)).sum(dim=1)
        return result

    if boxes is None:
        return read(points.new_zeros((), dtype=torch.int64), points)
    (vertices, weights), total = _cells(points, len(boxes)), points.new_zeros(())
    for corner in range(vertices.shape[1]):
        numbers = boxes[vertices[:, corner].unbind(-1)].long()[:, None]
        places = (points * (len(boxes) - 1) - vertices[:, corner] + 1) / 2
        total = total + weights[:, corner, None] * (numbers >= 0) * read(numbers.clamp_min(0), places)
    return total


def frequencies(values: Tensor, octaves: int) -> Tensor:
    """[N, D * 2 * octaves]: for each value x, sin(2^k pi x) for every k, and then the cosines."""
    turns = values[..., None] * 2.0 ** torch.arange(-1, octaves - 1, dtype=values.dtype, device=values.device)
    angles = 2 * torch.pi * (turns - turns.detach().round())
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(1)


def mlp(inputs: Tensor, layers: Sequence[tuple[Tensor, Tensor | None]], sine: float) -> Tensor:
    """Between the `layers` comes sin(`sine` x), or ReLU if that is zero."""
    values = linear(inputs, *layers[0])
    for layer in layers[1:]:
        values = linear((sine * values).sin() if sine else values.relu(), *layer)
    return values


def candidates(
    origins: Tensor, directions: Tensor, offsets: Tensor, near: Tensor, occupied: Tensor, step: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The points [R, K, 3] and distances [R, K] of every step that could be in the cube, and which are samples.

    Step k lies at the distance (k + offset) * step. It is a sample if it is at least `near`, in [0, 1)^3, and in an
    occupied cell.
    """
    middle = ((0.5 - origins) * directions).sum(dim=1).nan_to_num(0, 0, 0)
    first = ((middle - 0.87) / step - 1).floor().clamp_min(0)
    steps = first[:, None] + torch.arange(int(1.74 / step) + 3, device=origins.device)
    distances = (steps + offsets[:, None]) * step
    points = origins[:, None] + distances[..., None] * directions[:, None]
    cells = (points.nan_to_num(0) * len(occupied)).clamp(0, len(occupied) - 1).long()
    inside = ((points >= 0) & (points < 1)).all(dim=2) & (distances >= near[:, None])
    return points, distances, inside & occupied[cells.unbind(-1)]


def by_ray(values: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
    """[R, the most samples of a ray, ...] from `values` [S, ...], with zeros after each ray's last."""
    numbers = torch.arange(int(counts.max()) if len(counts) else 0, device=counts.device)
    rows = (starts[:, None] + numbers).where(numbers < counts[:, None], len(values))
    return torch.cat([values, values.new_zeros(1, *values.shape[1:])])[rows]


def thickness_before(thicknesses: Tensor) -> Tensor:
    return pad(thicknesses, (1, 0)).cumsum(dim=1)[:, :-1]


def composite(thicknesses: Tensor, colors: Tensor, distances: Tensor) -> Tensor:
    """[R, C + 2] the weighted sums of colour, of one and of distance, from the samples `by_ray`."""
    weights = (-thickness_before(thicknesses)).exp() * -(-thicknesses).expm1()
    values = torch.cat([colors, torch.ones_like(distances)[..., None], distances[..., None]], dim=2)
    return (weights[..., None] * values).sum(dim=1)
