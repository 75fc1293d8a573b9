"""What training changes: named groups of parameters with Adam's moments, and the densification statistics.

A group has a value for each Gaussian, for each view, or one for the whole scene. Those of the Gaussians are the columns
of one table, attributes included, and whatever moves a row moves it in all of them.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.rasterizer import backends
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.training.distributed.ranks import ALONE, Ranks
from mottle.training.paging.host_store import HostStore, Key, Rows, bounds_of

# Columns of the running per-Gaussian sums that guide densification.
#   absgrad: sum over pixels of |dL/dx| + |dL/dy| for the splat's centre, in pixels
#   weight: sum over pixels of its blend weight
#   views: the number of steps in which it reached a pixel
STATISTICS = ("absgrad", "weight", "views", "unused")

# Further sums, which a step gathers only if the state has room for them.
#   slope: the length of dL/d(centre), with the image spanning -1 to 1
#   xx to zz: the splitting matrix, the sum over pixels of dL/dalpha times alpha's Hessian by the position,
#       along the Gaussian's own axes and in its standard deviations
SPLIT_SUMS = ("slope", "xx", "xy", "xz", "yy", "yz", "zz", "unused")

TOGETHER = "rows_together"  # in the records; see `TrainingState.together`

_MOVED_AT_ONCE = 12  # values of a row; bounds the memory that reordering borrows
# Room for so many rows is taken at once. A GPU's covers the presets, since growing it records the step anew.
_LEAST_CAPACITY = {"cuda": 2**21, "cpu": 2**16}
_GROWTH = 4  # of the capacity; the old buffers then add a quarter to the peak of memory


class ParameterGroup(NamedTuple):
    """Parameters for each view [V, ...], or for the whole scene."""

    values: Tensor
    moments: Tensor  # int32, see moments.py

    @staticmethod
    def fresh(values: Tensor) -> "ParameterGroup":
        return ParameterGroup(values, torch.zeros_like(values, dtype=torch.int32))


@dataclass(eq=False)
class TrainingState:
    """The Gaussians lie in buffers of which the first `count` rows are in use. Only `reserve` moves those buffers."""

    parameters: Gaussians
    moments: dict[str, Tensor]  # int32, for each column of the parameters; see moments.py
    statistics: Tensor  # [capacity, 4], see STATISTICS; densification clears it
    camera_parameters: Tensor  # one row per view, see camera_optimization.py
    count: int
    budget: int = 0  # the most rows that this device may come to hold
    step: int = 0  # steps completed
    split_sums: Tensor | None = None  # [capacity, 8], see SPLIT_SUMS; cleared with the statistics
    groups: dict[str, ParameterGroup] = field(
        default_factory=dict
    )  # the features' per-view and global parameters
    buffers: dict[str, Tensor] = field(
        default_factory=dict
    )  # float32 that a run needs to resume, and does not learn
    records: dict[str, Any] = field(default_factory=dict)  # the same, for whatever JSON can hold
    host_store: HostStore = field(default_factory=HostStore)  # further rows, of a long clip or a paged scene
    ranks: Ranks = ALONE  # that hold the scene's other rows
    growing: bool = True  # until memory runs short
    defaults: dict[str, Tensor] = field(default_factory=dict)  # of the attributes, for a new row without them
    looked_at: bool = False  # set whenever the rows are read or moved; see paging/sweeps.py

    @staticmethod
    def starting_from(gaussians: Gaussians, budget: int, camera_parameters: Tensor) -> "TrainingState":
        empty = Rows.fresh(gaussians.plain()[:0])
        statistics = gaussians.means.new_zeros(0, len(STATISTICS))
        state = TrainingState(*empty, statistics, camera_parameters.to(gaussians.device), 0, budget)
        state.host_store = HostStore(gaussians.device)
        state.reserve(max(len(gaussians), 1))
        state.write(slice(len(gaussians)), gaussians)
        state.count = len(gaussians)
        return state

    def copy_to(self, device: torch.device, budget: int, *, parked: bool = False) -> "TrainingState":
        """If `parked`, all rows go to the host store."""

        def copied(tensor: Tensor) -> Tensor:
            return tensor.to(device, copy=True)

        state = replace(
            self,
            camera_parameters=copied(self.camera_parameters),
            budget=budget,
            groups={name: ParameterGroup(*map(copied, group)) for name, group in self.groups.items()},
            buffers={name: copied(buffer) for name, buffer in self.buffers.items()},
            records=copy.deepcopy(self.records),
            host_store=self.host_store.copy_to(device),
        )
        state.park(0 if parked else self.count)
        state._reallocate(state.count, device)
        return state

    def reserve(self, rows: int) -> None:
        """Make room for so many rows. Memory follows use, and not the budget. If it runs out, nothing has changed."""
        if rows > self.capacity:
            self._reallocate(rows, self.parameters.device)

    def _reallocate(self, rows: int, device: torch.device) -> None:
        capacity = max(self.budget, rows)
        while capacity // _GROWTH >= max(rows, _LEAST_CAPACITY[device.type]):
            capacity //= _GROWTH

        def grown(table: Tensor) -> Tensor:
            buffer = torch.zeros(capacity, *table.shape[1:], dtype=table.dtype, device=device)
            buffer[: self.count] = table[: self.count]
            return buffer

        (parameters, moments), sums = self.rows.map(grown), [*map(grown, self._sums())]
        self.parameters, self.moments, self.statistics = parameters, moments, sums[0]
        self.split_sums = sums[1] if sums[1:] else None

    def only(self, rows: Tensor | slice) -> "TrainingState":
        """`rows` alone, with an empty host store and no room to spare. A slice shares their memory."""
        parameters, moments = Rows(self.parameters, self.moments).only(rows)
        return replace(
            self,
            parameters=parameters,
            moments=moments,
            statistics=self.statistics[rows],
            split_sums=None if self.split_sums is None else self.split_sums[rows],
            count=len(parameters),
            budget=len(parameters),
            host_store=HostStore(),
        )

    @staticmethod
    def joined(parts: Sequence["TrainingState"]) -> "TrainingState":
        """Of shards with no room to spare, and empty host stores. What they all share comes from the first."""
        parameters, moments = Rows.joined([part.rows for part in parts])
        statistics, *split_sums = map(torch.cat, zip(*(part._sums() for part in parts), strict=True))
        return replace(
            parts[0],
            parameters=parameters,
            moments=moments,
            statistics=statistics,
            count=len(parameters),
            split_sums=split_sums[0] if split_sums else None,
        )

    @property
    def capacity(self) -> int:
        return len(self.parameters)

    @property
    def together(self) -> int:
        """The rows come in runs of so many, which share an anchor and must not part."""
        return self.records.get(TOGETHER, 1)

    def rows_in(self, runs: Tensor) -> Tensor:
        """Those of the runs with these numbers."""
        return (self.together * runs[:, None] + torch.arange(self.together, device=runs.device)).flatten()

    def total(self, rows: Tensor | None = None) -> int:
        """How many rows are in use on all ranks, or how many of them are True in `rows` [count]."""
        return self.ranks.total(self.count if rows is None else rows.sum())

    def scene_count(self) -> int:
        """With those in the host stores."""
        return self.ranks.total(self.count + len(self.host_store))

    def scene(self, every: int = 1) -> Gaussians:
        """Every so-manyth of this rank's rows. If any wait in the host store, it is a copy on the CPU."""
        if not self.host_store:
            return self.gaussians[::every] if every > 1 else self.gaussians
        resident, stored, columns = self.gaussians[::every], slice(None, None, every), {}
        for name, column in resident.columns().items():
            whole = torch.empty(len(column) + len(range(len(self.host_store))[stored]), *column.shape[1:])
            whole[: len(column)], columns[name] = column, whole
            self.host_store.read(("values", name), stored, out=whole[len(column) :])
        return resident.with_columns(columns)

    @property
    def gaussians(self) -> Gaussians:
        """The rows on the device. They share memory with the state, so later steps change them."""
        self.looked_at = True
        return self.parameters[: self.count]

    @property
    def rows(self) -> Rows:
        """Those in use, in the state's own memory."""
        self.looked_at = True
        return Rows(self.parameters, self.moments).only(slice(self.count))

    def learned_degree(self) -> int:
        """The highest degree of harmonics that is not all zeros, on any rank's device or in its host store."""
        used = torch.zeros(self.parameters.sh.shape[1], dtype=torch.bool)
        for sh in chain([self.gaussians.sh], self.host_store.slabs(("values", "sh"))):
            used |= sh.any(dim=0).any(dim=1).cpu()
        exceeded = sum(used[coefficient_count(degree) :].any() for degree in range(self.parameters.sh_degree))
        return max(self.ranks.counts(exceeded))

    def statistic(self, name: str) -> Tensor:
        self.looked_at = True
        return self.statistics[: self.count, STATISTICS.index(name)]

    def gather_split_sums(self) -> None:
        """Make room for them. Call it before a step is built."""
        if self.split_sums is None:
            self.split_sums = self.statistics.new_zeros(self.capacity, len(SPLIT_SUMS))
            self.host_store.add_columns({("sums", "split_sums"): torch.zeros(len(SPLIT_SUMS))})

    def clear_statistics(self) -> None:
        for sums in self._sums():
            sums.zero_()

    def add_attribute(self, name: str, default: Tensor) -> None:
        """Give every row, in the host store too, this attribute with the value `default`, unless it has one."""
        self.defaults[name] = default
        if name not in self.moments:
            column = default.to(self.parameters.device).expand(self.capacity, *default.shape).clone()
            moments = torch.zeros_like(column, dtype=torch.int32)
            self.host_store.add_columns(
                {("values", name): default, ("moments", name): moments.new_zeros(default.shape)}
            )
            self.parameters, self.moments = (
                self.parameters.with_columns({name: column}),
                self.moments | {name: moments},
            )

    def completed(self, gaussians: Gaussians) -> Gaussians:
        """With the attributes of this state. One that they lack has its default, or else is zero."""
        attributes = {}
        for name, column in self.parameters.attributes.items():
            default = self.defaults.get(name, torch.zeros(())).to(gaussians.means)
            attributes[name] = gaussians.attributes.get(
                name, default.expand(len(gaussians), *column.shape[1:])
            )
        return replace(gaussians, attributes=attributes)

    def write(self, rows: Tensor | slice, gaussians: Gaussians) -> None:
        """Put new Gaussians in `rows`, with no history."""
        given = self.completed(gaussians).columns()
        for name, column in self.parameters.columns().items():
            column[rows] = given[name]
        for table in (*self.moments.values(), *self._sums()):
            table[rows] = 0

    def append(self, rows: Rows) -> None:
        """Add rows from any device, with their moments."""
        places, given = slice(self.count, self.count + len(rows.gaussians)), rows.tables()
        self.reserve(places.stop)
        for key, table in Rows(self.parameters, self.moments).tables().items():
            table[places].copy_(given[key])
        for sums in self._sums():
            sums[places] = 0
        self.count = places.stop

    def keep(self, rows: Tensor) -> None:
        """Keep only `rows`, in that order. If memory runs out, nothing has moved."""
        if self.together > 1 and not rows.equal(self.rows_in(rows[:: self.together] // self.together)):
            raise InputError(
                f"Each {self.together} Gaussians share an anchor by now, and must stay together. "
                "Change the rows earlier in the run."
            )
        scratch = self.statistics.new_empty(len(rows) * _MOVED_AT_ONCE)
        for column in filter(Tensor.numel, self.tables(slice(None)).values()):
            for part in column.unsqueeze(1).flatten(1).split(_MOVED_AT_ONCE, dim=1):
                if part.shape[1] % 4 == part.stride(0) % 4 == 0:
                    part = part.view(torch.complex128)  # four values move as one
                moved = scratch.view(part.dtype)[: len(rows) * part.shape[1]].view(len(rows), part.shape[1])
                part[: len(rows)] = _gather(part, rows, moved)
        self.count, self.looked_at = len(rows), True

    def tables(self, rows: slice) -> dict[Key, Tensor]:
        """All that belongs to these rows of the buffers."""
        sums = zip([("sums", "statistics"), ("sums", "split_sums")], self._sums(), strict=False)
        return {
            key: table[rows] for key, table in [*Rows(self.parameters, self.moments).tables().items(), *sums]
        }

    def store(self, gaussians: Gaussians) -> None:
        """Put new Gaussians in the host store, with no history."""
        self.host_store.add_columns(
            {key: each.new_zeros(each.shape[1:]) for key, each in self.tables(slice(0)).items()}
        )
        columns = self.completed(gaussians).columns()
        self.host_store.put({("values", name): each for name, each in columns.items()}, bounds_of(gaussians))

    def park(self, first: int) -> None:
        """Move the rows from `first` on to the host store."""
        if first < self.count:
            self.host_store.put(self.tables(slice(first, self.count)), bounds_of(self.gaussians[first:]))
            self.count = first

    def swap(self, leaving: Tensor, coming: Tensor) -> None:
        """Park the rows that are True in `leaving` [count], and fetch those at the host store's places `coming`."""
        self.host_store.request(coming)
        staying = self.count - int(leaving.sum())
        if 0 < staying < self.count:
            self.keep(leaving.byte().argsort(stable=True))
        self.park(staying)
        self.reserve(end := staying + len(coming))
        self.host_store.take(coming, self.tables(slice(staying, end)))
        self.count = end

    def page_in(self, resident: Tensor, stored: Tensor) -> None:
        """Leave on the device just the rows that the two masks mark. If they find no room, the faintest wait."""
        coming, room = stored.nonzero()[:, 0], max(self.budget - int(resident.sum()), 0)
        if len(coming) > room:
            logits = self.host_store.read(("values", "opacity_logits"), coming).to(coming.device)
            order = logits.view(-1, self.together).amax(dim=1).argsort(descending=True, stable=True)
            coming = coming[self.rows_in(order[: room // self.together].sort().values)]
        self.swap(~resident, coming)

    def _sums(self) -> list[Tensor]:
        return [sums for sums in (self.statistics, self.split_sums) if sums is not None]


def _gather(table: Tensor, rows: Tensor, out: Tensor) -> Tensor:
    """On a GPU `index_select` gives each short row a whole block of threads, which indexing both axes avoids."""
    if not backends.launcher_on(table.device):
        return torch.index_select(table, 0, rows, out=out)
    columns = torch.arange(table.shape[1], device=table.device)
    return torch.ops.aten.index.Tensor_out(table, [rows[:, None], columns], out=out)
