"""Fills Open3D's sparse grid with signed distances, and takes the surface where they cross zero.

Open3D's own integration cannot work on a grid that grows coarser outward, so the distances come from evidence.py.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from mottle.errors import InputError
from mottle.gpu import memory
from mottle.meshing.evidence import Witnesses
from mottle.meshing.space import Space

BLOCK = 8  # voxels a side
MAX_BLOCKS = 1_000_000  # Open3D indexes four words a voxel with 32 bits

_CELL = 2  # voxels a side. A block is kept if it comes within one cell of a cell with a point
_BYTES_PER_BLOCK = 64 * BLOCK**3  # the grid, the tables of marching cubes, and a share of the mesh
_BLOCKS_AT_ONCE = 2048
_KEY_SHAPE, _KEY_MIDDLE = (2**16,) * 3, 2**15
_IN_BLOCK = np.indices((BLOCK,) * 3, np.float32).reshape(3, -1).T[:, ::-1]  # x runs fastest


def blocks_near(point_sets: Iterable[np.ndarray], space: Space) -> np.ndarray:
    """[B, 3] int32 the blocks around local points."""
    cells = _distinct(_keys(np.floor(space.grid_from_local(points) / _CELL)) for points in point_sets)
    cells = _coordinates(cells)
    corners = itertools.product((-1, 1), repeat=3)
    return _coordinates(_distinct(_keys((cells + corner) // (BLOCK // _CELL)) for corner in corners))


def _keys(coordinates: np.ndarray) -> np.ndarray:
    return np.ravel_multi_index(tuple(coordinates.T.astype(np.int64) + _KEY_MIDDLE), _KEY_SHAPE)


def _coordinates(keys: np.ndarray) -> np.ndarray:
    return (np.stack(np.unravel_index(keys, _KEY_SHAPE), axis=1) - _KEY_MIDDLE).astype(np.int32)


def _distinct(parts: Iterable[np.ndarray]) -> np.ndarray:
    def thinned(keys: np.ndarray) -> np.ndarray:  # several times quicker than np.unique
        keys = np.sort(keys)
        return keys[np.diff(keys, prepend=-1) != 0]

    return thinned(np.concatenate([thinned(part) for part in parts]))


def fuse(
    open3d: Any, blocks: np.ndarray, witnesses: Witnesses, space: Space, min_views: int
) -> tuple[np.ndarray, np.ndarray]:
    """Local vertices [V, 3] and triangles [T, 3], between voxels that `min_views` views have seen."""
    if len(blocks) > min(MAX_BLOCKS, memory.free_bytes(torch.device("cpu")) // _BYTES_PER_BLOCK):
        raise InputError(
            f"At --resolution {space.resolution} the surface takes {len(blocks) * BLOCK**3:,} voxels, which "
            "is more than fits. Lower it, or mesh less with --crop or --reach."
        )
    core = open3d.core
    grid = open3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight"), (core.float32, core.float32), ((1,), (1,)), 1.0, BLOCK, len(blocks)
    )
    places = grid.hashmap().activate(core.Tensor(blocks))[0].numpy()
    distances, views = (grid.attribute(name).numpy().reshape(-1, BLOCK**3) for name in ("tsdf", "weight"))
    for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
        some = slice(first, first + _BLOCKS_AT_ONCE)
        voxels = (BLOCK * blocks[some, None].astype(np.float32) + _IN_BLOCK).reshape(-1, 3)
        evidence = witnesses.ask(space.local_from_grid(voxels))
        distances[places[some]] = evidence.distance.reshape(-1, BLOCK**3)
        views[places[some]] = evidence.views.reshape(-1, BLOCK**3)
    if not (distances[places][views[places] >= min_views] < 0).any():
        return np.empty((0, 3)), np.empty((0, 3), np.int32)
    surface = grid.extract_triangle_mesh(weight_threshold=min_views - 0.5)
    vertices, triangles = surface.vertex.positions.numpy(), surface.triangle.indices.numpy()
    vertices, triangles = _in_order(vertices, triangles)
    return space.local_from_grid(vertices.astype(np.float64)), triangles


def _in_order(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Block by block, so that neighbours stay together and Open3D's threads leave no trace in the file."""
    order = np.lexsort((*vertices.T, _keys(vertices // BLOCK)))
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    triangles = places[triangles]
    return vertices[order], triangles[np.lexsort(triangles.T)]
