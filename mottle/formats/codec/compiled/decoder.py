"""Turns the two sections of a file into plain Gaussians, on two threads."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec import colors, geometry, groups, harmonics, motion
from mottle.formats.codec.columns import Known
from mottle.formats.codec.compiled import octree, values
from mottle.formats.codec.compiled.columns import ColumnReader
from mottle.formats.codec.compiled.entropy import CompiledReader
from mottle.formats.codec.compiled.harmonics import expand, read_places
from mottle.formats.codec.compiled.neighbours import CompiledNeighbours
from mottle.formats.codec.decoder import gaussians_of
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.geometry import Cube
from mottle.formats.codec.memory import in_batches
from mottle.formats.codec.motion import Paths, Slabs
from mottle.formats.codec.octree import DEPTH, Cells
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.scene.motion import Basis

_PAGE = 1024  # floats


def decode(
    shapes: bytes, looks: bytes, cube: Cube, count: int, sh_degree: int, basis: Basis | None = None
) -> Gaussians:
    reader = CompiledReader(shapes)
    slabs = Slabs.read(reader, count) if basis else None
    sh = np.empty((count, 3 * coefficient_count(sh_degree)), np.float32)
    with ThreadPoolExecutor(1) as helper:
        helper.submit(
            sh.ravel()[::_PAGE].fill, 0
        )  # has the system supply the memory, while there is no other work
        cells = octree.read(reader, count, len(slabs.times) if slabs else 1)
        neighbours, read_column = CompiledNeighbours(cells.centers), ColumnReader(count)
        known = Known(neighbours, {"depth": cells.depths.index_select(0, neighbours.morton_rows).mul_(ONE)})
        for column in (geometry.WEIGHT, *geometry.SCALES):
            read_column(reader, known, column)
        coding_rows = (
            neighbours.in_morton_order(torch.arange(count, dtype=torch.int32)).numpy().view(np.uint32)
        )
        looks_reader, seen = CompiledReader(looks), known.copy()
        coded = helper.submit(_read_harmonics, looks_reader, seen, sh_degree)
        rest = helper.submit(_read_colors, looks_reader, seen, coded)
        geometry.add_gaps(known)
        for column in (*geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS):
            read_column(reader, known, column)
        paths = motion.read(reader, known, basis, slabs, read_column) if basis and slabs else None
        reader.close()
        columns = values.shapes(known, coding_rows, cells, cube)
        if paths:
            columns += _motion(known, paths, cells, columns[2])
        if weights := coded.result():
            expand(weights, sh)
        else:
            sh.fill(0)
        rest.result()
    logits = values.looks(seen, coding_rows, sh)
    return gaussians_of(columns, (logits, torch.from_numpy(sh).view(count, -1, 3)), basis)


def _read_harmonics(reader: CompiledReader, known: Known, sh_degree: int) -> harmonics.CodedHarmonics | None:
    """With the opacity, which comes before them."""
    ColumnReader(len(known.values["depth"]))(reader, known, colors.OPACITY)
    groups.read_hint(reader, known, colors.PLAINNESS)
    return harmonics.read(reader, known, coefficient_count(sh_degree), read_places) if sh_degree else None


def _read_colors(reader: CompiledReader, known: Known, before: Future[Any]) -> None:
    before.result()
    read_column = ColumnReader(len(known.values["depth"]))
    for column in colors.CHANNELS:
        read_column(reader, known, column)
    reader.close()


def _motion(known: Known, paths: Paths, cells: Cells, rotations: Tensor) -> list[Tensor]:
    def make(rows: slice) -> list[Tensor]:
        places = known.neighbours.morton_rows[rows]
        slabs = cells.centers[places, 0] >> DEPTH + 1
        return [motion.column(known.only(rows), paths.only(rows), slabs, rotations[places])]

    return in_batches(make, known.neighbours.morton_rows)
