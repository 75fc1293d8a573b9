"""Launches sky.cu, for autograd."""

from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for, float_argument
from mottle.gpu.source import Source
from mottle.training.features.sky.dome import RIM, TEXELS, Dome
from mottle.training.features.sky.masks import SKY, cell_size

_THREADS = 256
SOURCE = Source.of("training/features/sky/sky.cu", kThreads=_THREADS, kTexels=TEXELS, kRim=RIM, kSky=SKY)


class FusedSky(torch.autograd.Function):
    """As `drawn` in feature.py."""

    @staticmethod
    def forward(
        ctx: Any,
        color: Tensor,
        alpha: Tensor,
        texels: Tensor,
        sphere: Dome,
        view: Tensor,
        labels: Tensor,
        weights: Tensor,
        launcher: Launcher,
    ) -> tuple[Tensor, Tensor]:
        height, width = alpha.shape
        tensors = color, alpha, texels, view, sphere.center, sphere.axes, weights, labels
        ctx.sky = (
            (*map(Tensor.contiguous, tensors), width, height, cell_size(width, height)),
            float_argument(sphere.radius),
        )
        ctx.launcher, ctx.blocks = launcher, blocks_for(32 * labels.numel(), _THREADS)
        image, penalty = color.new_empty(color.shape), color.new_zeros(())
        launcher.launch(Kernel(SOURCE, "draw_sky", _THREADS), ctx.blocks, *ctx.sky, image, penalty)
        return image, penalty

    @staticmethod
    def backward(ctx: Any, by_image: Tensor, by_penalty: Tensor) -> tuple[Tensor | None, ...]:
        (_, alpha, texels, *_), _ = ctx.sky
        gradients, given = (
            (torch.empty_like(alpha), torch.zeros_like(texels)),
            (by_image.contiguous(), by_penalty),
        )
        ctx.launcher.launch(
            Kernel(SOURCE, "draw_sky_grad", _THREADS), ctx.blocks, *ctx.sky, *given, *gradients
        )
        return by_image, *gradients, *(None,) * 5
