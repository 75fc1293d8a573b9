"""Launches hooks.cu."""

from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.training.pipeline.stages import Projected

_THREADS, _MOST_BLOCKS = 256, 1024
SOURCE = Source.of("training/pipeline/hooks.cu", kThreads=_THREADS)


class FusedComposite(torch.autograd.Function):
    """Exposure times colour, over the background."""

    @staticmethod
    def forward(
        ctx: Any, color: Tensor, alpha: Tensor, exposure: Tensor, background: Tensor, launcher: Launcher
    ) -> Tensor:
        ctx.picture = (
            color.float().contiguous(),
            alpha.float().contiguous(),
            exposure,
            background,
            alpha.numel(),
        )
        ctx.launcher, image = launcher, exposure.new_empty(color.shape)
        launcher.launch(
            Kernel(SOURCE, "composite", _THREADS), blocks_for(image.numel(), _THREADS), ctx.picture, image
        )
        return image

    @staticmethod
    def backward(ctx: Any, by_image: Tensor) -> tuple[Tensor | None, ...]:
        color, alpha, exposure, _, pixels = ctx.picture
        gradients = torch.empty_like(color), torch.empty_like(alpha), torch.zeros_like(exposure)
        kernel, blocks = (
            Kernel(SOURCE, "composite_grad", _THREADS),
            min(blocks_for(pixels, _THREADS), _MOST_BLOCKS),
        )
        ctx.launcher.launch(kernel, blocks, ctx.picture, by_image.contiguous(), *gradients)
        return *gradients, None, None


def scale_opacities(launcher: Launcher, splats: Projected, factors: Tensor) -> None:
    rows, stride = len(factors), 0 if splats.planes is None else splats.planes.shape[1]
    given = factors.float().contiguous(), rows, splats.geometry, splats.planes, stride, splats.radii
    launcher.launch(Kernel(SOURCE, "scale_opacities", _THREADS), blocks_for(rows, _THREADS), *given)
