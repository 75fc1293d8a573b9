"""Rows that wait in host memory, with their moments and statistics, and how they travel.

They are packed into one table, so a row is one run of memory that can lie anywhere. A worker thread moves rows between
that table and pinned buffers while the device trains, which leaves only the copies over the bus to be waited for.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.motion import REACH

Key = tuple[str, str]  # the kind of a table, such as "moments", and its column
RESIDENT = "resident"  # the state's record of what the rows on the device were chosen for
INDEX_BYTES = 48  # on the device for each stored row: its bounds and its slot, and copies while they change
_SLAB_ROWS = (2**13, 2**17)  # that travel together, at least and at most
_WIDE = torch.complex128  # four values move as one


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

    def tables(self) -> dict[Key, Tensor]:
        kinds = {"values": self.gaussians.columns(), "moments": self.moments}
        return {(kind, name): table for kind, tables in kinds.items() for name, table in tables.items()}


def bounds_of(gaussians: Gaussians) -> Tensor:
    """[N, 4] the centre and radius beyond which a row draws nothing, or if they move [N, 2] its first and last time."""
    if gaussians.motion is None:
        radii = REACH * gaussians.log_scales.amax(dim=1, keepdim=True).exp()
        return torch.cat([gaussians.means, radii], dim=1).nan_to_num()
    times, reach = gaussians.moves.times, REACH * gaussians.moves.log_lifetimes.exp()
    return torch.stack([times - reach, times + reach], dim=1).nan_to_num()


class HostStore:
    """A list of rows. `put` appends to it, and `places` count along it. If memory runs out, no row is lost."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        self.bounds = torch.empty(0, device=device)  # of each row; see `bounds_of`
        self.expected = 0  # rows. Address space is taken for so many at once, so that the table need not move
        self._slots = self._free = torch.empty(0, dtype=torch.int32, device=device)  # rows of the table
        self._table = torch.empty(0, 0, dtype=torch.int32)
        self._layout: dict[Key, tuple[slice, torch.Size, torch.dtype]] = {}
        self._writing: list[Future[Any]] = []
        self._coming: list[tuple[Tensor, Future[Tensor]]] = []  # slots, and their rows in a buffer

    def __len__(self) -> int:
        return len(self._slots)

    def copy_to(self, device: torch.device) -> "HostStore":
        """With the index on `device`."""
        self._settle()
        store = copy.copy(self)
        store.bounds, store._slots, store._free = (
            x.to(device) for x in (self.bounds, self._slots, self._free)
        )
        store._writing = []
        store._reallocate(max(self._used, self.expected), self._table.shape[1])
        return store

    def put(self, tables: Mapping[Key, Tensor], bounds: Tensor) -> None:
        """The `tables` may be on any device, and may be overwritten as soon as this returns."""
        count, used = len(bounds), self._used
        self._settle()
        self.add_columns({key: table.new_zeros(table.shape[1:]) for key, table in tables.items()})
        fresh = torch.arange(used, used + max(count - len(self._free), 0), device=self._free.device)
        slots = torch.cat([self._free[:count], fresh.int()])
        if used + len(fresh) > len(self._table):
            self._reallocate(max(used + len(fresh), self.expected, 2 * used), self._table.shape[1])
        index = torch.cat([self._slots, slots]), torch.cat([self.bounds, bounds.to(self.bounds)])
        for rows, its_slots in _slabs(slots.cpu().long()):
            packed = self._packed({key: table[rows] for key, table in tables.items()})
            if packed.is_cuda:
                packed = self._buffer(len(packed)).copy_(packed)
            else:
                self._settle()  # or a whole scene could queue up
            job = _worker().submit(self._table.view(_WIDE).index_copy_, 0, its_slots, packed.view(_WIDE))
            self._writing.append(job)
        (self._slots, self.bounds), self._free = index, self._free[count:]

    def request(self, places: Tensor) -> None:
        """Begin to gather these rows, so that the next `take` need not wait for those of them that it wants."""
        slots = self._slots[places]
        slots = slots[~self._marked([each for each, _ in self._coming])[slots]]
        for rows, its_slots in _slabs(slots.cpu()):
            job = _worker().submit(
                torch.index_select, self._table, 0, its_slots, out=self._buffer(len(its_slots))
            )
            self._coming.append((slots[rows], job))

    def take(self, places: Tensor, into: Mapping[Key, Tensor]) -> None:
        """Move these rows into tables of as many, on the index's device."""
        self.request(places)
        wanted, coming, first = self._marked([self._slots[places]]), self._coming, 0
        left = ~wanted[self._slots]
        index = self._slots[left], self.bounds[left], torch.cat([self._free, self._slots[places]])
        self._coming = []
        for slots, job in coming:
            if not len(rows := wanted[slots].nonzero()[:, 0]):
                job.cancel()
                continue
            packed = job.result().to(slots.device, non_blocking=True)
            packed = packed if len(rows) == len(slots) else packed[rows]
            for key, table in into.items():
                table[first : first + len(rows)] = self._column(packed, key) if key in self._layout else 0
            first += len(rows)
        self._slots, self.bounds, self._free = index

    def read(self, key: Key, places: Tensor | slice = slice(None), out: Tensor | None = None) -> Tensor:
        """A copy of one column of some rows, on the CPU."""
        self._settle()
        return torch.index_select(self._column(self._table, key), 0, self._slots[places].cpu(), out=out)

    def slabs(self, key: Key) -> Iterator[Tensor]:
        """One column of all rows, a part at a time."""
        for first in range(0, len(self), _SLAB_ROWS[1]):
            yield self.read(key, slice(first, first + _SLAB_ROWS[1]))

    def add_columns(self, defaults: Mapping[Key, Tensor]) -> None:
        """Give every row those of them that it lacks."""
        layout, added = dict(self._layout), [key for key in defaults if key not in self._layout]
        width = max((span.stop for span, _, _ in layout.values()), default=0)
        for key in added:
            layout[key] = (
                slice(width, width := width + defaults[key].numel()),
                defaults[key].shape,
                defaults[key].dtype,
            )
        if added:
            self._reallocate(len(self._table), 4 * math.ceil(width / 4))
        self._layout = layout
        for key in added:
            self._column(self._table[: self._used], key).copy_(defaults[key].cpu())

    @property
    def _used(self) -> int:
        return len(self._slots) + len(self._free)

    def _reallocate(self, rows: int, width: int) -> None:
        self._settle()
        # NumPy asks the system for huge pages.
        table, self._coming = torch.from_numpy(np.empty((rows, width), np.int32)), []
        table[: self._used, : self._table.shape[1]] = self._table[: self._used]
        self._table = table

    def _settle(self) -> None:
        while self._writing:
            self._writing.pop().result()

    def _marked(self, parts: Sequence[Tensor]) -> Tensor:
        """For each slot, whether it is in any of the `parts`."""
        marks = self._slots.new_zeros(self._used, dtype=torch.bool)
        return marks.index_fill_(0, torch.cat([self._slots[:0], *parts]).long(), True)

    def _buffer(self, rows: int) -> Tensor:
        return torch.empty(rows, self._table.shape[1], dtype=torch.int32, pin_memory=self._slots.is_cuda)

    def _packed(self, tables: Mapping[Key, Tensor]) -> Tensor:
        some = next(iter(tables.values()))
        packed = some.new_zeros(len(some), self._table.shape[1], dtype=torch.int32)
        for key, table in tables.items():
            self._column(packed, key).copy_(table)
        return packed

    def _column(self, packed: Tensor, key: Key) -> Tensor:
        span, shape, dtype = self._layout[key]
        return packed.view(dtype)[:, span].view(len(packed), *shape)


def _slabs(slots: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """A small share of the rows at a time, so that packing them borrows little of the device's memory."""
    size = min(max(len(slots) // 8, _SLAB_ROWS[0]), _SLAB_ROWS[1])
    for first in range(0, len(slots), size):
        yield slice(first, first + size), slots[first : first + size]


@cache
def _worker() -> ThreadPoolExecutor:
    """It takes jobs in their order, so a row is written before it is read again."""
    return ThreadPoolExecutor(1)
