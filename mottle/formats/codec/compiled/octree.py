"""Reads the octree level by level, and then walks it depth first."""

import numpy as np
import torch

from mottle.formats.codec import octree
from mottle.formats.codec.compiled.entropy import CompiledReader
from mottle.formats.codec.octree import DEPTH, MOST_MASKS, Cells
from mottle.jit import kernel

_COUNTS, _MASKS, _MIRRORED, _BESIDE = (
    table.numpy().astype(np.uint8).ravel()
    for table in (octree.COUNTS, octree.MASKS, octree.MIRRORED, octree.BESIDE)
)
_FIRST_CHILD = np.array([max((mask & -mask).bit_length() - 1, 0) for mask in range(256)], np.uint8)
_OCTANT, _CROWDING, _NEXT_TO = range(3)  # the rows of a level's nodes


def read(reader: CompiledReader, count: int, trees: int) -> Cells:
    nodes, levels, placed = np.zeros((3, trees), np.uint8), [np.empty(0, np.uint8)], 0
    while nodes.shape[1] and len(levels) <= DEPTH:
        counts, ranks = np.empty((2, nodes.shape[1]), np.int32)
        reader.read_into(counts, "octree children", nodes[_CROWDING])
        octree.check_children(counts.max())
        reader.read_into(ranks, "octree masks", 8 * counts.astype(np.uint8) + nodes[_NEXT_TO])
        masks = _MIRRORED[
            8 * _MASKS[MOST_MASKS * counts + ranks.clip(max=MOST_MASKS - 1)].astype(np.intp) + nodes[_OCTANT]
        ]
        placed += len(masks) - int(np.count_nonzero(masks))
        octree.check_room(placed + (born := int(np.bitwise_count(masks).sum())), count)
        _give_birth(masks, nodes[_CROWDING], nodes := np.empty((3, born), np.uint8))
        levels.append(masks)
    crowds = np.empty(nodes.shape[1], np.int32)  # the Gaussians in each of the deepest cells, less one
    if len(crowds):
        reader.read_into(crowds, "octree crowds", np.zeros(len(crowds), np.uint8))
    octree.check_total(placed + len(crowds) + int(crowds.sum(dtype=np.int64)), count)

    cursors, centers, depths = (
        np.zeros(DEPTH + 1, np.int64),
        np.empty((count, 3), np.int64),
        np.empty(count, np.int32),
    )
    cursors[: len(levels) - 1] = np.cumsum([*map(len, levels[:-1])])
    _walk(np.concatenate(levels), crowds, trees, cursors, np.empty(DEPTH, np.int64), centers, depths)
    return Cells(torch.from_numpy(centers), torch.from_numpy(depths))


@kernel
def _give_birth(masks: np.ndarray, crowding: np.ndarray, children: np.ndarray) -> None:
    child = 0
    for node in range(len(masks)):
        mask = left = np.int64(masks[node])
        while left:
            octant = children[_OCTANT, child] = _FIRST_CHILD[left]
            children[_CROWDING, child] = _COUNTS[mask] + 9 * (crowding[node] % 9)
            children[_NEXT_TO, child] = _BESIDE[8 * mask + octant]
            child, left = child + 1, left & left - 1


@kernel
def _walk(
    masks: np.ndarray,
    crowds: np.ndarray,
    trees: int,
    cursors: np.ndarray,
    waiting: np.ndarray,
    centers: np.ndarray,
    depths: np.ndarray,
) -> None:
    """It meets the nodes of each depth in their stored order, so `cursors` need only say where each depth begins.

    `waiting` is room for the children of each ancestor that are yet to be visited.
    """
    row = 0
    for tree in range(trees):
        depth, x, y, z = 0, tree, 0, 0
        while depth >= 0:
            node = cursors[depth]
            cursors[depth] += 1
            left = 0 if depth == DEPTH else np.int64(masks[node])
            if not left:
                for _ in range(1 + crowds[node] if depth == DEPTH else 1):
                    shift = DEPTH - depth
                    centers[row, 0], centers[row, 1] = 2 * x + 1 << shift, 2 * y + 1 << shift
                    centers[row, 2], depths[row] = 2 * z + 1 << shift, depth
                    row += 1
            while not left and depth >= 0:
                depth, x, y, z = depth - 1, x >> 1, y >> 1, z >> 1
                left = waiting[max(depth, 0)]
            if depth >= 0:
                octant, waiting[depth] = int(_FIRST_CHILD[left]), left & left - 1
                depth, x, y, z = (
                    depth + 1,
                    2 * x + (octant & 1),
                    2 * y + (octant >> 1 & 1),
                    2 * z + (octant >> 2),
                )
