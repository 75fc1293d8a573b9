"""Launches losses.cu, for autograd."""

from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.training.features.surface import losses
from mottle.training.pipeline.context import StepContext

_THREADS = 256
SOURCE = Source.of(
    "training/features/surface/losses.cu",
    kThreads=_THREADS,
    kMinAlpha=MIN_ALPHA,
    kSolid=losses.SOLID,
    kThin=losses.THIN,
    kThick=losses.THICK,
    kLeastAlpha=losses.LEAST_ALPHA,
    kBackgroundMargin=losses.BACKGROUND_MARGIN,
)


class SurfaceLosses(torch.autograd.Function):
    """[4] the mean colour variance, holes, distortion and normal consistency, given `step.layers`."""

    @staticmethod
    def forward(ctx: Any, color: Tensor, shape: Tensor, step: StepContext) -> Tensor:
        (photo, alpha, keep), (height, width, stride) = step.pixels, color.shape
        given = step.background, photo if alpha is None else None, keep, step.camera.packed
        ctx.layers = color, shape, *given, width, height, stride, step.channels["surface"].storage_offset()
        ctx.launcher, ctx.blocks, means = (
            step.launcher,
            blocks_for(width * height, _THREADS),
            color.new_zeros(4),
        )
        ctx.launcher.launch(Kernel(SOURCE, "surface_losses", _THREADS), ctx.blocks, ctx.layers, means)
        return means

    @staticmethod
    def backward(ctx: Any, by_means: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [*map(torch.empty_like, ctx.layers[:2])]
        kernel = Kernel(SOURCE, "surface_losses_grad", _THREADS)
        ctx.launcher.launch(kernel, ctx.blocks, ctx.layers, by_means.contiguous(), *gradients)
        return *gradients, None
