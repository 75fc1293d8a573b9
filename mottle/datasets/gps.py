"""Fits cameras to their photos' GPS, in metres east, north and up from a reference point."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mottle.scene.georeference import local_axes, to_geocentric

Fix = tuple[float, float, float | None]  # degrees north, degrees east, metres

MAX_NOISE = 0.25  # of the cameras' spread; beyond it GPS says too little about scale and direction
WANDER = 25.0  # metres; a receiver at rest spreads less, so such a path is real and twice the noise is borne
MIN_FIXES = 4  # three fit almost anything, so their error says nothing
INDEPENDENT_FIXES = 4  # errors last for minutes, so a capture's fixes are worth only so many
ROLL, PITCH = np.radians([3, 30])  # how far cameras usually are from level, and from looking ahead or down


@dataclass(frozen=True)
class Alignment:
    scale: float
    rotation: np.ndarray  # [3, 3]; a position becomes scale * rotation @ position + translation
    translation: np.ndarray
    error_metres: float  # root mean square across the ground, over the fixes that were used
    altitude_error_metres: float
    used: int
    tilt_guessed: bool  # the fixes lie on a line, about which the model could roll


def local_places(known: Sequence[Fix | None]) -> tuple[np.ndarray, tuple[float, float, float] | None]:
    """[N, 3] east, north and up, or NaN, and their origin: the fix in the middle of them."""
    places = np.full((len(known), 3), np.nan)
    located = [index for index, fix in enumerate(known) if fix]
    if not located:
        return places, None
    fixes = np.array([known[index] for index in located], float)
    has_altitude = np.isfinite(fixes[:, 2])
    fixes[~has_altitude, 2] = np.median(fixes[has_altitude, 2]) if has_altitude.any() else 0
    geodetic = fixes[:, [1, 0, 2]]
    earth = to_geocentric(geodetic)
    middle = np.linalg.norm(earth - np.median(earth, axis=0), axis=1).argmin()
    places[located] = (earth - earth[middle]) @ local_axes(geodetic[middle]).T
    return places, tuple(fixes[middle].tolist())


def align(world_from_cameras: np.ndarray, places: np.ndarray) -> Alignment | None:
    """From cameras [N, 3, 4] to their `places` [N, 3]; None if those are too few or too noisy."""
    located = np.isfinite(places).all(axis=1)
    if located.sum() < MIN_FIXES:
        return None
    poses, places = world_from_cameras[located], places[located]
    centres = poses[:, :, 3]
    # A stale fix from another town is dropped first, and then whatever fits much worse than the rest.
    errors = np.linalg.norm(places - np.median(places, axis=0), axis=1) / 3
    for _ in range(5):
        used = errors <= 3 * np.median(errors) + 1e-3
        ours, theirs = centres[used] - centres[used].mean(axis=0), places[used] - places[used].mean(axis=0)
        if used.sum() < MIN_FIXES or not ours.any() or theirs.std(axis=0).max() < 1e-3:
            return None
        rotation = _rotation(theirs.T @ ours)
        scale = float(np.sum(theirs * (ours @ rotation.T)) / np.sum(ours**2))
        translation = places[used].mean(axis=0) - scale * rotation @ centres[used].mean(axis=0)
        errors = np.linalg.norm(scale * centres @ rotation.T + translation - places, axis=1)
    scale, rotation = _weighted(scale, rotation, ours, theirs, poses[used, :, :3])
    across, vertical = _errors(scale * ours @ rotation.T - theirs)
    spread = np.linalg.norm((scale * ours @ rotation.T)[:, :2].std(axis=0))
    if across > MAX_NOISE * spread * (2 if spread > WANDER else 1):
        return None
    _, spreads, axes = np.linalg.svd(scale * ours / np.sqrt(len(ours)), full_matrices=False)
    on_a_line = bool(spreads[1] < max(across, 0.01 * spreads[0]))
    if on_a_line:
        rotation = _levelled(rotation, axes[0], poses)
    translation = places[used].mean(axis=0) - scale * rotation @ centres[used].mean(axis=0)
    return Alignment(scale, rotation, translation, across, vertical, int(used.sum()), on_a_line)


def _errors(offsets: np.ndarray) -> tuple[float, float]:
    """The root mean square across the ground, and in altitude."""
    east, north, up = np.square(offsets).mean(axis=0)
    return float(np.sqrt(east + north)), float(np.sqrt(up))


def _weighted(
    scale: float, rotation: np.ndarray, ours: np.ndarray, theirs: np.ndarray, axes: np.ndarray
) -> tuple[float, np.ndarray]:
    """A better fit, in which each axis of the fixes counts by its own error.

    An altitude that drifts would tilt the model, so the cameras' `axes` [N, 3, 3] have a say too: people keep the
    horizon level, and more loosely look either ahead or down.
    """
    from scipy.optimize import least_squares  # slow to load, and every capture imports this module
    from scipy.spatial.transform import Rotation

    rights, means = axes[:, :, 0], -axes[:, :, 1:].mean(axis=0).T
    upward = means[(means @ rotation[2]).argmax()]
    roll = max(ROLL, np.linalg.svd(rights, compute_uv=False)[2] / np.sqrt(len(rights)))

    def unpacked(change: np.ndarray) -> tuple[float, np.ndarray]:
        return scale * np.exp(change[0]), Rotation.from_rotvec(change[1:]).as_matrix() @ rotation

    def residuals(change: np.ndarray, noise: np.ndarray) -> np.ndarray:
        size, turn = unpacked(change)
        offsets = (size * ours @ turn.T - theirs) / noise * np.sqrt(INDEPENDENT_FIXES)
        each = np.column_stack([offsets, rights @ turn[2] / roll]) / np.sqrt(len(ours))
        return np.r_[each.ravel(), turn[:2] @ upward / PITCH]

    change = np.zeros(4)
    for _ in range(8):
        size, turn = unpacked(change)
        across, vertical = _errors(size * ours @ turn.T - theirs)
        noise = np.array([across / np.sqrt(2), across / np.sqrt(2), max(vertical, across / 2)]) + 1e-4
        change = least_squares(residuals, change, args=(noise,)).x
    return unpacked(change)


def _levelled(rotation: np.ndarray, line: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """`rotation`, rolled about `line` until the cameras are upright, or else look straight down."""
    top, back = -poses[:, :, 1].mean(axis=0), -poses[:, :, 2].mean(axis=0)
    up = top if np.linalg.norm(np.cross(top, line)) > 0.5 else back
    ahead = rotation @ line
    return _rotation(np.outer(ahead, line) + np.outer(np.cross(ahead, (0, 0, 1)), np.cross(line, up)))


def _rotation(correlation: np.ndarray) -> np.ndarray:
    u, _, vt = np.linalg.svd(correlation)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
