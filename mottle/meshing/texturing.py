"""Lays a mesh flat with xatlas, and paints each texel with the colour of its point on the surface."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from mottle.errors import MottleError
from mottle.meshing.mesh import Texture

_PIECE = 2000  # triangles; xatlas takes ten times as long over 30,000 in one piece
_PADDING = 2  # texels
_PACKED_SHARE = 0.85  # of the texture's side, which xatlas is asked for and overshoots
_TEXELS_AT_ONCE = 1 << 18


def import_xatlas() -> Any:
    """Open3D's own unwrapping refuses a surface that touches itself, as nearly all of these do."""
    try:
        import xatlas
    except ImportError as error:
        raise MottleError(
            "A texture needs xatlas. Install it with `pip install xatlas`, or leave out --texture."
        ) from error
    return xatlas


def unwrapped(vertices: np.ndarray, triangles: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `uvs` and `corners` of a `Texture`. Triangles get texels by their area among these `vertices`."""
    xatlas = import_xatlas()
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    pieces = _pieces(vertices[triangles].mean(axis=1), np.arange(len(triangles)))
    for rows in pieces:
        used, own = np.unique(triangles[rows].ravel(), return_inverse=True)
        atlas.add_mesh(vertices[used].astype(np.float32), own.reshape(-1, 3).astype(np.uint32))
    packing.resolution, packing.padding, packing.blockAlign = round(_PACKED_SHARE * size), _PADDING, True
    atlas.generate(pack_options=packing)
    uvs, corners, count = [], np.empty_like(triangles), 0
    for index, rows in enumerate(pieces):
        _, its_corners, its_uvs = atlas[index]
        uvs.append(its_uvs)
        corners[rows] = count + its_corners
        count += len(its_uvs)
    return np.concatenate(uvs), corners


def _pieces(centres: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    if len(rows) <= _PIECE:
        return [rows]
    halves = np.array_split(rows[centres[rows, np.ptp(centres[rows], axis=0).argmax()].argsort()], 2)
    return [piece for half in halves for piece in _pieces(centres, half)]


def painted(
    open3d: Any,
    layout: tuple[np.ndarray, np.ndarray],
    size: int,
    points: np.ndarray,
    colors: np.ndarray,
    color_at: Callable[[np.ndarray], np.ndarray],
) -> Texture:
    """`points` and `colors` are those of the triangles' corners. They fill in where `color_at` gives NaN.

    Both are [T, 3, 3], unless the colours have two further channels for the finish.
    """
    uvs, corners = layout
    image, known = np.zeros((size, size, colors.shape[2]), np.uint8), np.zeros((size, size), bool)
    # A triangle may be too small to hold the centre of any texel.
    columns, rows = (size * uvs[corners.ravel()]).astype(np.intp).clip(0, size - 1).T
    image[rows, columns], known[rows, columns] = colors.reshape(len(rows), -1), True

    flat = open3d.t.geometry.RaycastingScene()
    flat.add_triangles(np.pad(size * uvs, ((0, 0), (0, 1))), corners.astype(np.uint32))
    for first in range(0, size * size, _TEXELS_AT_ONCE):
        rows, columns = np.divmod(np.arange(first, min(first + _TEXELS_AT_ONCE, size * size)), size)
        rays = np.tile(np.array([0, 0, -1, 0, 0, 1], np.float32), (len(rows), 1))
        rays[:, 0], rays[:, 1] = columns + 0.5, rows + 0.5
        hits = flat.cast_rays(rays)
        inside = np.isfinite(hits["t_hit"].numpy())
        if not inside.any():
            continue
        hit, (u, v) = hits["primitive_ids"].numpy()[inside], hits["primitive_uvs"].numpy()[inside].T
        shares = np.stack([1 - u - v, u, v], axis=1)[:, None]
        seen = color_at((shares @ points[hit])[:, 0])
        unseen = np.isnan(seen[:, 0])
        seen[unseen] = (shares[unseen] @ colors[hit[unseen]])[:, 0]
        texels = rows[inside], columns[inside]
        image[texels], known[texels] = seen.round().clip(0, 255), True

    # Filtering reads beyond a chart's edge, so the gaps repeat the nearest texel.
    nearest = distance_transform_edt(~known, return_distances=False, return_indices=True)
    color, finish = np.split(image[tuple(nearest)], [3], axis=2)
    return Texture(np.ascontiguousarray(color), uvs, corners, finish.copy() if finish.size else None)
