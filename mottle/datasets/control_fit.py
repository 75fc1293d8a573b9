"""Fits a frame to ground control points: finds each from its marks, and then the similarity to where they lie."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mottle.datasets.control_points import CONTROL_FILE, ControlPoint, Mark
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError
from mottle.scene.georeference import Georeference, Residual, local_axes, to_geocentric
from mottle.scene.similarity import Similarity, as_float64

FEWEST = 3
WRONG_MARK = 0.01  # radians between a mark and its point, beyond which something else was marked
LEAST_PARALLAX = math.radians(1)
LEAST_WIDTH = 0.02  # of the points' length; a frame could roll about a narrower row of them
# A point is wrong if the others put it this many times further off than themselves, and than a pixel covers.
OUTLIER = 8.0
WORST_FIT = 0.05  # of the points' spread
DOMING = 0.03  # of that spread; a model may bend by so much in height, with no point to blame

_MOST_PAIRS = 200


class Ray(NamedTuple):
    """Through a mark, in the frame to be fitted."""

    start: np.ndarray
    direction: np.ndarray  # of unit length
    focal: float  # the photo's pixels to a radian


@dataclass(frozen=True, eq=False)
class FoundPoint:
    point: ControlPoint
    marks: list[Mark]  # those that agree
    position: np.ndarray  # [3] in the frame
    pixels: float
    sample: float  # the length that a pixel covers there


@dataclass(frozen=True, eq=False)
class ControlFit:
    origin: np.ndarray  # [3] longitude, latitude and height
    local_from_frame: Similarity  # to metres east, north and up from there
    found: list[FoundPoint]
    surveyed: np.ndarray  # [P, 3] in those metres; a height may be NaN
    residuals: tuple[Residual, ...]

    @property
    def error_metres(self) -> float:
        return _across([each for each in self.residuals if each.role == "control"])

    def georeference(self, digest: str) -> Georeference:
        local = Georeference.east_north_up(
            *self.origin,
            source="ground control points",
            error_metres=self.error_metres,
            residuals=self.residuals,
            control_digest=digest,
        )
        return local.moved(self.local_from_frame.inverse())


def fit_control_points(
    points: list[ControlPoint], ray_of: Callable[[Mark], Ray | None], notes: list[str]
) -> ControlFit:
    """`ray_of` gives None for a mark outside its photo."""
    tried = [(point, _found(point, ray_of)) for point in points]
    found = [each for _, each in tried if each]
    if lost := [point.name for point, each in tried if not each]:
        notes.append(
            f"Left out {counted(len(lost), 'ground control point')} without two marks that agree: {listed(lost)}."
        )
    marks = [
        f"{each.point.name} in {m.photo}" for each in found for m in each.point.marks if m not in each.marks
    ]
    if marks:
        notes.append(f"Left out {counted(len(marks), 'mark')} that the others contradict: {listed(marks)}.")

    fitted = np.array([not each.point.is_check for each in found], bool)
    places = np.array([each.point.geodetic for each in found]).reshape(-1, 3)
    has_height = np.isfinite(places[:, 2])
    if (count := int((fitted & has_height).sum())) < FEWEST:
        raise InputError(
            f"{CONTROL_FILE} has {counted(count, 'usable point')} with a height, and {FEWEST} are needed. Mark each "
            "in two photos or more, in the pixels of the photos as they are now."
        )
    places[~has_height, 2] = np.median(places[has_height, 2])
    earth = to_geocentric(places)
    origin = places[np.linalg.norm(earth - np.median(earth, axis=0), axis=1).argmin()]
    surveyed = (earth - to_geocentric(origin)) @ local_axes(origin).T
    surveyed[~has_height, 2] = np.nan

    ours = np.array([each.position for each in found])
    used = _without_outliers(ours, surveyed, fitted, float(np.median([each.sample for each in found])))
    move = _similarity(ours[used], surveyed[used])
    if move is None:
        raise InputError(f"The points of {CONTROL_FILE} lie on a line. Add one to the side of it.")
    offsets = _offsets(move, ours, surveyed)
    spread = np.linalg.norm(surveyed[used, :2].std(axis=0))
    starts = [ray.start for mark in found[0].marks if (ray := ray_of(mark))]
    # Level ground fits its mirror image too, when seen from below.
    from_below = (_offsets(move, np.array(starts), np.nanmin(surveyed, axis=0))[:, 2] < -0.2 * spread).all()
    if from_below or not _rms(offsets[used]) <= WORST_FIT * spread:
        raise InputError(
            f"The points of {CONTROL_FILE} do not lie as the photos show them. Check that each line begins with "
            "the easting or longitude, and that no two points were mixed up."
        )
    roles = np.where(used, "control", np.where(fitted, "outlier", "check")).tolist()
    residuals = tuple(
        Residual(each.point.name, x, y, None if math.isnan(z) else z, each.pixels, len(each.marks), role)
        for each, (x, y, z), role in zip(found, offsets.tolist(), roles, strict=True)
    )
    return ControlFit(origin, move, found, surveyed, residuals)


def summary(residuals: tuple[Residual, ...]) -> str:
    """A sentence for each role that any point has."""
    control, check, outliers = (
        [each for each in residuals if each.role == role] for role in ("control", "check", "outlier")
    )

    def errors(some: list[Residual]) -> str:
        heights = [each.up for each in some if each.up is not None]
        vertical = f" and {_rms(np.array(heights)[:, None]):.3f} m in height" if heights else ""
        return f"{_across(some):.3f} m across the ground{vertical}"

    text = f"Tied to {counted(len(control), 'ground control point')}, within {errors(control)}."
    if check:
        text += f" The error at {counted(len(check), 'check point')} is {errors(check)}."
    if outliers:
        names = [
            f"{each.name} by {math.hypot(each.east, each.north, each.up or 0):.2f} m" for each in outliers
        ]
        text += f" Left out those that the others contradict: {listed(names)}."
    return text


def _found(point: ControlPoint, ray_of: Callable[[Mark], Ray | None]) -> FoundPoint | None:
    """Where the most of its rays meet."""
    rays = {mark: ray for mark in point.marks if (ray := ray_of(mark))}
    if len(rays) < 2:
        return None
    starts, directions, focals = (np.array(each) for each in zip(*rays.values(), strict=True))

    def meeting(rows: np.ndarray | list[int]) -> np.ndarray | None:
        if (directions[rows] @ directions[rows].T).min() > math.cos(LEAST_PARALLAX):
            return None
        across = np.eye(3) - directions[rows, :, None] * directions[rows, None]
        offsets = (starts[rows] - starts[0])[..., None]
        return starts[0] + np.linalg.solve(across.sum(axis=0), (across @ offsets).sum(axis=0))[:, 0]

    def angles(position: np.ndarray) -> np.ndarray:
        towards = position - starts
        return np.arctan2(
            np.linalg.norm(np.cross(towards, directions), axis=1), (towards * directions).sum(1)
        )

    pairs = list(combinations(range(len(rays)), 2))
    guesses = [meeting(list(pair)) for pair in pairs[:: len(pairs) // _MOST_PAIRS + 1]]
    errors = [angles(guess) for guess in guesses if guess is not None]
    if not errors:
        return None
    agree = min(errors, key=lambda each: np.minimum(each, WRONG_MARK).sum()) < WRONG_MARK
    if agree.sum() < 2 or (position := meeting(agree)) is None:
        return None
    marks = [mark for mark, keep in zip(rays, agree, strict=True) if keep]
    sample = np.median((np.linalg.norm(position - starts, axis=1) / focals)[agree])
    return FoundPoint(point, marks, position, _rms((angles(position) * focals)[agree, None]), float(sample))


def _without_outliers(ours: np.ndarray, theirs: np.ndarray, used: np.ndarray, sample: float) -> np.ndarray:
    """A wrong point drags a fit towards itself, so each is judged by the fit of the others. Four must remain."""
    dome = DOMING * np.linalg.norm(theirs[used, :2].std(axis=0))
    while used.sum() > FEWEST + 1:
        ratios = np.zeros(len(used))
        for index in np.flatnonzero(used):
            others = used & (np.arange(len(used)) != index)
            if (move := _similarity(ours[others], theirs[others])) is not None:
                offsets = _offsets(move, ours, theirs)
                east, north, up = np.nan_to_num(offsets[index])
                unexplained = math.hypot(east, north, max(abs(up) - dome, 0))
                ratios[index] = unexplained / max(_rms(offsets[others]), sample * move.scale)
        if ratios.max() < OUTLIER:
            break
        used = used & (np.arange(len(used)) != ratios.argmax())
    return used


def _similarity(ours: np.ndarray, theirs: np.ndarray) -> Similarity | None:
    """By least squares, or None if the points with heights lie on a line. A missing height follows the fit."""
    known = np.isfinite(theirs[:, 2])
    if known.sum() < FEWEST:
        return None
    for points in (ours[known], theirs[known]):
        spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
        if not spreads[1] > LEAST_WIDTH * spreads[0]:
            return None
    move = _umeyama(ours[known], theirs[known])
    for _ in range(0 if known.all() else 20):
        move = _umeyama(ours, np.where(np.isnan(theirs), move(as_float64(ours)).numpy(), theirs))
    return move


def _umeyama(ours: np.ndarray, theirs: np.ndarray) -> Similarity:
    a, b = ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)
    left, _, right = np.linalg.svd(b.T @ a)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    scale = max(float(np.sum(b * (a @ rotation.T)) / np.sum(a * a)), 1e-30)
    shift = theirs.mean(axis=0) - scale * rotation @ ours.mean(axis=0)
    return Similarity(as_float64(rotation), as_float64(shift), scale)


def _offsets(move: Similarity, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return move(as_float64(ours)).numpy() - theirs


def _rms(offsets: np.ndarray) -> float:
    return float(np.sqrt(np.nansum(np.square(offsets), axis=1).mean()))


def _across(residuals: list[Residual]) -> float:
    return _rms(np.array([(each.east, each.north) for each in residuals]))
