"""Where new Gaussians start: the first at random, and the later ones on the peaks of the error."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from mottle.imaging.picture import ANGLE, COLOR, LOG_SCALES, POSITION, SHAPE_ROWS

FIRST_SCALE, LATER_SCALE = 0.35, 0.22  # over the spacing of the first Gaussians, and of all


def first_gaussians(target: Tensor, count: int, random: torch.Generator) -> Tensor:
    """A table for the planes `target`, from a sequence that spreads points evenly in any rectangle."""
    _, height, width = target.shape
    indices = torch.arange(count, dtype=torch.float64)
    along, across = (indices + 0.5) / count, (0.5 + indices * (math.sqrt(5) - 1) / 2) % 1
    pixels = ((along * height).long() * width + (across * width).long()).to(target.device)
    return _at(pixels, 0.7 * target, FIRST_SCALE * math.sqrt(width * height / count), random)


def later_gaussians(residual: Tensor, count: int, spacing: float, random: torch.Generator) -> Tensor:
    blurred = avg_pool2d(residual, 3, 1, 1)  # a Gaussian can fill a blot, but not noise
    errors = (blurred.square() + 0.3 * residual.square()).sum(dim=0, keepdim=True)
    peaks = errors.where(errors == max_pool2d(errors, 3, 1, 1), 1e-3 * errors)
    return _at(peaks.flatten().topk(count).indices, -0.7 * residual, LATER_SCALE * spacing, random)


def _at(pixels: Tensor, colors: Tensor, scale: float, random: torch.Generator) -> Tensor:
    channels, _, width = colors.shape
    table = colors.new_empty(SHAPE_ROWS + channels, len(pixels))
    noise = torch.rand(3, len(pixels), generator=random).to(colors.device)
    table[POSITION] = torch.stack([pixels % width, pixels // width]) + 0.5
    table[LOG_SCALES] = math.log(scale) + 0.3 * (noise[:2] - 0.5)  # a circle has no gradient in its angle
    table[ANGLE], table[COLOR] = math.pi * noise[2], colors.flatten(1)[:, pixels]
    return table
