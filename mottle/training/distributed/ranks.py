"""The processes that share a scene's rows. This is the lone one; distributed/group.py has several."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_DIGIT = 2**16


class Ranks:
    """All ranks must make the same calls in the same order. Rank 0 leads."""

    rank, size = 0, 1

    def gathered(self, values: Tensor, out: Tensor | None = None) -> Tensor:
        """[size, ...] every rank's `values`, on their device, and in `out` if that is given."""
        return values[None].clone() if out is None else out.copy_(values)

    def exchanged(
        self, rows: Tensor, sending: Sequence[int], coming: Sequence[int], out: Tensor | None = None
    ) -> Tensor:
        """Send each rank its run of `rows`, and return those that come, in order of rank."""
        return rows if out is None else out.copy_(rows)

    def pooled(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, end to end."""
        return self.exchanged(torch.cat(self.size * [rows]), self.size * [len(rows)], self.counts(len(rows)))

    def summed(self, values: Tensor) -> Tensor:
        """The same on all ranks, to the bit."""
        return values if self.size == 1 else self.gathered(values).sum(dim=0)

    def wait(self) -> None:
        """Until all ranks are here."""
        self.counts(0)

    def counts(self, count: int | Tensor) -> list[int]:
        return self.gathered(torch.tensor(int(count))).tolist()

    def total(self, count: int | Tensor) -> int:
        return sum(self.counts(count))

    def capacity_for(self, budget: int) -> int:
        """The rows that one rank keeps room for."""
        return math.ceil(budget / self.size)

    def share_of(self, count: int, weight: Tensor) -> int:
        """This rank's part of `count`, in proportion to its `weight`."""
        ends = self.gathered(weight.double()).cumsum(dim=0).cpu()
        cuts = [0, *(count * ends / ends[-1]).nan_to_num(0).round().long().tolist()]
        return cuts[self.rank + 1] - cuts[self.rank]

    def among_best(self, scores: Tensor, count: int) -> int:
        """How many of these float32 `scores` are among the `count` highest of all ranks."""
        bits = scores.contiguous().view(torch.int32).long()
        keys = (2**31 - 1 - bits).where(bits >= 0, bits + 2**32)  # the highest score has the lowest key
        mine, left = 0, max(count, 0)
        for unit in (_DIGIT, 1):
            digits = keys // unit % _DIGIT
            tallies = self.gathered(digits.bincount(minlength=_DIGIT)).cpu()
            last = min(int(torch.searchsorted(tallies.sum(dim=0).cumsum(dim=0), left)), _DIGIT - 1)
            mine, left = mine + int(tallies[self.rank, :last].sum()), left - int(tallies[:, :last].sum())
            keys, tied = keys[digits == last], tallies[:, last].tolist()
        return mine + min(max(left - sum(tied[: self.rank]), 0), tied[self.rank])


ALONE = Ranks()
