"""The forward stages on buffers of fixed size, so that they replay as one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mottle.gpu import graph
from mottle.gpu.launcher import Launcher
from mottle.rasterizer.cuda.bin import count_tiles, list_tiles, sort_by_depth, too_many_pairs
from mottle.rasterizer.cuda.blend import blend
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project
from mottle.rasterizer.cuda.sort import MAX_KEYS
from mottle.rasterizer.stages import VIEW_SIZE, Columns, Options

_HEADROOM = 1.5  # over the pairs of the view that made the buffers grow
_FRAMES_BEFORE_RECORDING = 4  # recording stalls the GPU, so it waits until the sizes have settled


class CudaFrames:
    def __init__(self, launcher: Launcher, columns: Columns, options: Options, background: Tensor) -> None:
        self._launcher, self._columns, self._options, self._background = (
            launcher,
            columns,
            options,
            background,
        )
        self._view, self._pairs = background.new_empty(VIEW_SIZE), background.new_empty(2, dtype=torch.int32)
        self._image, self._capacity = background.new_empty(0, 0, 3), 1
        self._replay: Callable[[], None] | None = None
        self._settled_frames = 0

    def draw(self, view: Tensor, width: int, height: int) -> Tensor:
        """A view with more pairs than the buffers hold is drawn again, in larger ones."""
        self._view.copy_(view, non_blocking=True)
        if self._image.shape[:2] != (height, width):
            self._replay, self._settled_frames = None, 0
            self._image = self._view.new_empty(height, width, 3)
        while True:
            (self._replay or self._launch)()
            image = self._image.clone()
            pairs = self._pairs.cpu().numpy().view(np.int64).item()
            if pairs <= self._capacity:
                break
            self._replay, self._settled_frames = None, 0
            if pairs > MAX_KEYS:
                raise too_many_pairs(pairs)
            self._capacity = min(int(_HEADROOM * pairs), MAX_KEYS)
        self._settled_frames += 1
        if self._settled_frames == _FRAMES_BEFORE_RECORDING and self._view.is_cuda:
            self._replay = graph.record(self._launch, self._view.device)
        return image

    def _launch(self) -> None:
        launcher, (height, width, _) = self._launcher, self._image.shape
        extent = Extent(None, len(self._columns.means), width, height)
        geometry, colors, _ = project(launcher, self._columns, self._view, self._options, extent)
        census = count_tiles(launcher, geometry, extent)
        by_depth = sort_by_depth(launcher, census, extent)
        tiles = list_tiles(launcher, geometry, extent, census, by_depth, self._capacity)
        blend(launcher, geometry, colors, tiles, self._background, (self._image, None, None))
        self._pairs.copy_(census.pairs)
