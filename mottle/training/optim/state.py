"""What training changes: the Gaussians, Adam's moments and the statistics, in rows that move together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from mottle.rasterizer.stages import Columns
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.paging.host_store import Rows, Shelf

# Columns of the running per-Gaussian sums that guide density control.
#   pull: sum over pixels of |dL/dx| + |dL/dy| for the splat's centre, in pixels
#   weight: sum over pixels of its blend weight
#   views: the number of steps in which it reached a pixel
STATISTICS = ("pull", "weight", "views", "unused")

# Further sums, which a step gathers only if the state has room for them.
#   slope: the length of dL/d(centre), with the image spanning -1 to 1
#   xx to zz: the splitting matrix, the sum over pixels of dL/dalpha times alpha's Hessian by the position,
#       along the Gaussian's own axes and in its standard deviations
SPLIT_SUMS = ("slope", "xx", "xy", "xz", "yy", "yz", "zz", "unused")

_MOVED_AT_ONCE = 12  # values of a row; bounds the memory that reordering borrows


@dataclass(eq=False)
class TrainingState:
    """Buffers of fixed capacity and address, of which the first `count` rows are in use."""

    parameters: Gaussians
    moments: Columns  # int32 in the parameters' shapes, see moments.py
    statistics: Tensor  # [capacity, 4], see STATISTICS; density control clears it
    corrections: Tensor  # one row per view, see corrections.py
    count: int
    step: int = 0  # steps completed
    split_sums: Tensor | None = None  # [capacity, 8], see SPLIT_SUMS; cleared with the statistics
    # float32 of any shape, that a Step needs to resume.
    extras: dict[str, Tensor] = field(default_factory=dict)
    shelf: Shelf = field(default_factory=Shelf)  # further rows, of a long clip or of blocks
    ranks: Ranks = ALONE  # that hold the scene's other rows

    @staticmethod
    def starting_from(seeds: Gaussians, capacity: int, corrections: Tensor) -> "TrainingState":
        parameters = seeds.plain().map(lambda column: column.new_zeros(capacity, *column.shape[1:]))
        moments = Rows.fresh(parameters).moments
        statistics = seeds.means.new_zeros(capacity, len(STATISTICS))
        state = TrainingState(parameters, moments, statistics, corrections.to(seeds.device), len(seeds))
        state.write(torch.arange(len(seeds), device=seeds.device), seeds)
        return state

    def copy_to(self, device: torch.device, capacity: int) -> "TrainingState":
        def grown(column: Tensor) -> Tensor:
            buffer = torch.zeros(capacity, *column.shape[1:], dtype=column.dtype, device=device)
            buffer[: self.count] = column[: self.count]
            return buffer

        return TrainingState(
            self.parameters.map(grown),
            Columns(*map(grown, self.moments)),
            grown(self.statistics),
            self.corrections.to(device, copy=True),
            self.count,
            self.step,
            None if self.split_sums is None else grown(self.split_sums),
            {name: extra.to(device, copy=True) for name, extra in self.extras.items()},
            Shelf(self.shelf.parts()),
            self.ranks,
        )

    def only(self, rows: Tensor) -> "TrainingState":
        """A copy of `rows`, with an empty shelf and no room to spare."""
        parameters, moments = self.rows.only(rows)
        split_sums = None if self.split_sums is None else self.split_sums[rows]
        sums = self.statistics[rows], self.corrections, len(rows), self.step, split_sums
        return TrainingState(parameters, moments, *sums, self.extras)

    @staticmethod
    def joined(parts: Sequence["TrainingState"]) -> "TrainingState":
        """Of shards with no room to spare. What they all share comes from the first."""
        parameters, moments = Rows.joined([part.rows for part in parts])
        statistics, *split_sums = map(torch.cat, zip(*(part._sums() for part in parts), strict=True))
        return replace(
            parts[0],
            parameters=parameters,
            moments=moments,
            statistics=statistics,
            count=len(parameters),
            split_sums=split_sums[0] if split_sums else None,
            shelf=Shelf([rows for part in parts for rows in part.shelf.parts()]),
        )

    @property
    def capacity(self) -> int:
        return len(self.parameters)

    def total(self, rows: Tensor | None = None) -> int:
        """How many rows are in use on all ranks, or how many of them are True in `rows` [count]."""
        return self.ranks.total(self.count if rows is None else rows.sum())

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it stands. It shares memory with the state, so later steps change it."""
        return self.parameters[: self.count]

    @property
    def rows(self) -> Rows:
        """Those in use, in the state's own memory."""
        return Rows(self.parameters, self.moments).only(slice(self.count))

    def learned_degree(self) -> int:
        """The highest degree of harmonics that is not all zeros, on any rank's device or shelf."""
        parts = [self.gaussians.sh, *(rows.gaussians.sh for rows in self.shelf.parts())]
        degrees = range(self.parameters.sh_degree)
        exceeded = sum(any(sh[:, coefficient_count(degree) :].any() for sh in parts) for degree in degrees)
        return max(self.ranks.counts(exceeded))

    def statistic(self, name: str) -> Tensor:
        return self.statistics[: self.count, STATISTICS.index(name)]

    def gather_split_sums(self) -> None:
        """Make room for them. Call it before a step is built."""
        if self.split_sums is None:
            self.split_sums = self.statistics.new_zeros(self.capacity, len(SPLIT_SUMS))

    def clear_statistics(self) -> None:
        for sums in self._sums():
            sums.zero_()

    def write(self, rows: Tensor, gaussians: Gaussians) -> None:
        """Put new Gaussians in `rows`, with no history."""
        for name, column in self.parameters.columns().items():
            column[rows] = getattr(gaussians, name)
        for column in (*self.moments, *self._sums()):
            column[rows] = 0

    def append(self, rows: Rows) -> None:
        """Add rows from any device, with their moments."""
        places = slice(self.count, self.count + len(rows.gaussians))
        sources = *Columns.of(rows.gaussians), *rows.moments
        for column, source in zip((*Columns.of(self.parameters), *self.moments), sources, strict=True):
            column[places].copy_(source)
        for sums in self._sums():
            sums[places] = 0
        self.count = places.stop

    def keep(self, rows: Tensor) -> None:
        """Keep only `rows`, in that order. If memory runs out, nothing has moved."""
        scratch = self.statistics.new_empty(len(rows) * _MOVED_AT_ONCE)
        for column in filter(Tensor.numel, (*Columns.of(self.parameters), *self.moments, *self._sums())):
            for part in column.unsqueeze(1).flatten(1).split(_MOVED_AT_ONCE, dim=1):
                if part.shape[1] % 4 == part.stride(0) % 4 == 0:
                    part = part.view(torch.complex128)  # four values move as one
                moved = scratch.view(part.dtype)[: len(rows) * part.shape[1]].view(len(rows), part.shape[1])
                part[: len(rows)] = torch.index_select(part, 0, rows, out=moved)
        self.count = len(rows)

    def _sums(self) -> list[Tensor]:
        return [sums for sums in (self.statistics, self.split_sums) if sums is not None]
