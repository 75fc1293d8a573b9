"""Coarse positions: an octree that is split until each Gaussian is alone in its cell.

That is all the precision that ordering them gives for free. What more a Gaussian needs is an offset
along its own axes, which is coded with its shape. There may be several trees, as if side by side along x.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.formats.codec.entropy import Reader, Writer

DEPTH = 40  # Gaussians that share a cell this deep are counted

_MASKS_BY_COUNT = [[mask for mask in range(256) if mask.bit_count() == count] for count in range(9)]
MOST_MASKS = max(map(len, _MASKS_BY_COUNT))
COUNTS = torch.tensor([mask.bit_count() for mask in range(256)], dtype=torch.int32)
_RANKS = torch.tensor(
    [_MASKS_BY_COUNT[mask.bit_count()].index(mask) for mask in range(256)], dtype=torch.int32
)
MASKS = torch.tensor(
    [masks + [0] * (MOST_MASKS - len(masks)) for masks in _MASKS_BY_COUNT], dtype=torch.int32
)
_CORNERS = torch.tensor([[octant >> axis & 1 for axis in range(3)] for octant in range(8)])
_CHILDREN = torch.tensor(
    [[mask >> octant & 1 for octant in range(8)] for mask in range(256)], dtype=torch.bool
)
# At 8 * mask + octant: the mask mirrored so that this octant becomes the first, and which of the three
# siblings across that octant's faces are in the mask.
MIRRORED, BESIDE = torch.tensor(
    [
        (
            sum((mask >> (child ^ octant) & 1) << child for child in range(8)),
            sum((mask >> (octant ^ 1 << axis) & 1) << axis for axis in range(3)),
        )
        for mask in range(256)
        for octant in range(8)
    ],
    dtype=torch.int32,
).T.contiguous()


class Cells(NamedTuple):
    """One for each Gaussian, in Morton order."""

    centers: Tensor  # [N, 3] int64; the root's side is 2^(DEPTH + 1)
    depths: Tensor  # [N] int32


class _Nodes(NamedTuple):
    """One level of the tree."""

    corners: Tensor  # [n, 3] int64, in cells of this level
    octants: Tensor  # [n] int32, like the rest
    crowding: Tensor  # the context of the number of children: those of the parent and the grandparent
    beside: Tensor


def write(writer: Writer, shares: Tensor, trees: Tensor | None = None) -> tuple[Tensor, Cells]:
    """Code float64 positions `shares` [N, 3] of the unit cube. Returns their Morton order, and their cells.

    `trees` [N] says which tree each is in. None of them may be empty.
    """
    device = shares.device
    points = (shares * 2**DEPTH).long().clamp(0, 2**DEPTH - 1)
    rows = torch.arange(len(points), device=device)
    # The node of each of `rows`, counted within its level.
    homes = torch.zeros_like(rows) if trees is None else trees
    leaves, earlier = torch.zeros_like(rows), 0  # the last node of every row, counted through all levels

    def masks_of(depth: int, nodes: _Nodes) -> Tensor:
        nonlocal points, rows, homes, earlier
        leaves[rows] = earlier + homes
        earlier += len(nodes.octants)
        crowded = (homes.bincount()[homes] > 1).nonzero()[:, 0]
        points, rows = points[crowded], rows[crowded]
        x, y, z = (points >> (DEPTH - 1 - depth) & 1).unbind(dim=1)
        slots = 8 * homes[crowded] + x + 2 * y + 4 * z
        taken = torch.zeros(8 * len(nodes.octants), dtype=torch.int32, device=device).index_fill_(0, slots, 1)
        homes = taken.cumsum(dim=0)[slots] - 1
        masks = (taken.view(-1, 8) << torch.arange(8, device=device)).sum(dim=1).int()
        counts, mirrored = _look_up(COUNTS, masks), _look_up(MIRRORED, 8 * masks + nodes.octants)
        writer.symbols("octree children", counts, nodes.crowding)
        writer.symbols("octree masks", _look_up(_RANKS, mirrored), 8 * counts + nodes.beside)
        return masks

    def crowds_of(nodes: _Nodes) -> Tensor:
        leaves[rows] = earlier + homes
        crowds = homes.bincount()
        writer.symbols("octree crowds", crowds.int() - 1, torch.zeros_like(nodes.octants))
        return crowds

    starts, cells = _grow(len(shares), int(homes.max()) + 1, device, masks_of, crowds_of)
    return starts[leaves].argsort(stable=True), cells


def read(reader: Reader, count: int, trees: int = 1) -> Cells:
    def masks_of(_: int, nodes: _Nodes) -> Tensor:
        counts = reader.symbols("octree children", nodes.crowding)
        check_children(int(counts.max()))
        ranks = reader.symbols("octree masks", 8 * counts + nodes.beside).clamp_max(MOST_MASKS - 1)
        return _look_up(MIRRORED, 8 * _look_up(MASKS.flatten(), MOST_MASKS * counts + ranks) + nodes.octants)

    def crowds_of(nodes: _Nodes) -> Tensor:
        return reader.symbols("octree crowds", torch.zeros_like(nodes.octants)).long() + 1

    return _grow(count, trees, torch.device("cpu"), masks_of, crowds_of)[1]


def _grow(
    count: int,
    trees: int,
    device: torch.device,
    masks_of: Callable[[int, _Nodes], Tensor],
    crowds_of: Callable[[_Nodes], Tensor],
) -> tuple[Tensor, Cells]:
    """Build the tree level by level. Returns the first row below every node, and the cells."""
    zero = torch.zeros(trees, dtype=torch.int32, device=device)
    nodes = _Nodes(pad(torch.arange(trees, device=device)[:, None], (0, 2)), zero, zero, zero)
    levels: list[
        tuple[Tensor, Tensor, Tensor]
    ] = []  # corners, Gaussians of their own, the next level's parents
    placed = 0
    while len(nodes.octants) and len(levels) < DEPTH:
        masks = masks_of(len(levels), nodes)
        counts = _look_up(COUNTS, masks)
        own = (counts == 0).long()
        placed += int(own.sum())
        check_room(placed + int(counts.sum()), count)
        slots = _look_up(_CHILDREN, masks).flatten().nonzero()[:, 0]
        parents, octants = slots >> 3, (slots & 7).int()
        levels.append((nodes.corners, own, parents))
        nodes = _Nodes(
            2 * _look_up(nodes.corners, parents) + _look_up(_CORNERS, octants),
            octants,
            _look_up(counts + 9 * (nodes.crowding % 9), parents),
            _look_up(BESIDE, 8 * _look_up(masks, parents) + octants),
        )
    if len(nodes.octants):
        crowds = crowds_of(nodes)
        placed += int(crowds.sum())
        levels.append((nodes.corners, crowds, crowds[:0]))
    check_total(placed, count)
    return _flatten(levels, count)


def check_children(most: int) -> None:
    if most > 8:
        raise ValueError("a cell of its octree has more than eight children")


def check_room(least: int, count: int) -> None:
    if least > count:
        raise ValueError("its octree holds more Gaussians than it declares")


def check_total(placed: int, count: int) -> None:
    if placed != count:
        raise ValueError(f"its octree holds {placed:,} Gaussians, and it declares {count:,}")


def _flatten(levels: list[tuple[Tensor, Tensor, Tensor]], count: int) -> tuple[Tensor, Cells]:
    """Count the Gaussians below each node from the leaves up, then hand out rows from the root down."""
    below = [levels[-1][1]]
    for _, own, parents in reversed(levels[:-1]):
        below.insert(0, own.index_add(0, parents, below[0]))
    starts = [below[0].cumsum(dim=0) - below[0]]
    for (_, own, parents), here, there in zip(levels, below, below[1:], strict=False):
        passed = here - own
        starts.append(
            _look_up(starts[-1] - passed.cumsum(dim=0) + passed, parents) + there.cumsum(dim=0) - there
        )

    centers = starts[0].new_zeros(count, 3)
    depths = torch.full((count,), -1, dtype=torch.int32, device=centers.device)
    for depth, ((corners, own, _), start) in enumerate(zip(levels, starts, strict=True)):
        leaves = own.nonzero()[:, 0]
        rows = _look_up(start, leaves)
        centers.index_copy_(0, rows, (2 * _look_up(corners, leaves) + 1) << (DEPTH - depth))
        depths.index_fill_(0, rows, depth)
    if len(levels) > DEPTH:  # the rows after the first of a crowd
        firsts = torch.arange(count, device=depths.device).where(depths >= 0, 0).cummax(dim=0).values
        centers, depths = centers[firsts], depths[firsts]
    return torch.cat(starts), Cells(centers, depths)


def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    return table.to(indices.device).index_select(0, indices)
