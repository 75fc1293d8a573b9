"""Sizes as the kernels take them."""

from typing import NamedTuple

from torch import Tensor

from mottle.gpu.launcher import blocks_for

TILE = 16  # pixels a side


class Extent(NamedTuple):
    """The sizes of buffers and grids. `live`, if given, holds the actual ones, which may be smaller."""

    live: Tensor | None  # int32 (rows, width, height) on the device
    rows: int
    width: int = 0
    height: int = 0

    @property
    def tiles(self) -> int:
        return blocks_for(self.width, TILE) * blocks_for(self.height, TILE)
