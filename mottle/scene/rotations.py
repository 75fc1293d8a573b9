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


def quaternion_from_matrix(matrices: Tensor) -> Tensor:
    """[..., 4] unit quaternions of rotation `matrices` [..., 3, 3]."""
    xx, xy, xz, yx, yy, yz, zx, zy, zz = matrices.flatten(-2).unbind(-1)
    # Row i is the quaternion times four times its component i. The longest row loses the fewest digits.
    rows = [
        [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
        [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
        [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
        [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
    ]
    multiples = torch.stack([torch.stack(row, dim=-1) for row in rows], dim=-2)
    longest = multiples.diagonal(dim1=-2, dim2=-1).argmax(dim=-1)
    best = multiples.take_along_dim(longest[..., None, None], dim=-2).squeeze(-2)
    return best / best.norm(dim=-1, keepdim=True)


def multiply_quaternions(second: Tensor, first: Tensor) -> Tensor:
    """[..., 4] the rotation `first` followed by `second`."""
    a, b, c, d = second.unbind(-1)
    w, x, y, z = first.unbind(-1)
    products = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    return torch.stack(products, dim=-1)
