"""Makes every level of a scene, one block after another, so that the device's memory does not grow with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mottle.export.levels.merging import Level, halved
from mottle.export.levels.partition import block_leaves, blocks
from mottle.export.levels.tuning import Teacher
from mottle.formats.levels import Layout, Piece
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians


def pieces(
    points: Tensor,
    rows: Tensor,
    layout: Layout,
    load: Callable[[Tensor], Gaussians],
    cameras: Sequence[Camera],
    steps: int,
) -> Iterator[Piece]:
    """Of the `rows` of a scene whose centres are `points`.

    Args:
        load: Gives some rows on the device, in the frame of `cameras` and with no origin.
        steps: Of training, for each coarse level of each block.
    """
    for block in blocks(points, rows, layout):
        gaussians = load(block.rows)
        level = Level.ordered(gaussians, block.leaves.to(gaussians.device), block.rows.to(gaussians.device))
        del gaussians
        yield Piece(0, block.first, level.counts, level.gaussians)
        teacher = Teacher(level.gaussians, cameras) if steps and layout.levels > 1 else None
        painted = teacher.painted(level.gaussians) if teacher else None
        for number in range(1, layout.levels):
            with torch.no_grad():
                level = halved(level, painted)
            if teacher:
                trained, painted = teacher.train(level.gaussians, steps)
                level = replace(level, gaussians=trained)
            yield Piece(number, block.first, level.counts, level.gaussians)
        del teacher


def piece_count(layout: Layout) -> int:
    return layout.levels * layout.leaves // block_leaves(layout)
