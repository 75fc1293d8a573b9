"""The forward stages on buffers of fixed size, so that they replay as CUDA graphs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mottle.gpu import graph
from mottle.gpu.launcher import Kernel, Launcher
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.bin import MAX_PAIRS, count_tiles, list_tiles, too_many_pairs
from mottle.rasterizer.cuda.blend import blend
from mottle.rasterizer.cuda.clusters import cluster_bounds
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.half import blend_half, project_half
from mottle.rasterizer.cuda.project import project
from mottle.rasterizer.stages import VIEW_SIZE, Columns, Options

COPY = Kernel(Source.of("rasterizer/cuda/copy.cu"), "copy_words", 32)
_HEADROOM = 1.5  # over the pairs of the view that made the buffers grow
_FRAMES_BEFORE_RECORDING = 4  # recording stalls the GPU, so it waits until the sizes have settled
_MOST_SHRINKING = 32  # in pixels; a picture that is smaller by more gets buffers of its own


class CudaFrames:
    """Columns that are `half.packed` choose the viewing path."""

    def __init__(self, launcher: Launcher, columns: Columns, options: Options, background: Tensor) -> None:
        self._launcher, self._columns, self._options = launcher, columns, options
        self._background, self._half = background, columns.sh.dtype == torch.float16
        self._clusters = None if options.basis else cluster_bounds(columns)
        # The view, and then the live sizes of an `Extent`. The kernels read and write the host's side themselves.
        self._request = background.new_empty(VIEW_SIZE + 3)
        self._sent = torch.empty(
            VIEW_SIZE + 3, dtype=torch.float32, device="cpu", pin_memory=background.is_cuda
        )
        self._pairs = torch.empty(1, dtype=torch.int64, device="cpu", pin_memory=background.is_cuda)
        self._counted = torch.cuda.Event() if background.is_cuda else None
        self._extent, self._capacity = Extent(self._request[VIEW_SIZE:], len(columns.means)), 1
        self._replays: list[Callable[[], None]] = []
        self._settled_frames = 0

    def draw(self, view: Tensor, width: int, height: int) -> Tensor:
        """It waits only for the count of pairs. A view with too many is drawn again, in larger buffers."""
        sent, device = self._sent.numpy(), self._launcher.device
        sent[:VIEW_SIZE] = view.numpy(force=True)
        sent[VIEW_SIZE:].view(np.int32)[:] = self._extent.rows, width, height
        self._fit(width, height)
        if self._settled_frames == _FRAMES_BEFORE_RECORDING and self._counted:
            self._replays = [graph.record(part, device) for part in (self._count, self._list)]
        while True:
            count, list_ = self._replays or (self._count, self._list)
            count()
            if self._counted:
                self._counted.record(torch.cuda.current_stream(device))
            list_()
            image = self._blend(width, height)
            if self._counted:
                self._counted.synchronize()
            if (pairs := int(self._pairs)) <= self._capacity:
                break
            self._replays, self._settled_frames = [], 0
            if pairs > MAX_PAIRS:
                raise too_many_pairs(pairs)
            self._capacity = min(int(_HEADROOM * pairs), MAX_PAIRS)
        self._settled_frames += 1
        return image

    def _fit(self, width: int, height: int) -> None:
        """A viewer changes between drafts and full pictures all the time, so the recordings serve smaller sizes too."""
        _, _, most_width, most_height = self._extent
        if _MOST_SHRINKING * width * height < most_width * most_height:
            most_width = most_height = 0
        if width > most_width or height > most_height:
            self._replays, self._settled_frames = [], 0
            self._extent = self._extent._replace(
                width=max(width, most_width), height=max(height, most_height)
            )

    def _count(self) -> None:
        launcher = self._launcher
        launcher.launch(COPY, 1, self._sent, self._request, len(self._request))
        given = launcher, self._columns, self._request, self._options, self._extent
        if self._half:
            self._geometry, self._counts = project_half(*given, self._clusters)
        else:
            splats = project(*given, sparse=True, clusters=self._clusters)
            self._geometry, self._colors = splats[:2]
            self._counts = count_tiles(launcher, splats, self._extent)
        launcher.launch(COPY, 1, self._counts.pairs, self._pairs, len(self._counts.pairs))

    def _list(self) -> None:
        self._tiles = list_tiles(self._launcher, self._geometry, self._extent, self._counts, self._capacity)

    def _blend(self, width: int, height: int) -> Tensor:
        launcher, image = self._launcher, self._request.new_empty(height, width, 3)
        if self._half:
            blend_half(launcher, self._geometry, self._tiles, self._background, image)
        else:
            blend(launcher, self._geometry, self._colors, self._tiles, self._background, (image, None, None))
        return image
