"""The forward stages on buffers of fixed size, so that they replay as CUDA graphs."""

from collections.abc import Callable

from torch import Tensor

from mottle.gpu import graph
from mottle.gpu.launcher import Launcher
from mottle.rasterizer.cuda.backend import read_later
from mottle.rasterizer.cuda.bin import MAX_PAIRS, count_tiles, list_tiles, too_many_pairs
from mottle.rasterizer.cuda.blend import blend, blend_half
from mottle.rasterizer.cuda.clusters import cluster_bounds
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.cuda.project import project
from mottle.rasterizer.stages import VIEW_SIZE, Columns, Options

_HEADROOM = 1.5  # over the pairs of the view that made the buffers grow
_FRAMES_BEFORE_RECORDING = 4  # recording stalls the GPU, so it waits until the sizes have settled


class CudaFrames:
    """Harmonics in float16 choose the half-precision blend."""

    def __init__(self, launcher: Launcher, columns: Columns, options: Options, background: Tensor) -> None:
        self._launcher, self._columns, self._options = launcher, columns, options
        self._background, self._view = background, background.new_empty(VIEW_SIZE)
        self._clusters = None if options.basis else cluster_bounds(columns)
        self._extent, self._capacity = Extent(None, len(columns.means)), 1
        self._replays: list[Callable[[], None]] = []
        self._settled_frames = 0

    def draw(self, view: Tensor, width: int, height: int) -> Tensor:
        """It waits only for the count of pairs. A view with too many is drawn again, in larger buffers."""
        self._view.copy_(view, non_blocking=True)
        if (self._extent.width, self._extent.height) != (width, height):
            self._replays, self._settled_frames = [], 0
            self._extent = self._extent._replace(width=width, height=height)
        if self._settled_frames == _FRAMES_BEFORE_RECORDING and self._view.is_cuda:
            self._replays = [graph.record(part, self._view.device) for part in (self._count, self._list)]
        while True:
            count, list_ = self._replays or (self._count, self._list)
            count()
            arrival = read_later(self._census.pairs)
            list_()
            image = self._blend()
            if (pairs := arrival()) <= self._capacity:
                break
            self._replays, self._settled_frames = [], 0
            if pairs > MAX_PAIRS:
                raise too_many_pairs(pairs)
            self._capacity = min(int(_HEADROOM * pairs), MAX_PAIRS)
        self._settled_frames += 1
        return image

    def _count(self) -> None:
        given = self._launcher, self._columns, self._view, self._options, self._extent
        self._splats = project(*given, sparse=True, clusters=self._clusters)
        self._census = count_tiles(self._launcher, self._splats, self._extent)

    def _list(self) -> None:
        self._tiles = list_tiles(
            self._launcher, self._splats.geometry, self._extent, self._census, self._capacity
        )

    def _blend(self) -> Tensor:
        image = self._view.new_empty(self._extent.height, self._extent.width, 3)
        kernel = blend if self._columns.sh.dtype == image.dtype else blend_half
        kernel(self._launcher, *self._splats[:2], self._tiles, self._background, (image, None, None))
        return image
