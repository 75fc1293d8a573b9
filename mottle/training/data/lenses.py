"""Which views share a lens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mottle.scene.camera import Camera


def lens_numbers(cameras: Sequence[Camera]) -> Tensor:
    """[V] from zero, in the order of their first use. Cameras with equal intrinsics have the same."""
    numbers: dict[tuple[float, ...], int] = {}
    lenses = ((each.fx, each.fy, each.cx, each.cy, each.width, each.height) for each in cameras)
    return torch.tensor([numbers.setdefault(lens, len(numbers)) for lens in lenses])
