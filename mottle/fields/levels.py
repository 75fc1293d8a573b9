"""The levels of a hash grid, laid out as tiny-cuda-nn lays them out."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

PRIMES = (1, 2654435761, 805459861, 3674653429)
PROBE_PRIMES = (2097192037, 1434869437, 2165219737, 2654435761)  # of a vertex's row among the probes' logits


class Level(NamedTuple):
    scale: float  # a point x lies at scale * x + 1/2 among the vertices; exact in float32
    side: int  # vertices along an axis, or 0 where they are hashed
    first: int  # row of the table
    size: int  # rows


def levels_of(dimensions: int, count: int, coarsest: int, finest: int, table_size: int) -> tuple[Level, ...]:
    growth, levels, first = math.log2(finest / coarsest) / max(count - 1, 1), [], 0
    for number in range(count):
        scale = float(np.float32(coarsest * 2 ** (number * growth) - 1))
        side = math.ceil(scale) + 1
        size = min(-(-(side**dimensions) // 8) * 8, table_size)
        levels.append(Level(scale, side if side**dimensions <= size else 0, first, size))
        first += size
    return tuple(levels)


def packed(levels: tuple[Level, ...]) -> Tensor:
    """[L, 4] int32 for the kernels, with the bits of each scale."""
    return torch.tensor(
        [(int(np.float32(level.scale).view(np.int32)), *level[1:]) for level in levels], dtype=torch.int32
    )


class Layout(NamedTuple):
    """What every implementation of the hash grid is given, beside the points and what it learns."""

    levels: tuple[Level, ...]  # the dense ones come first
    packed: Tensor
    choices: Tensor | None  # [hashed levels, probe rows] uint8

    @property
    def dense_levels(self) -> int:
        return sum(level.side > 0 for level in self.levels)

    @property
    def probe_rows(self) -> int:
        return 0 if self.choices is None else self.choices.shape[1]
