"""Layers that several models share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from mottle.errors import InputError

HEAD = 32  # channels of one head of attention


class Residual(nn.Module):
    """Two 3x3 convolutions beside a shortcut, as in EDSR."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            convolution(channels, channels), nn.ReLU(), convolution(channels, channels)
        )

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes)


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def planes_of(pictures: Tensor) -> Tensor:
    """[M, C, H, W] for convolutions, from [..., H, W, C]."""
    return pictures.flatten(0, -4).permute(0, 3, 1, 2)


def beside(fine: Tensor, coarse: Tensor) -> Tensor:
    """The channels of both, at the size of the first."""
    return torch.cat([fine, interpolate(coarse, fine.shape[2:], mode="bilinear")], dim=1)


def split_heads(tokens: Tensor) -> Tensor:
    """[..., heads, T, HEAD] from [..., T, width]."""
    return tokens.unflatten(-1, (-1, HEAD)).transpose(-3, -2)


def join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(-3, -2).flatten(-2)


class Attention(nn.Module):
    """A block of a transformer, over tokens [M, T, width]. It begins as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        if width % HEAD:
            raise InputError(f"A width of {width} is no whole number of heads; give a multiple of {HEAD}.")
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = silent(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), silent(4 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = map(split_heads, self.mix(tokens).chunk(3, dim=-1))
        tokens = tokens + self.out(join_heads(scaled_dot_product_attention(queries, keys, values)))
        return tokens + self.think(tokens)


def silent(inputs: int, outputs: int) -> nn.Linear:
    """It gives zeros until it is trained."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
