"""What division.py defines, in the kernels of strips.cu. Splats are packed while the host reads the division."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu import graph
from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.extent import TILE
from mottle.training.distributed.division import TILE_WORK, Packer, tables_of, unpacked
from mottle.training.distributed.ranks import Ranks
from mottle.training.pipeline.exchange import BuffersMovedError
from mottle.training.pipeline.stages import Projected, SplatGradients

_THREADS, _ITEMS = 256, 4
_HEADROOM = 1.3  # over the splats of the step that made a buffer grow


@cache
def strips_source(most_ranks: int = 64, most_bands: int = 256) -> Source:
    return Source.of(
        "training/distributed/strips.cu",
        kThreads=_THREADS,
        kItems=_ITEMS,
        kTile=TILE,
        kTileWork=TILE_WORK,
        kMostRanks=most_ranks,
        kMostBands=most_bands,
    )


def _division_type(most_ranks: int) -> np.dtype:
    sizes = {"strip": 3, "height": 1, "sent": 1, "most_coming": 1, "cuts": most_ranks + 1}
    sizes |= dict.fromkeys(("sending", "coming", "next"), most_ranks)
    return np.dtype([(name, np.int32, (size,)) for name, size in sizes.items()])


class CudaPacker(Packer):
    def __init__(self, ranks: Ranks, launcher: Launcher, tallest: int) -> None:
        super().__init__(ranks)
        self._launcher, self._bands, most_ranks = launcher, blocks_for(tallest, TILE), max(ranks.size, 64)
        self._source, fields = strips_source(most_ranks, max(self._bands, 256)), _division_type(most_ranks)
        self._division = torch.zeros(fields.itemsize // 4, dtype=torch.int32, device=launcher.device)
        self._on_host = torch.zeros(len(self._division), dtype=torch.int32, pin_memory=self._division.is_cuda)
        self._seen = self._on_host.numpy().view(fields)[0]
        self._arrival = torch.cuda.Event() if self._division.is_cuda else None
        self.tallies = self._division.new_zeros(ranks.size, 4, self._bands, dtype=torch.int64)
        self.room_to_send = self.room_for_strip = 1  # splats; the second is the same on all ranks

    def scatter(self, splats: Projected) -> Projected:
        geometry, extent = splats.geometry, splats.extent
        spans, tally = geometry.new_empty(extent.rows), torch.zeros_like(self.tallies[0])
        self._launch("tally_splats", extent.rows, extent, geometry, splats.radii, spans, tally, self._bands)
        arrived = geometry.new_empty(self.room_for_strip, sum(table.shape[1] for table in tables_of(splats)))
        graph.on_host(partial(self._send, splats, spans, tally, arrived))
        return unpacked(splats, arrived, extent._replace(live=self._division, rows=len(arrived)))

    def add_back(self, packed: Tensor, into: SplatGradients) -> None:
        sending, coming = self._counts
        returned = self._ranks.exchanged(packed[: sum(coming)], coming, sending)
        self._launch("add_back", len(returned), returned, self._sent, len(returned), _tables([*into]))

    def _send(self, splats: Projected, spans: Tensor, tally: Tensor, arrived: Tensor) -> None:
        ranks, seen = self._ranks, self._seen
        ranks.gathered(tally, self.tallies)
        packed = self._divide_and_pack(splats, spans, arrived.shape[1])
        if seen["most_coming"][0] > len(arrived):
            self.room_for_strip = int(_HEADROOM * seen["most_coming"][0])
            raise BuffersMovedError
        if (sent := int(seen["sent"][0])) > len(packed):
            self.room_to_send = int(_HEADROOM * sent)
            packed = self._divide_and_pack(splats, spans, arrived.shape[1])
        self.cuts = np.minimum(TILE * seen["cuts"][: ranks.size + 1], seen["height"])
        self._counts = sending, coming = (
            seen["sending"][: ranks.size].tolist(),
            seen["coming"][: ranks.size].tolist(),
        )
        ranks.exchanged(packed[:sent], sending, coming, arrived[: sum(coming)])

    def _divide_and_pack(self, splats: Projected, spans: Tensor, width: int) -> Tensor:
        """Returns once the host has the division."""
        ranks, extent = self._ranks, splats.extent
        self._launch("divide", 1, extent, self.tallies, self._bands, ranks.rank, ranks.size, self._division)
        self._on_host.copy_(self._division, non_blocking=True)
        if self._arrival:
            self._arrival.record(torch.cuda.current_stream(self._launcher.device))
        packed, self._sent = (
            spans.new_empty(self.room_to_send, width),
            splats.radii.new_empty(self.room_to_send),
        )
        given = extent, _tables(tables_of(splats)), splats.radii, spans, self._division, ranks.size
        self._launch("pack_splats", _ITEMS * extent.rows, *given, packed, self._sent, len(packed))
        if self._arrival:
            self._arrival.synchronize()
        return packed

    def _launch(self, name: str, items: int, *arguments: Any) -> None:
        self._launcher.launch(
            Kernel(self._source, name, _THREADS), blocks_for(items, _THREADS * _ITEMS), *arguments
        )


def _tables(tables: list[Tensor]) -> tuple[Tensor | int | None, ...]:
    """`Tables` of strips.cu."""
    missing = 3 - len(tables)
    return *tables, *[None] * missing, *(table.shape[1] for table in tables), *[0] * missing
