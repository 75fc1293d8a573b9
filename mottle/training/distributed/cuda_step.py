"""The fused step on one of several ranks: what strips.py defines, in four CUDA graphs with exchanges between.

The host reads the device once a step, as an exchange needs its sizes. The splats are being packed meanwhile.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source
from mottle.rasterizer.cuda.blend import blend_grad
from mottle.rasterizer.cuda.extent import TILE, Extent
from mottle.rasterizer.stages import Splats
from mottle.training.cuda.batch import BatchStep
from mottle.training.cuda.loss import loss_gradient
from mottle.training.cuda.segments import Segments
from mottle.training.distributed.strips import HALO, TILE_WORK, halo_counts
from mottle.training.optim.state import TrainingState
from mottle.training.step import Pixels, Problem, RowSource

_THREADS, _ITEMS = 256, 4
_HEADROOM = 1.3  # over the splats of the step that made a buffer grow


@cache
def strips_source(most_ranks: int = 64, most_bands: int = 256) -> Source:
    return Source.of(
        "training/distributed/strips.cu",
        kThreads=_THREADS,
        kItems=_ITEMS,
        kTile=TILE,
        kHalo=HALO,
        kTileWork=TILE_WORK,
        kMostRanks=most_ranks,
        kMostBands=most_bands,
    )


def _division_type(most_ranks: int) -> np.dtype:
    sizes = {"strip": 3, "padded": 3, "seam": 3, "padded_loss": 1, "seam_loss": 1, "above": 1, "below": 1}
    sizes |= {"fault": 1, "sent": 1, "cuts": most_ranks + 1}
    sizes |= dict.fromkeys(("sending", "coming", "next"), most_ranks)
    return np.dtype([(name, np.int32, (size,)) for name, size in sizes.items()])


class StripStep(BatchStep):
    """All ranks learn each one's loss and pairs before they update, so a fault holds them all at one step."""

    def __init__(
        self, state: TrainingState, problem: Problem, launcher: Launcher, batch: int = 1, **options: Any
    ) -> None:
        self._window = _Window(problem, launcher.device)
        super().__init__(state, problem._replace(photos=self._window), launcher, batch, **options)
        self._ranks, self._segments = state.ranks, Segments(launcher.device, self._use_graph)
        self.pair_capacity, self._held = max(state.ranks.counts(self.pair_capacity)), False

        size, self._bands = state.ranks.size, blocks_for(self._extent.height, TILE)
        self._strips_source = strips_source(max(size, 64), max(self._bands, 256))
        fields, zeros = _division_type(max(size, 64)), state.statistics.new_zeros
        self._division = zeros(fields.itemsize // 4, dtype=torch.int32)
        self._fields = {
            name: self._division[place[1] // 4 :] for name, place in (fields.fields or {}).items()
        }
        self._on_host = torch.zeros(len(self._division), dtype=torch.int32, pin_memory=self._division.is_cuda)
        self._seen = self._on_host.numpy().view(fields)[0]
        self._arrival = torch.cuda.Event() if self._division.is_cuda else None

        # Each of these pairs is this rank's own, and what it gets from the others.
        self._tally, self._tallies = (zeros(*of, 4, self._bands, dtype=torch.int64) for of in ([], [size]))
        self._report, self._reports = (zeros(*of, 3, dtype=torch.int64) for of in ([], [size]))
        self._edges, self._halo = zeros(2, 2 * HALO * self._extent.width * 3)
        self._view_sums = self._control.correction_sums[:48].view(torch.float32)
        self._spans, self._most_pairs = zeros(state.capacity), zeros(1, dtype=torch.int64)
        self._make_room_to_send(state.capacity // 2 + 1)
        self._make_room_for_strip(state.capacity // 2 + 1)

    def _make_room_to_send(self, rows: int) -> None:
        """Their gradients come back into the same buffers."""
        self._segments.forget(self._take_back)
        self._packed, self._packed_rows = self._parcels(rows), self._division.new_empty(rows)

    def _make_room_for_strip(self, rows: int) -> None:
        self._segments.forget(self._draw_strip)
        self._strip, self._strip_grads = self._pair_of(rows), self._pair_of(rows)
        self._arrived = self._parcels(rows)  # and then their gradients, to send back
        self._strip_radii = self._division.new_ones(rows)  # all that arrive are drawn

    def _parcels(self, rows: int) -> Tensor:
        return torch.cat(self._pair_of(rows), dim=1)

    def _pair_of(self, rows: int) -> tuple[Tensor, ...]:
        return tuple(sums.new_zeros(rows, sums.shape[1]) for sums in self._gradients)

    def _restart(self, pair_capacity: int) -> None:
        super()._restart(pair_capacity)
        self._segments.forget(self._draw_strip)
        self._held = False

    def _queue_photo(self, step: int) -> None:
        if self._held:
            return
        ranks, run, planned = self._ranks, self._segments.run, self.problem.plan[step]
        run(self._project)
        ranks.gathered(self._tally, self._tallies)
        self._divide_and_pack()
        self._held = bool(self._seen["fault"][0])
        if self._held:
            return
        sending, coming = (self._seen[name][: ranks.size].tolist() for name in ("sending", "coming"))
        sent, come = sum(sending), sum(coming)
        if sent > len(self._packed_rows):
            self._make_room_to_send(int(_HEADROOM * sent))
            self._divide_and_pack()
        if come > len(self._strip[0]):
            self._make_room_for_strip(int(_HEADROOM * come))

        ranks.exchanged(self._packed[:sent], sending, coming, self._arrived[:come])
        run(self._draw_strip)
        self._fetch_pixels(int(planned["view"]))
        run(self._score_strip)
        ranks.exchanged(self._arrived[:come], coming, sending, self._packed[:sent])
        ranks.gathered(self._report, self._reports)
        run(self._take_back)
        if planned["pose_rate"] or planned["gain_rate"]:
            torch.sum(ranks.gathered(self._view_sums), dim=0, out=self._view_sums)
        self._end(self._most_pairs)

    def _project(self) -> None:
        geometry, _, radii = self._splats = self._begin()
        given = self._control.memory, geometry, radii, self._spans, self._tally.zero_(), self._bands
        self._launch("tally_splats", self.state.capacity, *given)

    def _divide_and_pack(self) -> None:
        """Returns once the host has the division."""
        control, ranks, splats = self._control.memory, self._ranks, self._splats
        self._launch("divide", 1, control, self._tallies, self._bands, ranks.rank, ranks.size, self._division)
        self._on_host.copy_(self._division, non_blocking=True)
        if self._arrival:
            self._arrival.record(torch.cuda.current_stream(self.launcher.device))
        given = control, splats[:2], splats.radii, self._spans, self._division, ranks.size
        into = self._packed, self._packed_rows, len(self._packed_rows)
        self._launch("pack_splats", _ITEMS * self.state.count, *given, *into)
        if self._arrival:
            self._arrival.synchronize()

    def _draw_strip(self) -> None:
        geometry, colors = self._strip
        geometry.copy_(self._arrived[:, : geometry.shape[1]])
        colors.copy_(self._arrived[:, geometry.shape[1] :])
        splats = Splats(geometry, colors, self._strip_radii)
        extent = self._extent._replace(live=self._fields["strip"], rows=len(splats.radii))
        self._image, self._tiles, self._pairs = self._draw(splats, extent)
        self._launch("take_edges", len(self._edges), self._division, self._image, self._edges)

    def _fetch_pixels(self, view: int) -> None:
        """The halo from the neighbours, and the photo's rows for it and the strip."""
        camera, ranks = self.problem.cameras[view], self._ranks
        cuts = np.minimum(TILE * self._seen["cuts"][: ranks.size + 1], camera.height)
        counts = 3 * camera.width * halo_counts(cuts)
        np.fill_diagonal(counts, 0)
        sending, coming = counts[ranks.rank].tolist(), counts[:, ranks.rank].tolist()
        ranks.exchanged(self._edges[: sum(sending)], sending, coming, self._halo[: sum(coming)])
        top, bottom = cuts[ranks.rank : ranks.rank + 2].tolist()
        if top < bottom:
            self._window.show(view, max(top - HALO, 0), min(bottom + HALO, camera.height))

    def _score_strip(self) -> None:
        launcher, control, image, (geometry, colors) = self.launcher, self._control, self._image, self._strip
        padded = torch.empty_like(image)
        self._launch("pad_strip", image.numel(), self._division, image, self._halo, padded)

        def compare(part: str, height: int) -> Tensor:
            extent, loss = Extent(self._fields[part], 0, image.shape[1], height), self._fields[f"{part}_loss"]
            return loss_gradient(
                launcher, padded[:height], control.wanted, extent, loss, layered=self._layered
            )

        compare("seam", min(2 * HALO, len(image)))
        padded_grad, image_grad = compare("padded", len(image)), padded
        given = control.memory, self._division, padded_grad, image_grad, self._pairs, self._report
        self._launch("crop_strip", image.numel(), *given)
        drawn, grad = (image, None, None), (image_grad, None, None)
        sums = [each.zero_() for each in self._strip_grads]
        blend_grad(launcher, geometry, colors, self._tiles, drawn, grad, *sums)
        torch.cat(sums, dim=1, out=self._arrived)

    def _take_back(self) -> None:
        given = self._control.memory, self._division, self._packed, self._packed_rows, self._gradients
        self._launch(
            "add_back", len(self._packed_rows), *given, self._reports, self._ranks.size, self._most_pairs
        )
        self._update(self._splats, self._most_pairs)

    def _launch(self, name: str, items: int, *arguments: Any) -> None:
        kernel = Kernel(self._strips_source, name, _THREADS)
        self.launcher.launch(kernel, blocks_for(items, _THREADS * _ITEMS), *arguments)


class _Window:
    """A `PhotoSource` that lends every photo at the same addresses, where `show` puts the rows that a step needs."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        assert isinstance(problem.photos, RowSource)
        self._photos, self.layered = problem.photos, problem.photos.layered
        area = max(camera.width * camera.height for camera in problem.cameras)
        depths = 3, self.layered, self.layered
        self._planes = [torch.zeros(depth * area, dtype=torch.uint8, device=device) for depth in depths]
        self._lent: dict[int, Pixels] = {}

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        views = order[start:stop].tolist()
        for view in set(views) - self._lent.keys():
            layers = zip(self._photos.rows(view, 0, 1), self._planes, strict=True)
            self._lent[view] = Pixels._make(None if layer is None else plane for layer, plane in layers)
        return [self._lent[view] for view in views]

    def show(self, view: int, first: int, end: int) -> None:
        for layer, plane in zip(self._photos.rows(view, first, end), self._planes, strict=True):
            if layer is not None:
                plane[: layer.numel()].copy_(layer.view(-1))
