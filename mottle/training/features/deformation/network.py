"""A small network from a place to the way it moves. Its weights are one vector, which one Adam update serves."""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import linear

_OCTAVES = 7
_WIDTH = 96
_HIDDEN_LAYERS = 3
_FALL = 0.6  # in strength, from one octave to the next


def encode(places: Tensor) -> Tensor:
    """[A, F] waves of `places` [A, 3]. Short ones are fainter, so that broad motion is learned first."""
    octaves = torch.arange(_OCTAVES, device=places.device)
    angles = places[..., None] * 2.0**octaves
    return (torch.cat([angles.sin(), angles.cos()], dim=1) * _FALL**octaves).flatten(1)


def first_weights(outputs: int, generator: torch.Generator) -> Tensor:
    """With which every output is zero."""
    layers = [
        torch.cat(
            [torch.randn(rows * columns, generator=generator) * math.sqrt(2 / columns), torch.zeros(rows)]
        )
        for columns, rows in _shapes(outputs)
    ]
    layers[-1].zero_()
    return torch.cat(layers)


def evaluate(weights: Tensor, encoded: Tensor, outputs: int) -> Tensor:
    """[A, outputs]"""
    shapes, values = _shapes(outputs), encoded
    parts = weights.split_with_sizes([size for columns, rows in shapes for size in (rows * columns, rows)])
    for layer, (columns, rows) in enumerate(shapes):
        values = linear(
            values.relu() if layer else values, parts[2 * layer].view(rows, columns), parts[2 * layer + 1]
        )
    return values


def _shapes(outputs: int) -> list[tuple[int, int]]:
    return list(pairwise([6 * _OCTAVES, *[_WIDTH] * _HIDDEN_LAYERS, outputs]))
