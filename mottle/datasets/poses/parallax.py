"""Tells a camera that travelled from one that only turned."""

import numpy as np
from scipy.optimize import minimize_scalar

# Focal lengths, in picture sizes, at which a turn is tried. Through a longer lens a turn looks like a slide.
FOCAL_RANGE = (0.3, 2.0)
_SHARE = 0.9  # of the matches, that must agree with the turn


def unexplained_by_turning(first: np.ndarray, second: np.ndarray, focal: float | None = None) -> float:
    """How far matches [M, 2] stray from the best pure turn. All is in picture sizes, from the centre.

    A homography would not do: it also explains a flight over flat ground, which is solvable.
    """

    def stray(log_focal: float) -> float:
        length = np.exp(log_focal)
        a, b = (np.column_stack([points, np.full(len(points), length)]) for points in (first, second))
        a, b = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (a, b))
        u, _, vt = np.linalg.svd(b.T @ a)
        turn = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
        return float(length * np.quantile(np.linalg.norm(a @ turn.T - b, axis=1), _SHARE))

    bounds = FOCAL_RANGE if focal is None else (0.8 * focal, 1.25 * focal)
    return float(minimize_scalar(stray, bounds=np.log(bounds), options={"xatol": 0.005}).fun)
