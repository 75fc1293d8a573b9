"""What training changes: the Gaussians, Adam's moments and the statistics, in rows that move together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians

# Columns of the running per-Gaussian sums that guide density control.
#   pull: sum over pixels of |dL/dx| + |dL/dy| for the splat's centre, in pixels
#   weight: sum over pixels of its blend weight
#   views: the number of steps in which it reached a pixel
STATISTICS = ("pull", "weight", "views", "unused")


@dataclass(eq=False)
class TrainingState:
    """Buffers of fixed capacity and address, of which the first `count` rows are in use."""

    parameters: Gaussians
    first_moments: Gaussians
    second_moments: Gaussians
    statistics: Tensor  # [capacity, 4], see STATISTICS; density control clears it
    corrections: Tensor  # one row per view, see corrections.py
    count: int
    step: int = 0  # steps completed

    @staticmethod
    def starting_from(seeds: Gaussians, capacity: int, corrections: Tensor) -> "TrainingState":
        def empty() -> Gaussians:
            return seeds.map(lambda column: column.new_zeros(capacity, *column.shape[1:]))

        statistics = seeds.means.new_zeros(capacity, len(STATISTICS))
        state = TrainingState(empty(), empty(), empty(), statistics, corrections.to(seeds.device), len(seeds))
        state.write(torch.arange(len(seeds), device=seeds.device), seeds)
        return state

    def copy_to(self, device: torch.device, capacity: int) -> "TrainingState":
        def grown(column: Tensor) -> Tensor:
            buffer = torch.zeros(capacity, *column.shape[1:], device=device)
            buffer[: self.count] = column[: self.count]
            return buffer

        parameters, first, second = (
            table.map(grown) for table in (self.parameters, self.first_moments, self.second_moments)
        )
        corrections = self.corrections.to(device, copy=True)
        return TrainingState(
            parameters, first, second, grown(self.statistics), corrections, self.count, self.step
        )

    @property
    def capacity(self) -> int:
        return len(self.parameters)

    @property
    def gaussians(self) -> Gaussians:
        """The scene as it stands. It shares memory with the state, so later steps change it."""
        return self.parameters[: self.count]

    def statistic(self, name: str) -> Tensor:
        return self.statistics[: self.count, STATISTICS.index(name)]

    def write(self, rows: Tensor, gaussians: Gaussians) -> None:
        """Put new Gaussians in `rows`, with no history."""
        for name, column in self.parameters.columns().items():
            column[rows] = getattr(gaussians, name)
        for column in self._history():
            column[rows] = 0

    def keep(self, rows: Tensor) -> None:
        """Keep only `rows`, in that order. If memory runs out, nothing has moved."""
        columns = (*self.parameters.columns().values(), *self._history())
        scratch = self.statistics.new_empty(len(rows) * max(column[0].numel() for column in columns))
        for column in columns:
            moved = scratch[: len(rows) * column[0].numel()].view(len(rows), *column.shape[1:])
            column[: len(rows)] = torch.index_select(column, 0, rows, out=moved)
        self.count = len(rows)

    def _history(self) -> list[Tensor]:
        return [
            *self.first_moments.columns().values(),
            *self.second_moments.columns().values(),
            self.statistics,
        ]
