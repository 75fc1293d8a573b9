"""Chooses which pictures to compare: all with all in a small set, and otherwise a fixed number for each."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, product

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mottle.poses.job import SourceImage

Pair = tuple[int, int]  # indices of pictures, the smaller first

# Up to these counts all pairs cost about as much as chosen ones.
EXHAUSTIVE_PHOTOS, EXHAUSTIVE_FRAMES = 40, 16
FRAME_STEPS = (1, 2, 3, 6, 12)  # the long steps give the wide baselines that hold a chain straight
PHOTO_STEPS = (1, 2)  # photos are mostly taken one after another, and named in that order
LOOPS = 2  # look-alikes for each frame from afar in its clip, and as many from outside it
LOOK_ALIKES = 12  # for each photo without GPS; half as many with it
GPS_NEIGHBOURS = 12
NEIGHBOURS = 16  # placed pictures with which one that was left out is matched
WEAK = 0.25  # of the usual number of matches
ACROSS = 4  # pictures on each side of a weak link, which are all matched with each other
BRIDGES = 30  # further pairs for each group of pictures that is cut off from the rest


def is_exhaustive(pictures: list[SourceImage]) -> bool:
    """Whether all pairs are matched."""
    are_photos = all(picture.clip is None for picture in pictures)
    return len(pictures) <= (EXHAUSTIVE_PHOTOS if are_photos else EXHAUSTIVE_FRAMES)


def choose_pairs(pictures: list[SourceImage], alike: np.ndarray, places: np.ndarray) -> list[Pair]:
    """`alike` [N, N] is high for like pictures; `places` [N, 3] are metres or NaN."""
    count = len(pictures)
    clips = np.array([-1 if picture.clip is None else picture.clip for picture in pictures])
    if is_exhaustive(pictures):
        return list(combinations(range(count), 2))
    located = np.isfinite(places).all(axis=1)
    pairs = _nearby(places, np.flatnonzero(located))
    indices = np.arange(count)
    for index, clip in enumerate(clips):
        steps = PHOTO_STEPS if clip < 0 else FRAME_STEPS
        others = [index + step for step in steps if index + step < count and clips[index + step] == clip]
        likeness, same = alike[index], clips == clip
        others += _best(likeness, ~same, LOOPS)
        if clip < 0:
            others += _best(likeness, same & (indices != index), LOOK_ALIKES // (2 if located[index] else 1))
        else:
            others += _best(likeness, same & (abs(indices - index) > 2 * FRAME_STEPS[-1]), LOOPS)
        pairs += [(index, other) for other in others]
    return _ordered(pairs)


def bridging_pairs(alike: np.ndarray, linked: list[Pair], tried: Iterable[Pair]) -> list[Pair]:
    """The likeliest untried pairs that would join the groups which `linked` leaves apart."""
    count, known = len(alike), set(tried)
    first, second = np.array(linked, int).reshape(-1, 2).T
    groups, group_of = connected_components(
        coo_array((np.ones(len(first)), (first, second)), shape=(count, count)), directed=False
    )
    largest, pairs = np.bincount(group_of).argmax(), []
    for group in set(range(groups)) - {largest}:
        candidates = []
        for index in np.flatnonzero(group_of == group).tolist():
            likeness = alike[index]
            for other in _best(likeness, group_of != group, 2 * BRIDGES):
                if (pair := (min(index, other), max(index, other))) not in known:
                    candidates.append((-likeness[other], pair))
        pairs += [pair for _, pair in sorted(candidates)[:BRIDGES]]
    return _ordered(pairs)


def strengthening_pairs(alike: np.ndarray, linked: dict[Pair, int]) -> list[Pair]:
    """Pairs for the pictures with few matches, and across the places in their order that few matches span."""
    count = len(alike)
    first, second = np.array(list(linked), int).reshape(-1, 2).T
    matches = np.array(list(linked.values()), float)
    own = np.bincount(first, matches, count) + np.bincount(second, matches, count)
    close = second - first <= FRAME_STEPS[-1]
    spanning = np.cumsum(
        np.bincount(first, matches * close, count) - np.bincount(second, matches * close, count)
    )
    pairs: list[Pair] = []
    for index in np.flatnonzero(own < WEAK * np.median(own)).tolist():
        pairs += [(index, other) for other in _best(alike[index], np.arange(count) != index, LOOK_ALIKES)]
    for cut in np.flatnonzero(spanning[:-1] < WEAK * np.median(spanning)).tolist():
        pairs += product(
            range(max(cut + 1 - ACROSS, 0), cut + 1), range(cut + 1, min(cut + 1 + ACROSS, count))
        )
    return _ordered(pairs)


def rescuing_pairs(alike: np.ndarray, linked: dict[Pair, int], placed: np.ndarray) -> list[Pair]:
    """Each picture that is not `placed` [N] with some that are: those beside it, near it in the graph, or alike."""
    neighbours = defaultdict(list)
    for first, second in linked:
        neighbours[first].append(second)
        neighbours[second].append(first)
    pairs = []
    for index in np.flatnonzero(~placed).tolist():
        worth = alike[index] + (abs(np.arange(len(placed)) - index) <= ACROSS)
        for neighbour in neighbours[index]:
            worth[neighbours[neighbour]] += 0.1
        pairs += [(index, other) for other in _best(worth, placed, NEIGHBOURS)]
    return _ordered(pairs)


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
