"""Launches grid.cu, for autograd."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for, float_argument
from mottle.gpu.source import Source

_THREADS, _ROWS = 64, 12


@cache
def grid_source(nodes: int) -> Source:
    return Source.of(
        "training/features/appearance_grid/grid.cu", kThreads=_THREADS, kNodes=nodes, kRows=_ROWS
    )


def _mean_powers(width: int, height: int) -> tuple[float, float]:
    """Of r^2 and r^4 over the picture."""
    x, y = (np.square(side * np.linspace(-1, 1, side)) / (width**2 + height**2) for side in (width, height))
    return float(x.mean() + y.mean()), float((x * x).mean() + 2 * x.mean() * y.mean() + (y * y).mean())


class FusedCorrection(torch.autograd.Function):
    """As `corrected` in feature.py."""

    @staticmethod
    def forward(ctx: Any, color: Tensor, grid: Tensor, vignetting: Tensor, launcher: Launcher) -> Tensor:
        (height, width, _), spans = color.shape, grid.shape[-1] - 1
        ctx.given = (
            (*map(Tensor.contiguous, (color, grid, vignetting)), width, height),
            *map(float_argument, _mean_powers(width, height)),
        )
        across, down = (
            spans * blocks_for(side // spans + 1, each) for side, each in ((width, _THREADS), (height, _ROWS))
        )
        ctx.launcher, ctx.source, ctx.blocks = launcher, grid_source(spans + 1), (across, down, 1)
        image = color.new_empty(color.shape)
        launcher.launch(Kernel(ctx.source, "correct", _THREADS), ctx.blocks, *ctx.given, image)
        return image

    @staticmethod
    def backward(ctx: Any, by_image: Tensor) -> tuple[Tensor | None, ...]:
        color, grid, vignetting, *_ = ctx.given[0]
        gradients = torch.empty_like(color), torch.zeros_like(grid), torch.zeros_like(vignetting)
        kernel = Kernel(ctx.source, "correct_grad", _THREADS)
        ctx.launcher.launch(kernel, ctx.blocks, *ctx.given, by_image.contiguous(), *gradients)
        return *gradients, None
