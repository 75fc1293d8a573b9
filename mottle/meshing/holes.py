"""Closes a mesh's holes. Open3D's `fill_holes` leaves some open, and winds its patches either way."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mottle.meshing.cleaning import Surface, restricted
from mottle.meshing.space import lengths

_LONGEST_LOOP = 96  # edges; the search for a patch takes the cube of this
_TRIANGLES_AT_ONCE = 1_000_000


def closed(vertices: np.ndarray, triangles: np.ndarray, widest: float) -> Surface:
    """With a patch over each hole that is at most `widest` across. Every edge of a patch has two triangles."""
    triangles = _without_crowded_edges(triangles)
    by_length, edges = defaultdict(list), np.sort(_edges(triangles), axis=None)
    for hole in _holes(vertices, triangles, widest):
        for loop in _shortened(hole):
            by_length[len(loop)].append(loop)
    patches = [triangles]
    for length, loops in by_length.items():
        step = max(_TRIANGLES_AT_ONCE // length**2, 1)
        for first in range(0, len(loops), step):
            patches.append(_least_area(vertices, np.array(loops[first : first + step]), edges))

    # Where a patch had to repeat an edge, a fan around a new vertex cannot.
    triangles = _without_crowded_edges(np.concatenate(patches))
    points, patches = [vertices], [triangles]
    for hub, hole in enumerate(_holes(vertices, triangles, widest), len(vertices)):
        points.append(vertices[hole].mean(axis=0, keepdims=True))
        patches.append(np.stack([hole, np.roll(hole, -1), np.full_like(hole, hub)], axis=1))
    vertices = np.concatenate(points)
    return restricted(vertices, np.concatenate(patches), np.ones(len(vertices), bool))


def open_edges(triangles: np.ndarray) -> np.ndarray:
    """[E, 2] the edges that a patch must have: each is one of the mesh's, backwards, that the mesh lacks."""
    missing = np.setdiff1d(_edges(triangles[:, ::-1]), _edges(triangles))
    return np.stack([missing >> 32, missing & 2**32 - 1], axis=1)


def _key(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return starts.astype(np.int64) << 32 | ends


def _edges(triangles: np.ndarray) -> np.ndarray:
    return _key(triangles, np.roll(triangles, -1, axis=1))


def _without_crowded_edges(triangles: np.ndarray) -> np.ndarray:
    """Without the triangles that run along an edge in the same direction as another."""
    _, which, counts = np.unique(_edges(triangles).ravel(), return_inverse=True, return_counts=True)
    return triangles[(counts[which] == 1).reshape(-1, 3).all(axis=1)]


def _holes(vertices: np.ndarray, triangles: np.ndarray, widest: float) -> Iterator[np.ndarray]:
    """The vertices around each, in the order of its patch's winding and with none twice."""
    onward = defaultdict(list)
    for start, end in open_edges(triangles).tolist():
        onward[start].append(end)
    for vertex in list(onward):
        path = {vertex: None}  # a set that keeps its order
        while onward[vertex]:
            vertex = onward[vertex].pop()
            if vertex in path:
                backwards = [path.popitem()[0]]
                while backwards[-1] != vertex:
                    backwards.append(path.popitem()[0])
                if np.ptp(vertices[backwards], axis=0).max() <= widest:
                    yield np.array(backwards[::-1])
            path[vertex] = None


def _shortened(loop: np.ndarray) -> Iterator[np.ndarray]:
    """A long loop as one through some of its vertices, and the slivers between the two."""
    if len(loop) <= _LONGEST_LOOP:
        yield from [loop] * (len(loop) > 2)
        return
    step, around = math.ceil(len(loop) / _LONGEST_LOOP), np.append(loop, loop[0])
    yield loop[::step]
    for first in range(0, len(loop), step):
        yield from _shortened(around[first : first + step + 1])


def _least_area(vertices: np.ndarray, loops: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[L (n - 2), 3] the patches of least area for `loops` [L, n], by Barequet and Sharir's dynamic program.

    Such a patch does not fold over where a rim is concave. It avoids the sorted `edges` if it can.
    """
    (count, length), points = loops.shape, vertices[loops]
    chords = _key(loops[:, :, None], loops[:, None])
    taken = edges[np.searchsorted(edges, chords).clip(max=len(edges) - 1)] == chords
    penalty = length * float(np.ptp(points, axis=1).max()) ** 2
    # For the part of a loop from one vertex to a later one: its least cost, and the third corner at that chord.
    costs, apexes = np.zeros(chords.shape), np.zeros(chords.shape, np.intp)
    for span in range(2, length):
        starts = np.arange(length - span)
        ends, middles = starts + span, starts[:, None] + np.arange(1, span)
        chord = points[:, ends] - points[:, starts]
        areas = np.linalg.norm(
            np.cross(chord[:, :, None], points[:, middles] - points[:, starts, None]), axis=3
        )
        options = costs[:, starts[:, None], middles] + costs[:, middles, ends[:, None]] + areas
        # Among the patches of a flat hole, which have one area, shorter chords make better triangles.
        own = 1e-3 * lengths(chord.reshape(-1, 3)).reshape(count, -1) ** 2 + penalty * taken[:, starts, ends]
        costs[:, starts, ends] = options.min(axis=2) + own
        apexes[:, starts, ends] = starts + 1 + options.argmin(axis=2)

    patches, parts = [], np.array([(loop, 0, length - 1) for loop in range(count)])
    while len(parts):
        loop, start, end = parts.T
        apex = apexes[loop, start, end]
        patches.append(loops[loop[:, None], np.stack([start, apex, end], axis=1)])
        parts = np.concatenate([np.stack([loop, start, apex], axis=1), np.stack([loop, apex, end], axis=1)])
        parts = parts[parts[:, 2] - parts[:, 1] > 1]
    return np.concatenate(patches)
