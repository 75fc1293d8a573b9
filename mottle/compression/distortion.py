"""The squared error as a term of fine-tuning.

The encoder weighs bits against squared error. L1 and SSIM alone would spend the few Gaussians that are left on
another measure than the one by which they were chosen and are rounded.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mottle.gpu.launcher import Kernel, blocks_for
from mottle.gpu.source import Source
from mottle.metrics.images import comparable
from mottle.training.feature import Feature
from mottle.training.pipeline.context import StepContext

SLOPE = 1.4  # at a typical error, where that of L1 is 0.8
_OUTLIER = 5.0  # typical errors. A larger one, such as a passer-by makes, pulls no harder
_THREADS, _MOST_BLOCKS = 256, 2048
KERNEL = Kernel(Source.of("compression/distortion.cu", kThreads=_THREADS), "squared_error", _THREADS)


def squared_error_feature(own_error: float) -> Feature:
    """`own_error` is the mean squared error that the scene has on its photos."""
    typical = math.sqrt(own_error)

    @cache
    def numbers(device: torch.device) -> Tensor:
        return torch.tensor([SLOPE / typical, _OUTLIER * typical], device=device)

    def loss(step: StepContext) -> Tensor:
        if step.launcher:
            return _Fused.apply(step.color, step.alpha, step, numbers(step.color.device))
        image = (step.color * step.exposure).addcmul(1 - step.alpha[..., None], step.background)
        pair = comparable(image, step.photo, step.pixels.keep)
        return SLOPE / typical * huber_loss(*pair, delta=_OUTLIER * typical)

    return Feature("squared error", loss=loss)


class _Fused(torch.autograd.Function):
    """In PyTorch the term would add half to a step."""

    @staticmethod
    def forward(ctx: Any, color: Tensor, alpha: Tensor, step: StepContext, numbers: Tensor) -> Tensor:
        assert step.launcher
        color, alpha, pixels = color.contiguous(), alpha.contiguous(), alpha.numel()
        picture = color, alpha, step.exposure, step.background, step._plain_background, *step.pixels, pixels
        ctx.gradients, loss = (torch.empty_like(color), torch.empty_like(alpha)), color.new_zeros(())
        blocks = min(blocks_for(pixels, _THREADS), _MOST_BLOCKS)
        step.launcher.launch(KERNEL, blocks, picture, numbers, loss, *ctx.gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, by_loss: Tensor) -> tuple[Tensor | None, ...]:
        return *(by_loss * gradient for gradient in ctx.gradients), None, None
