"""Where the capture's own points lie."""

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.data.frame import depths_in_frame

_CELL = 0.015  # of the points' median depth in the photos
_MOST_POINTS, _PROBED_POINTS, _PROBED_VIEWS = 200_000, 2_000, 8
_BITS = 21  # of a cell's key, for each axis


class Occupancy:
    """The cells of a grid that hold a point, and their neighbours."""

    def __init__(self, points: np.ndarray, cameras: list[Camera], device: torch.device) -> None:
        """`points` [P, 3] are in the frame of the `cameras`, and may be none."""
        sample = points[:: len(points) // _PROBED_POINTS + 1]
        views = (depths_in_frame(camera, sample) for camera in cameras[:: len(cameras) // _PROBED_VIEWS + 1])
        depths = np.concatenate([z[inside] for z, inside in views])
        self._cell = _CELL * float(np.median(depths)) if len(depths) else 1.0
        kept = points[:: len(points) // _MOST_POINTS + 1] if len(depths) else points[:0]
        around = torch.cartesian_prod(*3 * [torch.arange(-1, 2)]).to(device)
        keys = _keys(self._cells(torch.from_numpy(kept).to(device))).unique()
        self._keys = (keys[:, None] + _keys(around)).unique()

    def holds(self, positions: Tensor) -> Tensor:
        """[N] whether each of the `positions` [N, 3] is within a cell or two of a point."""
        if not len(self._keys):
            return torch.zeros_like(positions[:, 0], dtype=torch.bool)
        keys = _keys(self._cells(positions))
        return self._keys[torch.searchsorted(self._keys, keys).clamp_max(len(self._keys) - 1)] == keys

    def _cells(self, positions: Tensor) -> Tensor:
        limit = 2 ** (_BITS - 2)
        return (positions / self._cell).nan_to_num(limit).clamp(-limit, limit).floor().long()


def _keys(cells: Tensor) -> Tensor:
    x, y, z = cells.unbind(dim=1)
    return x + 2**_BITS * y + 2 ** (2 * _BITS) * z
