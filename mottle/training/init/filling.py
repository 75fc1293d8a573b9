"""Fills the gaps of a sparse picture smoothly."""

from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate


def filled(sums: Tensor, weights: Tensor) -> Tensor:
    """[C, H, W] `sums` over `weights` [H, W]. Where a weight is under 1, a picture of half the size makes up for it."""
    if weights.numel() == 1:
        return sums / weights.clamp_min(1e-9)
    known = weights.clamp_max(1)
    values = sums * (known / weights.clamp_min(1e-9))
    halved = (avg_pool2d(each, 2, ceil_mode=True, divisor_override=1) for each in (values, known[None]))
    smooth = interpolate(filled(next(halved), next(halved)[0])[None], weights.shape, mode="bilinear")[0]
    return values + (1 - known) * smooth
