"""Between linear light, in which lights add, and the sRGB colours that Gaussians are blended in."""

import torch
from torch import Tensor

from mottle.formats.gltf_asset import linear_from_srgb as linear_from_srgb

_OVER_WHITE = (
    0.2  # the slope beyond white; a Gaussian far brighter than white would bleed over its neighbours
)


def srgb_from_linear(values: Tensor) -> Tensor:
    """The sRGB curve, which flattens beyond white and so keeps a gradient there."""
    curved = torch.where(
        values > 0.0031308, 1.055 * values.clamp_min(0.0031308) ** (1 / 2.4) - 0.055, 12.92 * values
    )
    return curved - (1 - _OVER_WHITE) * (curved - 1).relu()
