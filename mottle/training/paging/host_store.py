"""Rows that wait in host memory with their moments: blocks, or a long clip by segment of the temporal hierarchy."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.rasterizer.stages import Columns
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.hierarchy import ENDLESS_SEGMENT, active_during, segments_of


class Rows(NamedTuple):
    gaussians: Gaussians
    moments: Columns

    @staticmethod
    def fresh(gaussians: Gaussians) -> "Rows":
        zeros = (torch.zeros_like(column, dtype=torch.int32) for column in Columns.of(gaussians))
        return Rows(gaussians, Columns(*zeros))

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        moments = map(torch.cat, zip(*(part.moments for part in parts), strict=True))
        return Rows(concatenate([part.gaussians for part in parts]), Columns(*moments))

    def only(self, rows: Tensor | slice) -> "Rows":
        return Rows(self.gaussians[rows], Columns(*(words[rows] for words in self.moments)))

    def to(self, device: torch.device | str) -> "Rows":
        return Rows(self.gaussians.to(device), Columns(*(words.to(device) for words in self.moments)))


class Shelf:
    """Putting and taking cost what is moved, however long the clip is."""

    def __init__(self, parts: Sequence[Rows] = ()) -> None:
        self._segments: dict[int, list[Rows]] = {}
        for part in parts:
            self.put(part)

    @staticmethod
    def of_static(parts: Sequence[Rows]) -> "Shelf":
        """Static rows share one segment, so they need no sorting. They are on the CPU, and are not copied."""
        shelf = Shelf()
        shelf._segments[ENDLESS_SEGMENT] = [*parts]
        return shelf

    def __len__(self) -> int:
        return sum(len(rows.gaussians) for rows in self.parts())

    def parts(self) -> list[Rows]:
        """By segment, and within one in the order in which they were put."""
        return [rows for key in sorted(self._segments) for rows in self._segments[key]]

    def put(self, rows: Rows) -> None:
        rows = rows.to("cpu")
        keys, order = segments_of(rows.gaussians).sort(stable=True)
        keys, sizes = keys.unique_consecutive(return_counts=True)
        for key, members in zip(keys.tolist(), order.split_with_sizes(sizes.tolist()), strict=True):
            self._segments.setdefault(key, []).append(rows.only(members))

    def take(self, start: float, end: float) -> list[Rows]:
        """Remove and return the segments that may show from `start` to `end`."""
        keys = torch.tensor(sorted(self._segments), dtype=torch.int64)
        active = keys[active_during(keys, start, end)].tolist()
        return [rows for key in active for rows in self._segments.pop(key)]
