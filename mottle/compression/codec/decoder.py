"""Turns the two sections of a file into plain Gaussians."""

from typing import NamedTuple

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
    geometry.add_gaps(known)
    for column in (*geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS):
        columns.read(reader, known, column)
    reader.close()

    reader = Reader(looks)
    columns.read(reader, known, colors.OPACITY)
    groups.read_hint(reader, known, colors.PLAINNESS)
    coded = harmonics.read(reader, known, coefficient_count(sh_degree)) if sh_degree else None
    for column in colors.CHANNELS:
        columns.read(reader, known, column)
    reader.close()
    return assemble(layout, known, coded)


def assemble(layout: Layout, known: Known, coded: Harmonics | None) -> Gaussians:
    ordered, rotations = layout.neighbours.in_morton_order, geometry.rotations(known)
    return Gaussians(
        means=ordered(geometry.means(known, layout.cells, layout.cube, rotations)),
        log_scales=ordered(geometry.log_scales(known)),
        rotations=ordered(rotations),
        opacity_logits=ordered(colors.opacity_logits(known.values[colors.OPACITY.name])),
        sh=harmonics.coefficients(ordered(colors.base_channels(known)), coded),
    )
