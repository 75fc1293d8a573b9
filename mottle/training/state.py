"""What training changes: the Gaussians, Adam's moments and the statistics, in rows that move together."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mottle.rasterizer.stages import STATISTICS
from mottle.scene.gaussians import Gaussians


@dataclass(eq=False)
class TrainingState:
    """Buffers of fixed capacity and address, of which the first `count` rows are in use."""

    parameters: Gaussians
    first_moments: Gaussians
    second_moments: Gaussians
    statistics: Tensor  # [capacity, 4], see STATISTICS; density control clears it
    count: int
    step: int = 0  # steps completed

    @staticmethod
    def starting_from(seeds: Gaussians, capacity: int) -> "TrainingState":
        def empty() -> Gaussians:
            return seeds.map(lambda column: column.new_zeros(capacity, *column.shape[1:]))

        statistics = seeds.means.new_zeros(capacity, len(STATISTICS))
        state = TrainingState(empty(), empty(), empty(), statistics, len(seeds))
        state.write(torch.arange(len(seeds), device=seeds.device), seeds)
        return state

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
        """Keep only `rows`, in that order."""
        for column in (*self.parameters.columns().values(), *self._history()):
            column[: len(rows)] = column[rows]
        self.count = len(rows)

    def _history(self) -> list[Tensor]:
        return [
            *self.first_moments.columns().values(),
            *self.second_moments.columns().values(),
            self.statistics,
        ]
