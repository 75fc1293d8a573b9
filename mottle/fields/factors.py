"""Tensor factors: a field as products of lines or of planes, in one box or in many."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mottle.errors import InputError
from mottle.fields import reference
from mottle.fields.arguments import launcher_for, number_among, rows_of
from mottle.fields.cuda.kernels import THREADS, factors_kernel
from mottle.gpu.launcher import Launcher, blocks_for
from mottle.rasterizer.autograd import dense

_FIRST_VALUES = (0.1, 0.5)  # away from zero, where a product would have no gradient


class Factors(nn.Module):
    """Encodes points [..., dimensions] of the unit cube as [..., rank]. Points outside it are clamped.

    Each output is a product of interpolated factors.

    Args:
        dimensions: 2, 3 or 4.
        kind: A line for each axis (TensoRF's CP form, Chen et al. 2022), or a plane for each pair of axes (K-Planes,
            Fridovich-Keil et al. 2023).
        rank: A multiple of 4.
        side: The entries of a factor along one axis.
        boxes: Booleans with one side for each dimension, such as an occupancy grid. They stand for a lattice from one
            corner of the cube to the other. Each true vertex gets a box with its own factors, which fades out toward
            the neighbouring vertices (after Strivec, Gao et al. 2023). By default one box is the whole cube.
    """

    boxes: Tensor | None

    def __init__(
        self,
        dimensions: int = 3,
        *,
        kind: Literal["lines", "planes"] = "planes",
        rank: int = 32,
        side: int = 256,
        boxes: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.dimensions = number_among(dimensions, "dimensions", (2, 3, 4))
        self.outputs = number_among(rank, "rank", range(4, 1025, 4))
        if kind not in ("lines", "planes"):
            raise InputError(f"kind is {kind!r}; give 'lines' or 'planes'.")
        order, count = 1 if kind == "lines" else 2, 1
        if boxes is not None:
            is_lattice = (
                isinstance(boxes, Tensor) and boxes.dtype == torch.bool and boxes.ndim == self.dimensions
            )
            if not (is_lattice and len(set(boxes.shape)) == 1 and len(boxes) > 1 and boxes.any()):
                raise InputError(
                    f"boxes must be a tensor of booleans with {self.dimensions} equal sides of 2 or more, "
                    "and some of them must be true."
                )
            boxes = boxes.cpu().contiguous()
            count, boxes = int(boxes.sum()), (boxes.flatten().cumsum(0).view_as(boxes) * boxes - 1).int()
        self.register_buffer("boxes", boxes)
        sides = [number_among(side, "side", range(2, 2**15 + 1))] * order
        shape = count, math.comb(self.dimensions, order), *sides, self.outputs
        self.table = nn.Parameter(torch.empty(shape).uniform_(*_FIRST_VALUES))

    def forward(self, points: Tensor) -> Tensor:
        rows = rows_of(points, self.dimensions, "points", self.table)
        if launcher := launcher_for(rows):
            result = _OnGpu.apply(dense(rows), dense(self.table), self.boxes, launcher)
        else:
            result = reference.factors(rows, self.table, self.boxes)
        return result.view(*points.shape[:-1], self.outputs)

    def stored_bytes(self) -> int:
        """At 16 bits for each number, and one for each vertex of the boxes' lattice."""
        return 2 * self.table.numel() + (0 if self.boxes is None else math.ceil(self.boxes.numel() / 8))


class _OnGpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, boxes: Tensor | None, launcher: Launcher) -> Tensor:
        ctx.save_for_backward(points, table, boxes)
        ctx.launcher, result = launcher, table.new_empty(len(points), table.shape[-1])
        _launch("factors", launcher, points, table, boxes, result)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        points, table, boxes = ctx.saved_tensors
        by_points, by_table = (
            torch.zeros_like(points) if ctx.needs_input_grad[0] else None,
            torch.zeros_like(table),
        )
        _launch("factors_grad", ctx.launcher, points, table, boxes, dense(grad), by_table, by_points)
        return by_points, by_table, None, None


def _launch(
    name: str, launcher: Launcher, points: Tensor, table: Tensor, boxes: Tensor | None, *rest: Tensor | None
) -> None:
    kernel, rank = factors_kernel(name, points.shape[1], table.ndim - 3, boxes is not None), table.shape[-1]
    factors = table, boxes, rank, table.shape[2], 0 if boxes is None else len(boxes)
    launcher.launch(kernel, blocks_for(len(points) * rank // 4, THREADS), factors, points, len(points), *rest)
