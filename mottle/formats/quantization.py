"""Small integers for floats, as several formats have in common."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.formats.ply.vertices import OPAQUE_LOGIT

QUATERNION_LIMIT = math.sqrt(0.5)  # no component of a unit quaternion but its largest can be larger

_OTHER_COMPONENTS = ((1, 2, 3), (0, 2, 3), (0, 1, 3), (0, 1, 2))


def to_steps(shares: Tensor, bits: int = 8) -> Tensor:
    """The nearest of 2^bits even steps from 0 to 1: uint8 for up to 8 bits, else int64."""
    steps = (shares.clamp(0, 1) * (2**bits - 1)).round()
    return steps.to(torch.uint8 if bits <= 8 else torch.int64)


def shares_between(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """How far `values` lie from `low` to `high`; 0 where those are equal."""
    return (values - low) / torch.where(high > low, high - low, 1)


def logits_from_opacities(opacities: Tensor) -> Tensor:
    return opacities.clamp(0, 1).logit().clamp(-OPAQUE_LOGIT, OPAQUE_LOGIT)


def split_largest(quaternions: Tensor) -> tuple[Tensor, Tensor]:
    """[N] which component is largest, and [N, 3] the others once it is positive and the length is 1."""
    unit = normalize(quaternions, dim=1)
    largest = unit.abs().argmax(dim=1)
    others = torch.tensor(_OTHER_COMPONENTS, device=unit.device)[largest]
    return largest, unit.gather(1, others) * unit.gather(1, largest[:, None]).sign()


def join_largest(largest: Tensor, others: Tensor) -> Tensor:
    """[N, 4] the quaternions that `split_largest` took apart."""
    missing = (1 - others.square().sum(dim=1, keepdim=True)).clamp_min(0).sqrt()
    places = torch.tensor(_OTHER_COMPONENTS, device=others.device)[largest.long()]
    return missing.expand(-1, 4).scatter(1, places, others)


def pack_bits(fields: list[tuple[Tensor, int]]) -> Tensor:
    """[N] int64 words made of (values [N], width in bits) pairs, the first in the highest bits."""
    words = torch.zeros_like(fields[0][0], dtype=torch.int64)
    for values, bits in fields:
        words = words << bits | values.long()
    return words


def unpack_bits(words: Tensor, widths: tuple[int, ...]) -> Tensor:
    """[N, len(widths)] the fields of `pack_bits`."""
    fields = [words >> sum(widths[index + 1 :]) & (2**bits - 1) for index, bits in enumerate(widths)]
    return torch.stack(fields, dim=1)


def clipping_note(values: Tensor, low: float, high: float, what: str) -> list[str]:
    """A line for an export's report if any row of `values` [N, ...] is outside what a format can hold."""
    count = int(((values < low) | (values > high)).flatten(1).any(dim=1).sum())
    return [f"Clipped the {what} of {count:,} of the Gaussians to the format's range."] if count else []
