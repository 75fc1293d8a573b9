"""Launches add.cu, behind the binning of the 3D rasterizer."""

from functools import cache

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.additive.stages import GRAD_SIZE, drawn_rows
from mottle.rasterizer.cuda.bin import count_tiles, list_tiles
from mottle.rasterizer.cuda.blend import blend_kernel
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.stages import Splats

_THREADS_PER_TILE = 128
_WARP = 32


@cache
def additive_kernel(name: str, channels: int) -> Kernel:
    like = blend_kernel("blend", channels, False)  # whose settings patch.cuh needs
    return Kernel(Source("rasterizer/additive/add.cu", like.source.settings), name, like.threads)


class CudaAdder:
    """Each `add` waits for its count of tile pairs, unless there is a `capacity`.

    With one, it can be recorded in a graph. It then draws nothing if the pairs are more, as `take_most_pairs` tells.
    """

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._most_pairs = torch.zeros(1, dtype=torch.int64, device=launcher.device)
        self.capacity: int | None = None

    def take_most_pairs(self) -> int:
        """The most pairs that an `add` has needed since the last call. Waits for the device."""
        most = int(self._most_pairs)
        self._most_pairs.zero_()
        return most

    def add(self, geometry: Tensor, features: Tensor, planes: Tensor) -> None:
        launcher, (channels, height, width) = self._launcher, planes.shape
        if len(geometry) == 0:
            planes.zero_()
            return
        extent = Extent(None, len(geometry), width, height)
        census = count_tiles(launcher, Splats(geometry, features, drawn_rows(geometry)), extent)
        pairs = census.pairs.view(torch.int64)
        torch.maximum(self._most_pairs, pairs, out=self._most_pairs)
        tiles = list_tiles(launcher, geometry, extent, census, self.capacity or max(int(pairs), 1))
        kernel = additive_kernel("add", channels)
        blocks = extent.tiles * _THREADS_PER_TILE // kernel.threads
        launcher.launch(kernel, blocks, geometry, features, tiles.lists, tiles.extent, planes)

    def add_grad(self, geometry: Tensor, features: Tensor, planes_grad: Tensor) -> Tensor:
        (channels, height, width), grad = planes_grad.shape, geometry.new_empty(len(geometry), GRAD_SIZE)
        kernel, extent = additive_kernel("add_grad", channels), Extent(None, len(geometry), width, height)
        blocks = blocks_for(len(geometry), kernel.threads // _WARP)
        self._launcher.launch(kernel, blocks, geometry, features, extent, planes_grad, grad)
        return grad
