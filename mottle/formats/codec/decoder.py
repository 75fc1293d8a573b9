"""Turns the two sections of a file into plain Gaussians."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from torch import Tensor

from mottle.formats.codec import colors, columns, geometry, groups, harmonics, motion, octree
from mottle.formats.codec.columns import Known
from mottle.formats.codec.entropy import Reader
from mottle.formats.codec.fixed import ONE
from mottle.formats.codec.geometry import Cube
from mottle.formats.codec.memory import in_batches
from mottle.formats.codec.motion import Paths, Slabs
from mottle.formats.codec.neighbours import Neighbours
from mottle.formats.codec.octree import Cells
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import coefficient_count
from mottle.scene.motion import LINEAR, Basis


class Layout(NamedTuple):
    """What follows from the octree alone."""

    cube: Cube
    cells: Cells  # in coding order, within the cube
    neighbours: Neighbours
    slabs: Tensor  # [N] the tree that each is in

    @staticmethod
    def of(cube: Cube, cells: Cells) -> "Layout":
        """`cells` are in Morton order."""
        neighbours = Neighbours(cells.centers)
        centers, depths = (part.index_select(0, neighbours.morton_rows) for part in cells)
        slabs = centers[:, 0] >> octree.DEPTH + 1
        centers[:, 0] -= slabs << octree.DEPTH + 1
        return Layout(cube, Cells(centers, depths), neighbours, slabs)

    def known(self) -> Known:
        return Known(self.neighbours, {"depth": self.cells.depths * ONE})


def decode(
    shapes: bytes, looks: bytes, cube: Cube, count: int, sh_degree: int, basis: Basis | None = None
) -> Gaussians:
    """`count` Gaussians, one or more, in Morton order. With a `basis` they move."""
    reader = Reader(shapes)
    slabs = Slabs.read(reader, count) if basis else None
    layout = Layout.of(cube, octree.read(reader, count, len(slabs.times) if slabs else 1))
    known = layout.known()
    for column in (geometry.WEIGHT, *geometry.SCALES):
        columns.read(reader, known, column)
    with ThreadPoolExecutor(1) as helper:  # the looks need no more of the geometry than this
        coming = helper.submit(_read_looks, Reader(looks), known.copy(), sh_degree)
        geometry.add_gaps(known)
        for column in (*geometry.SWINGS, geometry.TWIST, *geometry.OFFSETS):
            columns.read(reader, known, column)
        paths = motion.read(reader, known, basis, slabs) if basis and slabs else None
        reader.close()
        return gaussians_of(shape_columns(layout, known, paths), coming.result(), basis)


def gaussians_of(shapes: list[Tensor], looks: tuple[Tensor, Tensor], basis: Basis | None) -> Gaussians:
    means, log_scales, rotations, *moves = shapes
    return Gaussians(
        means, log_scales, rotations, *looks, motion=moves[0] if moves else None, basis=basis or LINEAR
    )


def shape_columns(layout: Layout, known: Known, paths: Paths | None) -> list[Tensor]:
    """Means, log scales and rotations, and with `paths` motion."""

    def make(rows: slice) -> list[Tensor]:
        some, cells = known.only(rows), Cells(*(part[rows] for part in layout.cells))
        rotations = geometry.rotations(some)
        shapes = [geometry.means(some, cells, layout.cube, rotations), geometry.log_scales(some), rotations]
        return (
            [*shapes, motion.column(some, paths.only(rows), layout.slabs[rows], rotations)]
            if paths
            else shapes
        )

    return in_batches(make, layout.neighbours.morton_rows)


def look_columns(known: Known, coded: harmonics.CodedHarmonics | None) -> tuple[Tensor, Tensor]:
    """Opacity logits and harmonics."""

    def make(rows: slice) -> list[Tensor]:
        some = known.only(rows)
        return [
            colors.opacity_logits(some.values[colors.OPACITY.name]),
            harmonics.flat_colors(colors.base_channels(some)),
        ]

    logits, flat = in_batches(make, known.neighbours.morton_rows)
    return logits, harmonics.coefficients(flat, coded)


def _read_looks(reader: Reader, known: Known, sh_degree: int) -> tuple[Tensor, Tensor]:
    columns.read(reader, known, colors.OPACITY)
    groups.read_hint(reader, known, colors.PLAINNESS)
    coded = harmonics.read(reader, known, coefficient_count(sh_degree)) if sh_degree else None
    for column in colors.CHANNELS:
        columns.read(reader, known, column)
    reader.close()
    return look_columns(known, coded)
