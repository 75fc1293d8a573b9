"""What a block is trained against: each photo, less whatever the rows on the device leave out of the scene.

    target = photo - (whole scene - rows on the device)

So as a turn begins, the error of every pixel is exactly the whole scene's, however thin the context is.
A block is never asked to paint what another one already shows, and the blocks need no merging.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.photos import Photo
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.stages import GEOMETRY, Columns, Options, Splats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.training.data.photo_store import PhotoStore
from mottle.training.paging.blocks.partition import Frustums
from mottle.training.problem import Pixels

_CHUNK = 2**17  # rows that are culled, and sent to the device, together
_SPLATS_PER_ROW = 5  # take the memory that a row's step buffers and spare copy leave free between turns
_KEPT = 0.8  # of that room, by a slab that has outgrown it
_DEPTH = GEOMETRY.index("depth")
_REACH = 3.5  # standard deviations


class _Chunks(NamedTuple):
    """One block, ready to stream."""

    block: Gaussians
    columns: list[Columns]
    corners: Tensor  # [8 * chunks, 3] of their bounding boxes


class StreamedRenderer:
    """Draws a scene in host memory. It streams to the device for each picture, and only its splats stay there."""

    def __init__(self, device: torch.device, capacity: int) -> None:
        self._device, self._room, self._size = device, _SPLATS_PER_ROW * capacity, min(_CHUNK, capacity)
        self._blocks: dict[int, _Chunks] = {}  # by the block's id
        self._options = Options(0)

    def show(self, blocks: Sequence[Gaussians], sh_degree: int) -> None:
        """Draw these from now on. A block that was shown last time is taken to be unchanged, and costs nothing."""
        known = self._blocks if sh_degree == self._options.sh_degree else {}
        self._options = Options.of(blocks[0], sh_degree)
        self._blocks = {id(block): known[id(block)] for block in blocks if id(block) in known}
        known = self._blocks  # the others' memory is free before more is taken
        self._blocks = {id(block): known.get(id(block)) or self._chunks_of(block) for block in blocks}

    def _chunks_of(self, block: Gaussians) -> _Chunks:
        lean = replace(block, attributes={}, sh=block.sh[:, : coefficient_count(self._options.sh_degree)])
        size = math.ceil(len(block) / math.ceil(len(block) / self._size)) if len(block) else 1
        chunks = [lean[first : first + size].map(Tensor.contiguous) for first in range(0, len(block), size)]
        corners = torch.cat([torch.empty(0, 3), *map(_corners_of, chunks)])
        if self._device.type == "cuda":  # only pinned memory travels at the speed of the bus
            chunks = [chunk.map(Tensor.pin_memory) for chunk in chunks]
        return _Chunks(block, [*map(Columns.of, chunks)], corners)

    def whole(self, camera: Camera) -> Tensor:
        """[H, W, 4] colour over black, and alpha. `camera` is relative to the scene's origin."""
        blocks = self._blocks.values()
        places = Frustums([camera]).places(torch.cat([block.corners for block in blocks])).reshape(-1, 8, 3)
        beyond = torch.cat([places < 0, places[..., :2] > places[..., 2:]], dim=2).all(dim=1).any(dim=1)
        chunks = [*compress((chunk for block in blocks for chunk in block.columns), (~beyond).tolist())]
        picture, far = self._slab(chunks, camera, 0.0)
        while far < math.inf:
            behind, far = self._slab(chunks, camera, far)
            picture = picture.addcmul(1 - picture[..., 3:], behind)
        return picture

    def only(self, parts: Iterable[Gaussians], camera: Camera) -> Tensor:
        """The same of other Gaussians."""
        projected = self._project(map(Columns.of, parts), camera)
        return self._blend([_between(splats, 0.0, math.inf) for splats in projected], camera)

    def _slab(self, chunks: list[Columns], camera: Camera, near: float) -> tuple[Tensor, float]:
        """The picture of as many splats beyond `near` as there is room for, and the depth at which they end."""
        parts, far = [], math.inf
        for splats in self._project(chunks, camera):
            parts.append(_between(splats, near, far))
            if sum(len(part.radii) for part in parts) > self._room:
                depths = torch.cat([part.geometry[:, _DEPTH] for part in parts])
                far = float(depths.sort().values[int(_KEPT * self._room)])
                for index, part in enumerate(parts):
                    parts[index] = _between(part, near, far)
        return self._blend(parts, camera), far

    def _project(self, parts: Iterable[Columns], camera: Camera) -> Iterator[Splats]:
        backend, view = backend_for(self._device), pack_view(camera).to(self._device)
        for part in parts:
            columns = Columns(*(dense(column.to(self._device, non_blocking=True)) for column in part))
            yield backend.project(columns, view, self._options)

    def _blend(self, parts: list[Splats], camera: Camera) -> Tensor:
        if not parts:
            return torch.zeros(camera.height, camera.width, 4, device=self._device)
        backend, splats = backend_for(self._device), Splats(*map(torch.cat, zip(*parts, strict=True)))
        parts.clear()
        tiles = backend.bin(splats, camera.width, camera.height)
        color, alpha, _ = backend.blend(splats.geometry, splats.colors, 3, tiles)
        return torch.cat([color, alpha[..., None]], dim=2)


def _between(splats: Splats, near: float, far: float) -> Splats:
    """Those that are not drawn have a depth of zero."""
    depths = splats.geometry[:, _DEPTH]
    rows = ((depths > near) & (depths <= far)).nonzero()[:, 0]
    return Splats(*(each.index_select(0, rows) for each in splats))


def _corners_of(chunk: Gaussians) -> Tensor:
    reach = _REACH * chunk.scales.amax(dim=1, keepdim=True)
    return torch.cartesian_prod(
        *torch.stack([(chunk.means - reach).amin(0), (chunk.means + reach).amax(0)], dim=1)
    )


def target_for(
    photo: Pixels, whole: Tensor, present: Tensor, gains: Sequence[float], background: Sequence[float]
) -> tuple[Photo, float]:
    """The target, and the whole scene's mean squared error. The pictures are `StreamedRenderer`'s."""
    gain, behind = whole.new_tensor(gains), whole.new_tensor(background)

    def shown(picture: Tensor) -> Tensor:
        return gain * picture[..., :3] + (1 - picture[..., 3:]) * behind

    def in_bytes(values: Tensor) -> np.ndarray:
        return values.round().clamp(0, 255).byte().cpu().numpy()

    error = photo.color - 255 * shown(whole)
    alpha = None if photo.alpha is None else in_bytes(photo.alpha + 255 * (present[..., 3] - whole[..., 3]))
    keep = None if photo.keep is None else photo.keep.cpu().numpy()
    counted = error if photo.keep is None else error[photo.keep > 0]
    mean_square = float(counted.square().sum()) / max(counted.numel(), 1) / 255**2
    return Photo(in_bytes(error + 255 * shown(present)), alpha, keep), mean_square


class Targets:
    """The `PhotoSource` of a run in blocks. It makes a turn's targets when the turn's first step asks for one."""

    def __init__(self, photos: PhotoStore, make: Callable[[], tuple[PhotoStore, np.ndarray, int]]) -> None:
        """`make` gives a store of targets for the distinct views in ascending order, the views, and the first step."""
        self._make, self.layered, self.rows, self.evict = make, photos.layered, photos.rows, photos.evict
        self.store: PhotoStore | None = None

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        if self.store is None:
            self.store, views, self._first_step = self._make()
            self._order, self._close = (
                np.unique(views, return_inverse=True)[1],
                weakref.finalize(self, self.store.close),
            )
        return self.store.lend(self._order, start - self._first_step, stop - self._first_step)

    def clear(self) -> None:
        if self.store is not None:
            self._close()
        self.store = None
