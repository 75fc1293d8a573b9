"""Joins matches into tracks and finds their points, given the cameras."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.vectors import cross, dot, inverse_root, scrambled, summed, times, unit

MIN_ANGLE = math.radians(1.0)  # between rays, below which a point's depth is a guess
TRIALS = 3  # matches of each track whose points compete
PASSES = 2  # a wrong match joins two tracks; the loser gets its point in the next pass


def epipolar_errors(model: Reconstruction, matches: Matches) -> Tensor:
    """[M] in working pixels, by Sampson's measure. Infinite if a picture is not placed, or the rays diverge."""
    first, second = matches.pairs.T
    baselines = unit((model.centres[second] - model.centres[first]).T)[:, matches.pair_of]
    a, b = model.rays[:, matches.features[:, 0]], model.rays[:, matches.features[:, 1]]
    along_a, along_b = dot(a, baselines), dot(b, baselines)
    errors = dot(cross(a, b), baselines).abs() / (2 - along_a**2 - along_b**2).clamp(min=1e-12).sqrt()
    # Rays that meet in front lean towards each other. One at infinity may lean away by its noise.
    errors = errors.maximum((along_b.clamp(-1, 1).asin() - along_a.clamp(-1, 1).asin()) / 2)
    pixels = model.lenses.mean_focals(matches.pairs)
    return (errors * pixels[matches.pair_of]).where(
        model.placed[matches.pairs].all(1)[matches.pair_of], math.inf
    )


def components(edges: Tensor, count: int) -> Tensor:
    """[count] a label for each node of the graph with `edges` [E, 2], equal where they are connected."""
    if edges.device.type != "cpu":
        return components_by_hooking(edges, count)
    first, second = edges.int().T.numpy()
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def components_by_hooking(edges: Tensor, count: int) -> Tensor:
    """The same labels in parallel rounds, each of which hangs every tree's root under its lowest neighbour."""
    nodes = torch.arange(count, device=edges.device)
    roots, (low, high) = nodes.clone(), edges.T
    while len(low):
        low, high = low.minimum(high), low.maximum(high)
        roots.scatter_reduce_(0, high, low, "amin")
        while not torch.equal(roots, above := roots[roots]):
            roots = above[above]
        low, high = roots[low], roots[high]
        apart = (low != high).nonzero()[:, 0]
        low, high = low[apart], high[apart]
    return ((roots == nodes).cumsum(0) - 1)[roots]


def tracks(edges: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of `count` features: those that `edges` [E, 2] join, sorted by track; their tracks; and those of the edges."""
    labels = components(edges, count)
    joined = labels.bincount() > 1
    numbers = (joined.cumsum(0) - 1)[labels]
    members = joined[labels].nonzero()[:, 0]
    track_of, order = numbers[members].sort(stable=True)
    return members[order], track_of, numbers[edges[:, 0]]


def triangulate(model: Reconstruction, matches: Matches, max_error: float) -> Reconstruction:
    """`model` with new points, from the matches that fit its cameras within `max_error` pixels."""
    fits = epipolar_errors(model, matches) < max_error
    # Matches between look-alike places fit the true cameras only here and there, by chance.
    edges = matches.features[fits & (matches.count(fits) > matches.counts / 4)[matches.pair_of]]
    result = replace(model, points=model.points[:0], seen=model.seen[:0], point_of=model.point_of[:0])
    for _ in range(PASSES):
        if not len(edges):
            break
        new = _points_of_tracks(model, edges, max_error)
        edges = edges[(new.point_of_feature[edges] < 0).all(1)]
        result = replace(
            result,
            points=torch.cat([result.points, new.points]),
            seen=torch.cat([result.seen, new.seen]),
            point_of=torch.cat([result.point_of, new.point_of + len(result.points)]),
        )
    return result


def _points_of_tracks(model: Reconstruction, edges: Tensor, max_error: float) -> Reconstruction:
    seen, track_of, track_of_edge = tracks(edges, len(model.features.pictures))
    count, pictures = int(track_of[-1]) + 1, model.features.pictures[seen]
    rays, centres = model.rays[:, seen], model.centres.T[:, pictures]
    limits = (max_error / model.lenses.focals[pictures]).square()

    def misses(points: Tensor) -> Tensor:
        """Squared, as a share of what is allowed."""
        gaps = unit(points[:, track_of] - centres) - rays
        return dot(gaps, gaps) / limits

    # The widest match of each track is tried, and then some others.
    points, lowest = rays.new_zeros(3, count), rays.new_full((count,), math.inf)
    numbers = torch.arange(len(edges), device=edges.device)
    for trial in range(TRIALS):
        keys = scrambled(numbers + trial * len(edges)) if trial else -dot(*model.rays[:, edges.T].unbind(1))
        candidates = _midpoints(model, edges[_best_of(keys, track_of_edge, count)])
        costs = summed(misses(candidates).clamp(max=1), track_of, count)
        points, lowest = candidates.where(costs < lowest, points), costs.fmin(lowest)

    # The point nearest to the rays that agree, by angle.
    offsets = points[:, track_of] - centres
    weights = (misses(points) < 4) / dot(offsets, offsets).clamp(min=1e-30)
    across = (torch.eye(3, device=rays.device)[..., None] - rays * rays[:, None]) * weights
    root = inverse_root(summed(across, track_of, count))
    points = points - times(
        root.transpose(0, 1), times(root, summed(times(across, offsets), track_of, count))
    )

    errors = misses(points)
    slots = (track_of * len(model.placed) + pictures).unique_consecutive(return_inverse=True)[1]
    keep = torch.zeros_like(seen, dtype=torch.bool)
    keep[_best_of(-errors.nan_to_num(2), slots, int(slots[-1]) + 1)] = True
    return well_conditioned(
        replace(model, points=points.T, seen=seen, point_of=track_of).where(keep & (errors < 1))
    )


def well_conditioned(model: Reconstruction) -> Reconstruction:
    """Without the points whose rays are nearly parallel."""
    directions = unit(model.points.T[:, model.point_of] - model.centres.T[:, model.pictures])
    gaps = directions - unit(summed(directions, model.point_of, len(model.points)))[:, model.point_of]
    wide = summed((dot(gaps, gaps) > (MIN_ANGLE / 2) ** 2).long(), model.point_of, len(model.points)) > 0
    return model.where(wide[model.point_of])


def _midpoints(model: Reconstruction, edges: Tensor) -> Tensor:
    a, b = model.rays[:, edges.T].unbind(1)
    start, end = model.centres.T[:, model.features.pictures[edges.T]].unbind(1)
    cosine, along_a, along_b = dot(a, b), dot(a, end - start), dot(b, end - start)
    scale = 1 / (1 - cosine**2).clamp(min=1e-14)
    return (start + end + (a * (along_a - cosine * along_b) + b * (cosine * along_a - along_b)) * scale) / 2


def _best_of(worth: Tensor, groups: Tensor, count: int) -> Tensor:
    """[count] the index of the greatest `worth` in each of the `groups`, none of which is empty."""
    most = worth.new_zeros(count).scatter_reduce_(0, groups, worth, "amax", include_self=False)
    indices = torch.arange(len(worth), device=worth.device) * (worth == most[groups])
    return groups.new_zeros(count).scatter_reduce_(0, groups, indices, "amax")


def thinned(model: Reconstruction, matches: Matches, per_pair: int) -> Reconstruction:
    """With about `per_pair` points for each pair of pictures, the longer tracks first. So no weak link is lost."""
    if not len(model.points):
        return model
    first, second = model.point_of_feature[matches.features].T
    linking = matches.where((first == second) & (first >= 0))
    points = model.point_of_feature[linking.features[:, 0]]
    worth = model.lengths.clamp(max=5) + scrambled(torch.arange(len(model.points), device=points.device))
    keep = torch.zeros_like(worth, dtype=torch.bool)
    keep[points[linking.ranks(worth[points]) < per_pair]] = True
    return model.where(keep[model.point_of])
