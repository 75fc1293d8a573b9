"""Chooses which pictures to compare: all with all in a small set, and otherwise a fixed number for each."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mottle.poses.job import Picture

Pair = tuple[int, int]  # indices of pictures, the smaller first

# Up to these counts all pairs cost about as much as chosen ones.
EXHAUSTIVE_PHOTOS, EXHAUSTIVE_FRAMES = 40, 16
FRAME_STEPS = (1, 2, 3, 6, 12)  # the long steps give the wide baselines that hold a chain straight
PHOTO_STEPS = (1, 2)  # photos are mostly taken one after another, and named in that order
LOOPS = 2  # look-alikes for each frame from afar in its clip, and as many from outside it
LOOK_ALIKES = 12  # for each photo without GPS; half as many with it
GPS_NEIGHBOURS = 12
NEIGHBOURS = 16  # whose points are searched for a picture that was left out
BRIDGES = 30  # further pairs for each group of pictures that is cut off from the rest


def choose_pairs(pictures: list[Picture], signatures: np.ndarray, places: np.ndarray) -> list[Pair]:
    """`signatures` [N, D] are unit vectors, alike for like pictures; `places` [N, 3] are metres or NaN."""
    count = len(pictures)
    clips = np.array([-1 if picture.clip is None else picture.clip for picture in pictures])
    if count <= (EXHAUSTIVE_PHOTOS if (clips < 0).all() else EXHAUSTIVE_FRAMES):
        return list(combinations(range(count), 2))
    located = np.isfinite(places).all(axis=1)
    pairs = _nearby(places, np.flatnonzero(located))
    indices = np.arange(count)
    for index, clip in enumerate(clips):
        steps = PHOTO_STEPS if clip < 0 else FRAME_STEPS
        others = [index + step for step in steps if index + step < count and clips[index + step] == clip]
        likeness, same = signatures @ signatures[index], clips == clip
        others += _best(likeness, ~same, LOOPS)
        if clip < 0:
            others += _best(likeness, same & (indices != index), LOOK_ALIKES // (2 if located[index] else 1))
        else:
            others += _best(likeness, same & (abs(indices - index) > 2 * FRAME_STEPS[-1]), LOOPS)
        pairs += [(index, other) for other in others]
    return _ordered(pairs)


def bridging_pairs(signatures: np.ndarray, linked: list[Pair], tried: Iterable[Pair]) -> list[Pair]:
    """The likeliest untried pairs that would join the groups which `linked` leaves apart."""
    count, known = len(signatures), set(tried)
    first, second = np.array(linked, int).reshape(-1, 2).T
    groups, group_of = connected_components(
        coo_array((np.ones(len(first)), (first, second)), shape=(count, count)), directed=False
    )
    largest, pairs = np.bincount(group_of).argmax(), []
    for group in set(range(groups)) - {largest}:
        candidates = []
        for index in np.flatnonzero(group_of == group).tolist():
            likeness = signatures @ signatures[index]
            for other in _best(likeness, group_of != group, 2 * BRIDGES):
                if (pair := (min(index, other), max(index, other))) not in known:
                    candidates.append((-likeness[other], pair))
        pairs += [pair for _, pair in sorted(candidates)[:BRIDGES]]
    return _ordered(pairs)


def likely_neighbours(
    index: int, signatures: np.ndarray, placed: np.ndarray, shared: np.ndarray
) -> list[int]:
    """Among the pictures that are `placed` [N], those with most matches `shared` [N], then the most alike."""
    beside = abs(np.arange(len(placed)) - index) <= PHOTO_STEPS[-1]
    return _best(signatures @ signatures[index] + 2 * beside + shared, placed, NEIGHBOURS)


def _nearby(places: np.ndarray, located: np.ndarray) -> list[Pair]:
    if len(located) < 2:
        return []
    ground = places[located, :2]
    _, nearest = KDTree(ground).query(ground, min(GPS_NEIGHBOURS + 1, len(located)))
    return [(index, other) for index, row in zip(located, located[nearest], strict=True) for other in row]


def _best(likeness: np.ndarray, allowed: np.ndarray, count: int) -> list[int]:
    candidates = np.flatnonzero(allowed)
    if len(candidates) > count:
        candidates = candidates[np.argpartition(-likeness[candidates], count)[:count]]
    return candidates.tolist()


def _ordered(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted({(int(min(pair)), int(max(pair))) for pair in pairs if pair[0] != pair[1]})
