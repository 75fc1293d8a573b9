"""The weights of each row's neighbours."""

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec.neighbours import REACH, SHARE_BITS, Neighbours
from mottle.jit import kernel

_U = np.uint64


class CompiledNeighbours(Neighbours):
    def _shares_of(self, centers: Tensor, distance: int) -> Tensor:
        shares = np.empty((2 * REACH, len(centers[distance :: 2 * distance])), np.int16)
        _share(centers.numpy(), distance, np.empty(2 * REACH, np.uint64), shares)
        return torch.from_numpy(shares)


@kernel
def _share(centers: np.ndarray, distance: int, room: np.ndarray, shares: np.ndarray) -> None:
    last = (len(centers) - 1) // (2 * distance)
    for row in range(shares.shape[1]):
        here, least, total = centers[_U((2 * row + 1) * distance)], _U(2**63), _U(0)
        for tap in range(2 * REACH):
            there = centers[_U(2 * distance * min(max(row + tap + 1 - REACH, 0), last))]
            room[tap] = 1 + abs(there[0] - here[0]) + abs(there[1] - here[1]) + abs(there[2] - here[2])
            least = min(least, room[tap])
        for tap in range(2 * REACH):
            closeness = _U(16) * least // room[tap]
            room[tap] = total = total + closeness * closeness
        before = _U(0)
        for tap in range(2 * REACH):
            through = (room[tap] << _U(SHARE_BITS)) // total
            shares[tap, row], before = through - before, through
