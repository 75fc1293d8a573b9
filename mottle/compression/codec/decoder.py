"""Turns the two sections of a file into plain Gaussians."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from torch import Tensor

from mottle.compression.codec import colors, columns, geometry, groups, harmonics, octree
from mottle.compression.codec.columns import Known
from mottle.compression.codec.entropy import Reader
from mottle.compression.codec.fixed import ONE
from mottle.compression.codec.geometry import Cube
from mottle.compression.codec.harmonics import Harmonics
from mottle.compression.codec.neighbours import Neighbours
from mottle.compression.codec.octree import Cells
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count


class Layout(NamedTuple):
    """What follows from the octree alone."""

    cube: Cube
    cells: Cells  # in coding order
    neighbours: Neighbours

    @staticmethod
    def of(cube: Cube, cells: Cells) -> "Layout":
        """`cells` are in Morton order."""
        neighbours = Neighbours(cells.centers)
        return Layout(
            cube, Cells(*(part.index_select(0, neighbours.morton_rows) for part in cells)), neighbours
        )

    def known(self) -> Known:
        return Known(self.neighbours, {"depth": self.cells.depths * ONE})


def decode(shapes: bytes, looks: bytes, cube: Cube, count: int, sh_degree: int) -> Gaussians:
    """`count` Gaussians, one or more, in Morton order."""
    reader = Reader(shapes)
    layout = Layout.of(cube, octree.read(reader, count))
    known = layout.known()
    for column in (geometry.WEIGHT, *geometry.SCALES):
        columns.read(reader, known, column)
    with ThreadPoolExecutor(1) as helper:  # the looks need no more of the geometry than this
        coming = helper.submit(_read_looks, Reader(looks), known.copy(), sh_degree)
        geometry.add_gaps(known)
        for column in (*geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS):
            columns.read(reader, known, column)
        reader.close()
        return Gaussians(*shape_columns(layout, known), *coming.result())


def shape_columns(layout: Layout, known: Known) -> tuple[Tensor, Tensor, Tensor]:
    """Means, log scales and rotations."""
    ordered, rotations = layout.neighbours.in_morton_order, geometry.rotations(known)
    means = geometry.means(known, layout.cells, layout.cube, rotations)
    return ordered(means), ordered(geometry.log_scales(known)), ordered(rotations)


def look_columns(known: Known, coded: Harmonics | None) -> tuple[Tensor, Tensor]:
    """Opacity logits and harmonics."""
    ordered = known.neighbours.in_morton_order
    logits = colors.opacity_logits(known.values[colors.OPACITY.name])
    return ordered(logits), harmonics.coefficients(ordered(colors.base_channels(known)), coded)


def _read_looks(reader: Reader, known: Known, sh_degree: int) -> tuple[Tensor, Tensor]:
    columns.read(reader, known, colors.OPACITY)
    groups.read_hint(reader, known, colors.PLAINNESS)
    coded = harmonics.read(reader, known, coefficient_count(sh_degree)) if sh_degree else None
    for column in colors.CHANNELS:
        columns.read(reader, known, column)
    reader.close()
    return look_columns(known, coded)
