"""Tells a camera that travelled from one that only turned."""

import numpy as np
from scipy.optimize import least_squares

FOCAL_RANGE = (0.3, 5.0)  # in picture sizes: the lenses through which a turn is tried
MAX_DISTORTION = 0.1  # of the first radial coefficient, with the radius in picture sizes
# In picture sizes. Below the first there is only noise. Below the second, a rolling shutter or a swinging arm
# may be all there is, so a failure is put down to a pan and a success gets a warning.
NO_PARALLAX, LITTLE_PARALLAX = 0.0015, 0.005
NOISE_PIXELS = 0.7  # in a small picture this is more than NO_PARALLAX
_SHARE = 0.9  # of the matches, that must agree with the turn
_MATCHES = 300


def unexplained_by_turning(first: np.ndarray, second: np.ndarray, focal: float | None = None) -> float:
    """How far matches [M, 2] stray from the best pure turn. All is in picture sizes, from the centre.

    A homography would not do: it also explains a flight over flat ground, which is solvable.
    """
    points = np.stack([first, second])[:, :: len(first) // _MATCHES + 1]
    squares = np.square(points).sum(axis=2, keepdims=True)

    def strays(lens: np.ndarray) -> np.ndarray:
        length, distortion = lens
        rays = np.concatenate([points * (1 + distortion * squares), np.full_like(squares, length)], axis=2)
        a, b = rays / np.linalg.norm(rays, axis=2, keepdims=True)
        u, _, vt = np.linalg.svd(b.T @ a)
        turn = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
        return (length * (a @ turn.T - b)).ravel()

    low, high = FOCAL_RANGE if focal is None else (0.8 * focal, 1.25 * focal)
    bounds = (low, -MAX_DISTORTION), (high, MAX_DISTORTION)
    fit = least_squares(strays, (np.sqrt(low * high), 0), bounds=bounds, max_nfev=40, gtol=1e-12)
    if fit.x[0] > 0.9 * high:  # the longer the lens, the more a turn mimics a slide: so this is a slide
        return float(np.median(np.linalg.norm(second - first, axis=1)))
    return float(np.quantile(np.linalg.norm(fit.fun.reshape(-1, 3), axis=1), _SHARE))
