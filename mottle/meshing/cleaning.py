"""Tidies a mesh: drops parts of it, smooths it and simplifies it."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Surface = tuple[np.ndarray, np.ndarray]  # vertices [V, 3] and triangles [T, 3]

_SPECK = 64  # triangles; a smaller piece spans only a few voxels
_TAUBIN = (0.5, -0.53)
_BORDER_WEIGHT = 10.0  # holds the rim of an open surface in place


def restricted(vertices: np.ndarray, triangles: np.ndarray, kept: np.ndarray) -> Surface:
    """The triangles whose corners are all `kept` [V], and the vertices that those use."""
    triangles = triangles[kept[triangles].all(axis=1)]
    used = np.zeros(len(vertices), bool)
    used[triangles] = True
    return vertices[used], (used.cumsum(dtype=np.int32) - 1)[triangles]


def without_crumbs(vertices: np.ndarray, triangles: np.ndarray, share: float) -> Surface:
    """Without the connected pieces that have less than `share` of the largest one's triangles, or are specks."""
    if len(triangles) == 0:
        return vertices, triangles
    edges = triangles[:, :2].ravel(), triangles[:, 1:].ravel()
    count, pieces = connected_components(
        coo_array((np.ones(len(edges[0]), bool), edges), (len(vertices),) * 2), directed=False
    )
    sizes = np.bincount(pieces[triangles[:, 0]], minlength=count)
    least = min(_SPECK, sizes.max()) if share else 0
    return restricted(vertices, triangles, (sizes >= max(share * sizes.max(), least))[pieces])


def smoothed(vertices: np.ndarray, triangles: np.ndarray, passes: int) -> np.ndarray:
    """By Taubin's steps towards the neighbours and back, which do not shrink the surface. Rims stay put."""
    if passes == 0 or len(triangles) == 0:
        return vertices
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    onward = coo_array((np.ones(len(starts), np.float32), (starts, ends)), (len(vertices),) * 2).tocsr()
    inner = abs(onward - onward.T).sum(axis=1) == 0  # each edge is also walked the other way
    counts = onward.sum(axis=1)[:, None]
    for share in _TAUBIN * passes:
        vertices = vertices + (share * inner)[:, None] * (onward @ vertices / counts - vertices)
    return vertices


def simplified(open3d: Any, vertices: np.ndarray, triangles: np.ndarray, most: int) -> Surface:
    """At most `most` triangles, by collapsing the edges whose quadric error is least."""
    mesh = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(vertices), open3d.utility.Vector3iVector(triangles)
    )
    mesh = mesh.simplify_quadric_decimation(most, boundary_weight=_BORDER_WEIGHT)
    mesh.remove_degenerate_triangles().remove_duplicated_triangles().remove_unreferenced_vertices()
    return np.array(mesh.vertices), np.array(mesh.triangles)


def filled(colors: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """`colors` [V, 3], where each NaN has the colour of the nearest vertex that has one, or else grey."""
    from scipy.spatial import KDTree

    missing = np.isnan(colors[:, 0])
    if missing.any() and not missing.all():
        nearest = KDTree(vertices[~missing], balanced_tree=False).query(vertices[missing])[1]
        colors[missing] = colors[~missing][nearest]
    return np.nan_to_num(colors, nan=128)
