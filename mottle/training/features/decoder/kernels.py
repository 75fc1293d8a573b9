"""Launches decoder.cu, for autograd. `Decoder.change` is the definition."""

from typing import Any

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.scene.decoder import ALPHA_GAIN, FEATURE_GAIN, HIDDEN, KNOTS

SOURCE = Source.of(
    "training/features/decoder/decoder.cu", kKnots=KNOTS, kFeatureGain=FEATURE_GAIN, kAlphaGain=ALPHA_GAIN
)
_ARRANGE, _CONVOLUTION_GRAD = (
    Kernel(SOURCE, name, 9 * 32) for name in ("arrange_weights", "convolution_grad")
)
_DECODE, _PIXELS_GRAD = (Kernel(SOURCE, name, 128) for name in ("decode", "pixels_grad"))
_ARRANGED_VALUES = 4 * 32 * (2 * 9 * 4 + 2 * 4 * 2)
_MOST_BLOCKS = 528  # each ends by adding its share of the weights' gradient; so many fill a large card


class Decode(torch.autograd.Function):
    """The decoded colour [H, W, 3], and the mean square of what the network added.

    `channels` [H, W, C] has the colour first, and the features from `first_feature`. `knots` are `Decoder.row_gates`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        channels: Tensor,
        alpha: Tensor,
        knots: Tensor,
        weights: Tensor,
        first_feature: int,
        launcher: Launcher,
    ) -> tuple[Tensor, Tensor]:
        height, width, stride = channels.shape
        arranged, convolved = weights.new_empty(_ARRANGED_VALUES), weights.new_empty(height, width, HIDDEN)
        decoded, mean_square = weights.new_empty(height, width, 3), weights.new_zeros(())
        ctx.sizes, ctx.launcher = (width, height, stride, first_feature), launcher
        ctx.save_for_backward(channels, alpha, knots, weights, arranged, convolved)
        launcher.launch(_ARRANGE, 1, weights, arranged)
        grid = blocks_for(width, 16), blocks_for(height, 8), 1
        launcher.launch(
            _DECODE,
            grid,
            (channels, alpha, *ctx.sizes),
            knots,
            weights,
            arranged,
            convolved,
            decoded,
            mean_square,
        )
        return decoded, mean_square

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, arranged, convolved = ctx.saved_tensors
        (channels, alpha, knots, weights), (width, height, _, _) = inputs, ctx.sizes
        by_channels, by_alpha, by_knots, by_weights = gradients = [*map(torch.zeros_like, inputs)]
        by_decoded, by_convolved = given[0].contiguous(), torch.empty_like(convolved)
        arguments = (
            knots,
            weights,
            arranged,
            convolved,
            by_decoded,
            given[1],
            by_convolved,
            by_knots,
            by_weights,
        )
        ctx.launcher.launch(
            _PIXELS_GRAD, blocks_for(height, blocks_for(height, _MOST_BLOCKS)), width, height, *arguments
        )
        tiles = blocks_for(width + 2, 16) * blocks_for(height + 2, 9)
        images = (channels, alpha, *ctx.sizes), (by_channels, by_alpha, *ctx.sizes)
        ctx.launcher.launch(
            _CONVOLUTION_GRAD,
            min(tiles, _MOST_BLOCKS),
            images[0],
            arranged,
            by_convolved,
            by_decoded,
            images[1],
            by_weights,
        )
        return *gradients, None, None
