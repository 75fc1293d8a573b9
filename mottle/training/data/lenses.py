"""Which views share a lens, and whether they come from many cameras."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera

# Between the 10th and the 90th percentile. Frames of 3:2 are 12% longer than those of 4:3.
_MANY_SHAPES, _MANY_FOCAL_LENGTHS = 1.08, 1.3


def lens_numbers(cameras: Sequence[Camera]) -> Tensor:
    """[V] from zero, in the order of their first use. Cameras with equal intrinsics have the same."""
    numbers: dict[tuple[float, ...], int] = {}
    lenses = ((each.fx, each.fy, each.cx, each.cy, each.width, each.height) for each in cameras)
    return torch.tensor([numbers.setdefault(lens, len(numbers)) for lens in lenses])


def are_from_many_cameras(cameras: Sequence[Camera]) -> bool:
    """As photos from the internet are. One zoom lens keeps the frame's shape, and a rig repeats its few lenses."""
    if 2 * (int(lens_numbers(cameras).max()) + 1) <= len(cameras):
        return False
    sides = np.sort([(each.width, each.height) for each in cameras], axis=1)
    shapes, focal_lengths = sides[:, 1] / sides[:, 0], [each.fx for each in cameras] / sides[:, 1]
    low, high = np.percentile([shapes, focal_lengths], [10, 90], axis=1)
    return bool((high / low > (_MANY_SHAPES, _MANY_FOCAL_LENGTHS)).all())
