"""Levels of detail for a static scene that has more Gaussians than a browser is sent.

They are merged once, quickly and without training, and outlast edits: a parent is deleted and tinted with the
row that has most weight in it.
"""

import logging
import math
import threading
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from mottle.export.levels.merging import QUICK, Level, halved
from mottle.export.levels.partition import blocks
from mottle.formats.levels import LEAF_SIZE, Layout, Piece, halvings
from mottle.scene.gaussians import Gaussians
from mottle.scene.sky import sky_rows
from mottle.viewer.splats import drawn_rows
from mottle.viewer.streams import own_stream

_COARSEST_SHARE = 1 / 8  # of the budget
_BLOCK_SIZE = 1 << 18  # so that closing the viewer never waits long


class Levels:
    """Its lists go by level and then by leaf, and are on the CPU. Read them only once `ready` is set."""

    def __init__(self, whole: Gaussians, budget: int, on_ready: Callable[[], None]) -> None:
        self.whole, self.budget, self.ready = whole, budget, False
        self.sources: list[list[Tensor]] = []  # rows of `whole`
        self._parents: list[list[Gaussians]] = []  # none at level 0
        self._base = replace(whole, sh=whole.sh[:, :1], decoder=None, attributes={})
        self._on_ready, self._closed = on_ready, False
        self._thread = threading.Thread(target=self._run, name="viewer-levels", daemon=True)
        self._thread.start()

    def gaussians(self, level: int, leaf: int) -> Gaussians:
        return self._parents[level][leaf] if level else self.rows(self.sources[0][leaf])

    def rows(self, numbers: Tensor) -> Gaussians:
        return self._base[numbers.to(self._base.device)].to("cpu")

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def _run(self) -> None:
        try:
            with torch.no_grad(), own_stream(self.whole.device):
                self._build()
        except Exception:
            logging.getLogger("mottle.viewer").exception(
                "Cannot merge levels of detail, so the pruned copy stays"
            )

    def _build(self) -> None:
        drawn, sky = drawn_rows(self._base).cpu(), sky_rows(self.whole).cpu()
        rows, self.sky = (drawn & ~sky).nonzero()[:, 0], (drawn & sky).nonzero()[:, 0]
        coarsest = math.ceil(_COARSEST_SHARE * self.budget)
        if len(rows) <= coarsest or len(self.sky) > self.budget / 2:
            return
        depth = min(max(halvings(len(rows), LEAF_SIZE), 5), halvings(coarsest, 4))
        layout, cores = Layout(len(rows), halvings(len(rows), coarsest) + 1, depth), []
        self.sources, self._parents = [[] for _ in range(layout.levels)], [[] for _ in range(layout.levels)]
        for block in blocks(self._base.means, rows, layout, _BLOCK_SIZE):
            numbers = block.rows.to(self.whole.device)
            level = Level(self._base[numbers], block.leaves.to(numbers.device), numbers)
            for number in range(layout.levels):
                if self._closed:
                    return
                level = halved(level, effort=QUICK) if number else level
                piece = Piece(number, block.first, level.counts, level.gaussians.to("cpu"))
                self.sources[number] += level.sources.cpu().split(piece.counts)
                self._parents[number] += [piece.gaussians[run] for run in piece.runs if number]
                cores += [] if number else [piece.cores()]
        self.cores, self.ready = torch.cat(cores), True
        self._on_ready()
