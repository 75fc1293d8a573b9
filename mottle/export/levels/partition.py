"""Cuts a scene into leaves of equal counts, and hands them out in blocks that fit a device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.formats.levels import Layout

BLOCK_SIZE = 1_500_000  # Gaussians, at most. Only one block is on the device at a time


class Block(NamedTuple):
    first: int  # leaf
    rows: Tensor  # [N] of the scene, leaf after leaf
    leaves: Tensor  # [N] the leaf of each row, counted from `first`


def blocks(points: Tensor, rows: Tensor, layout: Layout, size: int | None = None) -> Iterator[Block]:
    """The `rows` of `points` [N, 3], from left to right in a k-d tree, in subtrees of at most `size`."""
    leaves = _split(points.cpu().numpy(), rows.cpu().numpy(), layout.depth)
    per_block = block_leaves(layout, size)
    for first in range(0, layout.leaves, per_block):
        some = [torch.from_numpy(next(leaves)) for _ in range(per_block)]
        yield Block(first, torch.cat(some), torch.repeat_interleave(torch.tensor([*map(len, some)])))


def block_leaves(layout: Layout, size: int | None = None) -> int:
    return layout.leaves_within(size or BLOCK_SIZE)


def _split(points: np.ndarray, rows: np.ndarray, depth: int) -> Iterator[np.ndarray]:
    """At the median of the axis along which most of the points spread farthest."""
    if depth == 0:
        yield np.sort(rows)
        return
    low, high = np.quantile(points[rows[:: len(rows) // 2000 + 1]], [0.05, 0.95], axis=0)
    middle = len(rows) // 2
    rows = rows[points[:, (high - low).argmax()][rows].argpartition(middle)]
    yield from _split(points, rows[:middle], depth - 1)
    yield from _split(points, rows[middle:], depth - 1)
