"""Opacity and base colour as columns."""

import math

import torch
from torch import Tensor

from mottle.formats.codec.columns import Column, Known
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.geometry import SCALE_NAMES

_BODY = ("weight", *SCALE_NAMES)
PLAINNESS = "plainness"  # a hint: how much a group's colours matter, beside its Gaussians' being there at all
SHOWING = (*_BODY, "opacity", PLAINNESS)  # what tells how much of a Gaussian's colour is seen

OPACITY = Column("opacity", _BODY, _BODY)
LUMA = Column("luma", SHOWING, ("weight", "opacity"))
ORANGE = Column("orange", (*SHOWING, "luma"), ("luma",))
GREEN = Column("green", (*SHOWING, "luma", "orange"), ("luma", "orange"))
CHANNELS = LUMA, ORANGE, GREEN

# Rows are luma, orange and green, in red, green and blue. Being orthonormal, it leaves errors their size.
MIXES = torch.tensor([[1, 1, 1], [1, 0, -1], [-1, 2, -1]])
MIX_SCALES = torch.tensor([math.sqrt(1 / 3), math.sqrt(1 / 2), math.sqrt(1 / 6)])
CHANNELS_FROM_RGB = MIXES * MIX_SCALES[:, None]

MOST_OPAQUE = -ONE // 16


def opacity_column(logits: Tensor) -> Tensor:
    """The negative u with u - 1/u = logit.

    Like log opacity it changes the picture evenly, yet its inverse needs no function that machines round differently.
    """
    logits = logits.clamp(-30, 15)
    return ONE * (logits - (logits.square() + 4).sqrt()) / 2


def opacity_logits(column: Tensor) -> Tensor:
    u = column.clamp_max(MOST_OPAQUE).float() / ONE
    return u - u.reciprocal()


def base_channels(known: Known) -> Tensor:
    """[N, 3] int32."""
    return torch.stack([known.values[column.name] for column in CHANNELS], dim=1)
