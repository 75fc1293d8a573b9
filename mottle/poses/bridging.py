"""Places a picture that shares no point with two others, by the depths in the one picture that it matches.

A pair gives all of a pose but the length of the baseline. The pair's points and the model's lie on the same surfaces,
though at other features, and only one length makes their depths agree.
"""

import numpy as np
import torch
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
    """The factor that brings most of the `new` points that lie among the `known` onto their surface, if one does."""
    from scipy.interpolate import LinearNDInterpolator
    from scipy.spatial import QhullError

    if min(len(known), len(new)) < MIN_INLIERS:
        return None
    try:
        surface = LinearNDInterpolator(known[:, :2], known[:, 2])
    except QhullError:  # they lie on a line
        return None
    ratios = np.log(new[:, 2] / surface(new[:, :2]))
    if len(ratios := ratios[np.isfinite(ratios)]) < MIN_INLIERS:
        return None
    agreeing = ratios[np.abs(ratios - np.median(ratios)) < _AGREEMENT]
    return float(np.exp(np.median(agreeing))) if len(agreeing) >= max(MIN_INLIERS, len(ratios) / 2) else None
