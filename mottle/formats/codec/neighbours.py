"""Who predicts whom.

Every 32nd Gaussian in Morton order is an anchor, and the anchors are coded first. Each later level lies
halfway between the rows known so far, and sees the three known rows on either side, the nearer in space
the more. A whole level is predicted at once. Codec arrays are in coding order: level after level.
"""

from functools import reduce

import torch
from torch import Tensor

LEVELS = 6
REACH = 3
SHARE_BITS = 8


class Neighbours:
    def __init__(self, centers: Tensor) -> None:
        """`centers` [N, 3] are int64, in Morton order."""
        stride = 1 << (LEVELS - 1)
        picks = self._picks = [slice(0, None, stride)]
        picks += [slice(stride >> level, None, 2 * stride >> level) for level in range(1, LEVELS)]
        rows = torch.arange(len(centers), device=centers.device)
        self.morton_rows = torch.cat([rows[pick] for pick in picks])  # of each row in coding order
        self.levels: list[slice] = []
        self.shares: list[Tensor] = []  # [2 * REACH, rows] for each level above the anchors
        for level, pick in enumerate(picks):
            start = self.levels[-1].stop if level else 0
            self.levels.append(slice(start, start + len(rows[pick])))
            if level:
                self.shares.append(self._shares_of(centers, pick.start))

    def _shares_of(self, centers: Tensor, distance: int) -> Tensor:
        """Of the level whose rows are the odd multiples of `distance`."""
        return _shares(centers[:: 2 * distance], centers[distance :: 2 * distance])

    def in_morton_order(self, values: Tensor) -> Tensor:
        ordered = torch.empty_like(values)
        for pick, rows in zip(self._picks, self.levels, strict=True):
            ordered[pick] = values[rows]
        return ordered

    def mean(self, level: int, known: Tensor) -> Tensor:
        """The weighted mean around each row of `level`, of int32 values `known` in Morton order."""
        shares = self.shares[level - 1]
        total = torch.zeros_like(shares[0])
        for share, values in zip(shares, _windows(known, len(total)), strict=True):
            total.addcmul_(share, values)
        return total >> SHARE_BITS


def interleave(known: Tensor, new: Tensor) -> Tensor:
    """The values in Morton order once a level's `new` ones are known too."""
    both = known.new_empty(len(known) + len(new))
    both[0::2], both[1::2] = known, new
    return both


def _windows(known: Tensor, count: int) -> list[Tensor]:
    """For `count` new rows, each of their neighbours in turn. The ends of `known` repeat."""
    padded = torch.cat([*[known[:1]] * (REACH - 1), known, *[known[-1:]] * REACH])
    return [padded[first : first + count] for first in range(2 * REACH)]


def _shares(known: Tensor, new: Tensor) -> Tensor:
    """Weights that fall with the square of the Manhattan distance, and sum to exactly 2^SHARE_BITS."""
    distances = new.new_ones(2 * REACH, len(new))
    for axis in range(3):
        here = new[:, axis].contiguous()
        for distance, there in zip(distances, _windows(known[:, axis], len(new)), strict=True):
            distance += (there - here).abs_()
    closeness = (16 * reduce(torch.minimum, distances) // distances).int()
    running = (closeness * closeness).cumsum(dim=0, dtype=torch.int32)
    rounded = (running << SHARE_BITS) // running[-1]
    return rounded.diff(dim=0, prepend=torch.zeros_like(rounded[:1]))
