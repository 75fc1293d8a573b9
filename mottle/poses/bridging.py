"""Places a picture that shares no point with two others, by the depths in the one picture that it matches.

A pair gives all of a pose but the length of the baseline. The pair's points and the model's lie on the same surfaces,
though at other features, and only one length makes their depths agree.
"""

import numpy as np
import torch
from scipy.spatial import KDTree, QhullError
from torch import Tensor

from mottle.poses.checking import MAX_ERROR, STRONG
from mottle.poses.colmap.child import Colmap
from mottle.poses.locating import MOST_POINTS, NEIGHBOURS_TRIED, from_pair, with_pictures
from mottle.poses.matching import Matches
from mottle.poses.model import Reconstruction
from mottle.poses.starting import relate
from mottle.poses.triangulating import triangulate
from mottle.poses.verifying import MIN_INLIERS

_AGREEMENT = 0.04  # of two depths, as a logarithm
_COMPARED = 100  # points


def bridge(colmap: Colmap, model: Reconstruction, matches: Matches, seed: int) -> Reconstruction:
    """`model` with one more picture, or itself if none can be placed."""
    is_bridge = (model.placed[matches.pairs].sum(1) == 1) & (matches.counts >= STRONG)
    best = matches.of_best_pairs(matches.counts * is_bridge, NEIGHBOURS_TRIED)
    poses = relate(colmap, model.features, model.lenses, best, MOST_POINTS, seed)
    for index in best.counts.argsort(descending=True).tolist():
        if (found := poses[index]) is None:
            continue
        pictures = best.pairs[index].tolist()
        old, new = pictures if model.placed[pictures[0]] else pictures[::-1]
        pair = triangulate(from_pair(model.features, model.lenses, pictures, found), best, MAX_ERROR)
        if (scale := _scale(_inverse_distances(model, old), _inverse_distances(pair, old))) is None:
            continue
        into_model = model.rotations[old].T @ pair.rotations[old]
        rotation = pair.rotations[new] @ into_model.T
        centre = model.centres[old] + scale * into_model @ (pair.centres[new] - pair.centres[old])
        pose = torch.cat([rotation, -rotation @ centre[:, None]], dim=1).cpu().numpy()
        return with_pictures(model, {new: found._replace(pose=pose, focal=float(model.lenses.focals[new]))})
    return model


def _inverse_distances(model: Reconstruction, picture: int) -> np.ndarray:
    """[K, 3] the pixel of each point that the picture shows, and one over its distance."""
    own = model.pictures == picture
    offsets: Tensor = model.points[model.point_of[own]] - model.centres[picture]
    pixels = model.features.pixels[model.seen[own]].double()
    return torch.cat([pixels, 1 / offsets.norm(dim=1, keepdim=True)], dim=1).cpu().numpy()


def _scale(known: np.ndarray, new: np.ndarray) -> float | None:
    """The factor that brings far more of the `new` points onto the surface of the `known` than any other, if one does.

    Only those count that lie among the known ones, and nearest to them: a wide gap may hide an edge.
    """
    from scipy.interpolate import LinearNDInterpolator  # it is slow to import, and seldom needed

    if min(len(known), len(new)) < MIN_INLIERS:
        return None
    try:
        surface = LinearNDInterpolator(known[:, :2], known[:, 2])
    except QhullError:  # they lie on a line
        return None
    new = new[KDTree(known[:, :2]).query(new[:, :2])[0].argsort(kind="stable")]
    ratios = np.log(new[:, 2] / surface(new[:, :2]))
    if len(ratios := ratios[np.isfinite(ratios)][:_COMPARED]) < MIN_INLIERS:
        return None
    gaps = np.abs(ratios - ratios[:, None])
    votes = (gaps < _AGREEMENT).sum(axis=1)
    from_best = gaps[votes.argmax()]
    if votes.max() < max(MIN_INLIERS, 2 * votes[from_best > 2 * _AGREEMENT].max(initial=0)):
        return None
    return float(np.exp(np.median(ratios[from_best < _AGREEMENT])))
