"""What a block is trained against: each photo, less whatever the rows on the device leave out of the scene.

    target = photo - (whole scene - rows on the device)

So as a turn begins, the error of every pixel is exactly the whole scene's, however thin the context is.
A block is never asked to paint what another one already shows, and the blocks need no merging.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.photos import Photo
from mottle.rasterizer.autograd import dense
from mottle.rasterizer.backends import backend_for
from mottle.rasterizer.slabs import render_in_slabs
from mottle.rasterizer.stages import Columns, Options, Splats, pack_view
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.blocks.partition import Sight
from mottle.training.photo_store import PhotoStore
from mottle.training.step import Pixels

_CHUNK = 2**16  # rows that are culled, and sent to the device, together
_SPLATS_PER_ROW = 5  # take the memory that a row's step buffers and spare copy leave free between turns
_REACH = 3.5  # standard deviations


class Painter:
    """Draws a scene in host memory. Its splats go through one blend if they fit, which spares a host sort."""

    def __init__(self, scene: Gaussians, device: torch.device, capacity: int) -> None:
        self._scene, self._device, self._capacity = scene, device, capacity
        size = min(_CHUNK, capacity)
        self._chunks = [scene[first : first + size] for first in range(0, len(scene), size)]
        self._corners = torch.cat([torch.empty(0, 3), *map(_corners_of, self._chunks)])

    def whole(self, camera: Camera) -> Tensor:
        """[H, W, 4] colour over black, and alpha. `camera` is relative to the scene's origin."""
        places = Sight([camera]).places(self._corners).view(-1, 8, 3)
        beyond = torch.cat([places < 0, places[..., :2] > places[..., 2:]], dim=2).all(dim=1).any(dim=1)
        parts, count = [], 0
        for splats in self._project(
            (self._chunks[index] for index in (~beyond).nonzero()[:, 0].tolist()), camera
        ):
            parts.append(splats)
            count += len(splats.radii)
            if count > _SPLATS_PER_ROW * self._capacity:
                parts.clear()
                camera = camera.relative_to([-x for x in self._scene.origin])
                drawn = render_in_slabs(self._scene, camera, device=self._device, slab_size=self._capacity)
                return torch.cat([drawn.color, drawn.alpha[..., None]], dim=2)
        return self._blend(parts, camera)

    def only(self, parts: Iterable[Gaussians], camera: Camera) -> Tensor:
        """The same of other Gaussians."""
        return self._blend([*self._project(parts, camera)], camera)

    def _project(self, parts: Iterable[Gaussians], camera: Camera) -> Iterator[Splats]:
        backend, view = backend_for(self._device), pack_view(camera).to(self._device)
        for part in parts:
            columns = Columns(*map(dense, Columns.of(part.to(self._device))))
            splats = backend.project(columns, view, Options(part.sh_degree))
            drawn = splats.radii.nonzero()[:, 0]
            yield Splats(*(each[drawn] for each in splats))

    def _blend(self, parts: list[Splats], camera: Camera) -> Tensor:
        if not parts:
            return torch.zeros(camera.height, camera.width, 4, device=self._device)
        backend, splats = backend_for(self._device), Splats(*map(torch.cat, zip(*parts, strict=True)))
        parts.clear()
        tiles = backend.bin(splats, camera.width, camera.height)
        color, alpha, _ = backend.blend(splats.geometry, splats.colors, 3, tiles)
        return torch.cat([color, alpha[..., None]], dim=2)


def _corners_of(chunk: Gaussians) -> Tensor:
    reach = _REACH * chunk.scales.amax(dim=1, keepdim=True)
    return torch.cartesian_prod(
        *torch.stack([(chunk.means - reach).amin(0), (chunk.means + reach).amax(0)], dim=1)
    )


def target_for(
    photo: Pixels, whole: Tensor, present: Tensor, gains: Sequence[float], background: Sequence[float]
) -> tuple[Photo, float]:
    """The target, and the whole scene's mean squared error. The pictures are `Painter`'s."""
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
    """The `PhotoSource` of one turn. `store` has a target for each distinct view of `order`, in ascending order."""

    def __init__(self, store: PhotoStore, order: np.ndarray, first_step: int) -> None:
        self.store, self._first_step = store, first_step
        self._order = np.unique(order, return_inverse=True)[1]

    @property
    def layered(self) -> bool:
        return self.store.layered

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        return self.store.lend(self._order, start - self._first_step, stop - self._first_step)
