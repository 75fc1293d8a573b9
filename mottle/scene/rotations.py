"""Quaternions, in the order (w, x, y, z)."""

import torch
from torch import Tensor


def matrix_from_quaternion(quaternions: Tensor) -> Tensor:
    """[..., 3, 3] rotation matrices of `quaternions` [..., 4], which may have any nonzero length."""
    w, x, y, z = (quaternions / quaternions.norm(dim=-1, keepdim=True)).unbind(-1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([torch.stack(row, dim=-1) for row in rows], dim=-2)
