"""Encodings that learn nothing."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from mottle.errors import whole_number
from mottle.fields import reference
from mottle.fields.arguments import launcher_for, number_among, rows_of
from mottle.fields.cuda.kernels import THREADS, encoding_kernel
from mottle.gpu.launcher import Launcher, blocks_for
from mottle.rasterizer.autograd import dense
from mottle.scene import harmonics


class Frequencies(nn.Module):
    """Encodes values [..., dimensions] as [..., outputs]: for each x, all sin(2^k pi x), and then the cosines."""

    def __init__(self, dimensions: int = 3, *, octaves: int = 10) -> None:
        super().__init__()
        self.dimensions = whole_number(dimensions, "dimensions", 1)
        self.octaves = number_among(octaves, "octaves", range(1, 25))
        self.outputs = 2 * self.dimensions * self.octaves

    def forward(self, values: Tensor) -> Tensor:
        rows = rows_of(values, self.dimensions, "values")
        if launcher := launcher_for(rows):
            each = dense(rows.flatten())
            result = _OnGpu.apply(each, "frequencies", self.octaves, 2 * self.octaves, self.octaves, launcher)
        else:
            result = reference.frequencies(rows, self.octaves)
        return result.view(*values.shape[:-1], self.outputs)


class Harmonics(nn.Module):
    """Encodes unit directions [..., 3] as the (degree + 1)^2 real spherical harmonics that splat files use."""

    def __init__(self, degree: int = 3) -> None:
        super().__init__()
        self.degree = number_among(degree, "degree", range(harmonics.MAX_DEGREE + 1))
        self.outputs = harmonics.coefficient_count(self.degree)

    def forward(self, directions: Tensor) -> Tensor:
        rows = rows_of(directions, 3, "directions")
        return harmonics_of(rows, self.degree, launcher_for(rows)).view(*directions.shape[:-1], self.outputs)


def harmonics_of(directions: Tensor, degree: int, launcher: Launcher | None) -> Tensor:
    if launcher:
        return _OnGpu.apply(
            dense(directions), "harmonics", degree, harmonics.coefficient_count(degree), 1, launcher
        )
    return harmonics.basis(directions, degree)


class _OnGpu(torch.autograd.Function):
    """[N, outputs] by the kernel `name`, which takes `size` and so many `threads` for each row."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, name: str, size: int, outputs: int, threads: int, launcher: Launcher
    ) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.given, result = (name, size, launcher), rows.new_empty(len(rows), outputs)
        launcher.launch(
            encoding_kernel(name), blocks_for(threads * len(rows), THREADS), rows, len(rows), size, result
        )
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows,), (name, size, launcher) = ctx.saved_tensors, ctx.given
        kernel, by_rows = encoding_kernel(f"{name}_grad"), torch.empty_like(rows)
        launcher.launch(kernel, blocks_for(len(rows), THREADS), rows, len(rows), size, dense(grad), by_rows)
        return by_rows, None, None, None, None, None
