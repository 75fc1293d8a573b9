"""Conjugate gradients with a diagonal preconditioner."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def conjugate_gradients(
    multiply: Callable[[Tensor, Tensor], None], residual: Tensor, diagonal: Tensor
) -> Iterator[Tensor]:
    """Endless steps whose sum tends to the solution of A x = b. Each is valid until the next is asked for.

    `multiply(p, out)` sets `out` to A p. `residual` is b, and is used up; `diagonal` is positive.
    Nothing is read back from the device: once the system is solved, or has no curvature left, steps are zero.
    """
    direction, scratch = residual / diagonal, torch.empty_like(residual)
    size = residual.dot(direction)
    while True:
        multiply(direction, scratch)
        length = _ratio(size, direction.dot(scratch))
        residual.addcmul_(scratch, length, value=-1)
        yield torch.mul(direction, length, out=scratch)
        scaled = torch.div(residual, diagonal, out=scratch)
        previous, size = size, residual.dot(scaled)
        torch.addcmul(scaled, direction, _ratio(size, previous), out=direction)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return torch.where(below > torch.finfo(below.dtype).tiny, above / below, 0)
