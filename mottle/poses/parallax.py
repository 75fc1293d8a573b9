"""Tells a camera that travelled from one that only turned."""

import math

import numpy as np
from scipy.optimize import least_squares
from torch import Tensor

from mottle.poses.features import Features
from mottle.poses.lenses import Lenses, LensKind
from mottle.poses.matching import Matches

FOCAL_RANGE = (0.3, 5.0)  # in picture sizes: the lenses through which a turn is tried
FISHEYE_RANGE = (0.15, 0.9)
MAX_DISTORTION = 0.1  # of the first radial coefficient, with the radius in picture sizes
# In picture sizes. Below the first there is only noise. Below the second, a rolling shutter or a swinging arm
# may be all there is, so a failure is put down to a pan and a success gets a warning.
NO_PARALLAX, LITTLE_PARALLAX = 0.0015, 0.005
NOISE_PIXELS = 0.7  # in a small picture this is more than NO_PARALLAX
_SHARE = 0.9  # of the matches, that must agree with the turn
_MATCHES, _PAIRS = 300, 60
_TELLING = 50  # matches; with fewer, chance matches would pass for parallax


def parallax(features: Features, lenses: Lenses, matches: Matches) -> float:
    """In picture sizes: how far the tenth of the pairs with most parallax are from a pure turn. Infinite if unknown."""
    counts = matches.counts.cpu().numpy()
    pairs = np.random.default_rng(0).permutation(np.flatnonzero(counts >= _TELLING))[:_PAIRS]
    # A weak pair says too little, but a set with as many of those as of others may travel between them.
    if len(pairs) < (counts > 0).sum() / 2 and len(pairs) < _PAIRS:
        return math.inf
    strays: list[float] = []
    for pair in pairs.tolist():
        strays.append(
            _stray(features, lenses, matches.features[matches.starts[pair] : matches.starts[pair + 1]])
        )
        if sum(stray > LITTLE_PARALLAX for stray in strays) > len(pairs) / 10 + 1:
            return max(strays)
    return float(np.quantile(strays, 0.9)) if strays else math.inf


def _stray(features: Features, lenses: Lenses, rows: Tensor) -> float:
    lens = lenses.of_picture[features.pictures[rows[0]]]
    kinds, size = lenses.kinds[lens].tolist(), float(lenses.sizes[lens[0]].max())
    focal = float(lenses.parameters[lens[0], 0]) / size
    if kinds[0] != kinds[1] or kinds[0] == LensKind.PANORAMA:
        rays = lenses.rays(features.pixels[rows.T.flatten()], features.pictures[rows.T.flatten()]).view(
            2, -1, 3
        )
        stray = focal * float(
            np.quantile(np.linalg.norm(_after_turning(*rays.cpu().numpy()), axis=1), _SHARE)
        )
    else:  # the second picture is brought to the first one's focal length
        scaled = (features.pixels[rows] - lenses.parameters[lens, 3:]) * focal / lenses.parameters[lens, :1]
        first, second = scaled.transpose(0, 1).cpu().numpy()
        known = not lenses.stated[lens[0]].isnan()
        stray = unexplained_by_turning(first, second, focal if known else None)
        if not known:  # a pan does not reveal the kind of lens
            stray = min(stray, unexplained_by_turning(first, second, fisheye=True))
    return stray if stray * size > NOISE_PIXELS else 0


def _after_turning(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """What is left between unit rays [M, 3] after the best turn."""
    u, _, vt = np.linalg.svd(b.T @ a)
    return a @ (u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt).T - b


def unexplained_by_turning(
    first: np.ndarray, second: np.ndarray, focal: float | None = None, *, fisheye: bool = False
) -> float:
    """How far matches [M, 2] stray from the best pure turn. All is in picture sizes, from the centre.

    A homography would not do: it also explains a flight over flat ground, which is solvable.
    """
    points = np.stack([first, second])[:, :: len(first) // _MATCHES + 1]
    squares = np.square(points).sum(axis=2, keepdims=True)

    def strays(lens: np.ndarray) -> np.ndarray:
        length, distortion = lens
        ideal = points * (1 + distortion * squares) / length
        radii = np.linalg.norm(ideal, axis=2, keepdims=True).clip(1e-12)
        angles = radii if fisheye else np.arctan(radii)
        rays = np.concatenate([ideal * np.sin(angles) / radii, np.cos(angles)], axis=2)
        return length * _after_turning(*rays).ravel()

    low, high = (0.8 * focal, 1.25 * focal) if focal else FISHEYE_RANGE if fisheye else FOCAL_RANGE
    bounds = (low, -MAX_DISTORTION), (high, MAX_DISTORTION)
    fit = least_squares(strays, (np.sqrt(low * high), 0), bounds=bounds, max_nfev=40, gtol=1e-12)
    if fit.x[0] > 0.9 * high:  # the longer the lens, the more a turn mimics a slide: so this is a slide
        return float(np.median(np.linalg.norm(second - first, axis=1)))
    return float(np.quantile(np.linalg.norm(fit.fun.reshape(-1, 3), axis=1), _SHARE))
