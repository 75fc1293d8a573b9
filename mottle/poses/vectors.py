"""Small linear algebra on many vectors at once. The batch is the last axis, which suits both kinds of device."""

import torch
from torch import Tensor


def dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.addcmul(torch.addcmul(a[0] * b[0], a[1], b[1]), a[2], b[2])


def cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([torch.addcmul(a[i - 2] * b[i - 1], a[i - 1], b[i - 2], value=-1) for i in range(3)])


def unit(a: Tensor) -> Tensor:
    return a * dot(a, a).clamp(min=1e-60).rsqrt()


def summed(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """[..., count] the sums of `values` [..., K] in each of their `groups` [K]."""
    rows = (
        values.reshape(-1, values.shape[-1])
        if values.numel()
        else values.new_zeros(values.shape[:-1].numel(), 0)
    )
    sums = rows.new_zeros(len(rows), count).scatter_add_(1, groups.expand_as(rows), rows)
    return sums.view(*values.shape[:-1], count)


def inverse_root(matrices: Tensor) -> Tensor:
    """[3, 3, K] lower triangular W with W.T @ W the inverse of each positive definite matrix [3, 3, K]."""
    (a, _, _), (b, c, _), (d, e, f) = matrices
    floor = 1e-14 * (a + c + f) + 1e-60
    w00 = a.maximum(floor).rsqrt()
    l10, l20 = b * w00, d * w00
    w11 = (c - l10 * l10).maximum(floor).rsqrt()
    l21 = (e - l20 * l10) * w11
    w22 = (f - l20 * l20 - l21 * l21).maximum(floor).rsqrt()
    w10, zero = -l10 * w00 * w11, torch.zeros_like(a)
    entries = [w00, zero, zero, w10, w11, zero, -(l20 * w00 + l21 * w10) * w22, -l21 * w11 * w22, w22]
    return torch.stack(entries).view(3, 3, -1)


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """[R, K] from `matrices` [R, 3, K] and `vectors` [3, K]."""
    return dot(matrices.transpose(0, 1), vectors)


def turned(rotations: Tensor, turns: Tensor) -> Tensor:
    """`rotations` [N, 3, 3], each followed by a turn about its vector [N, 3], by Rodrigues's formula."""
    angles = turns.square().sum(1).sqrt()[:, None]
    columns, axes = rotations.transpose(0, 1), (turns / angles.clamp(min=1e-30)).T[:, :, None]
    across = cross(axes, columns)
    return (columns + across * angles.sin() + cross(axes, across) * (1 - angles.cos())).transpose(0, 1)


def runs(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, laid end to end: the run of each item, and its place in it."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners), device=counts.device) - (counts.cumsum(0) - counts)[owners]


def scrambled(numbers: Tensor) -> Tensor:
    """From 0 to 1 and evenly spread, but in no order. Unlike torch's generators it is the same on every device."""
    return (numbers * 2654435761 % 2**32).double() / 2**32
