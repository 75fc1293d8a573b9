"""Rows that wait in host memory with their moments: blocks, or a long clip by segment of the temporal hierarchy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.hierarchy import ENDLESS_SEGMENT, active_during, segments_of


class Rows(NamedTuple):
    gaussians: Gaussians
    moments: dict[str, Tensor]  # for each of their columns; see optim/moments.py

    @staticmethod
    def fresh(gaussians: Gaussians) -> "Rows":
        columns = gaussians.columns()
        return Rows(gaussians, {name: torch.zeros_like(columns[name], dtype=torch.int32) for name in columns})

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        moments = {name: torch.cat([part.moments[name] for part in parts]) for name in parts[0].moments}
        return Rows(concatenate([part.gaussians for part in parts]), moments)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Rows":
        return Rows(
            self.gaussians.map(function), {name: function(words) for name, words in self.moments.items()}
        )

    def only(self, rows: Tensor | slice) -> "Rows":
        return self.map(lambda table: table[rows])

    def to(self, device: torch.device | str) -> "Rows":
        return self.map(lambda table: table.to(device))

    def tables(self) -> dict[tuple[str, str], Tensor]:
        """Every tensor, by its kind and its column."""
        kinds = {"values": self.gaussians.columns(), "moments": self.moments}
        return {(kind, name): table for kind, tables in kinds.items() for name, table in tables.items()}


class HostStore:
    """Putting and taking cost what is moved, however long the clip is."""

    def __init__(self, parts: Sequence[Rows] = ()) -> None:
        self._segments: dict[int, list[Rows]] = {}
        for part in parts:
            self.put(part)

    @staticmethod
    def of_static(parts: Sequence[Rows]) -> "HostStore":
        """Static rows share one segment, so they need no sorting. They are on the CPU, and are not copied."""
        host_store = HostStore()
        host_store._segments[ENDLESS_SEGMENT] = [*parts]
        return host_store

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
