"""Chooses the pinhole views that stand for a photo: one for most lenses, several for very wide ones."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from mottle.datasets.lens import Calibration, rays_at, reach
from mottle.datasets.projections import Distortion, Panorama

MIN_ZOOM = 0.75  # a wider view of a barrel-distorted photo would spend too many pixels on its rim
SLIGHT_ZOOM = 1.01  # up to this, either way, a view keeps the size of its photo and has no empty corners
MAX_ZOOM = 4.0  # a lens that needs more was calibrated wrongly
WIDE = math.radians(60)  # from the axis; a pinhole magnifies fourfold there
ENOUGH = 0.85  # of a wide photo's area; if one view shows less, the photo is cut into several
ROUND = math.radians(75)  # a fisheye that sees this far along its short side has dark corners
NARROW = math.radians(50)  # and one that sees less than this is covered by two views

Aim = tuple[float, float]  # radians to the right of the lens's axis, and then down

_QUARTER = math.pi / 2
_CUBE = {"front": (0.0, 0.0), "right": (_QUARTER, 0.0), "back": (math.pi, 0.0), "left": (-_QUARTER, 0.0)}
_CUBE |= {"up": (0.0, -_QUARTER), "down": (0.0, _QUARTER)}
_AROUND = np.linspace(0, math.tau, 512, endpoint=False)
_SIDE, _ENDS = np.linspace(0, 1, 64, endpoint=False), np.repeat([0.0, 1.0], 64)
_FRAME = np.stack(  # once around the unit square
    [np.r_[_SIDE, _ENDS[64:], 1 - _SIDE, _ENDS[:64]], np.r_[_ENDS[:64], _SIDE, _ENDS[64:], 1 - _SIDE]]
)


@dataclass(frozen=True)
class Pinhole:
    calibration: Calibration
    aim: Aim = (0.0, 0.0)
    label: str = ""  # tells apart the views of one photo


@dataclass(frozen=True)
class Undistortion:
    lens: Calibration  # as given, but with the circle of a round picture
    pinholes: tuple[Pinhole, ...]
    coverage: float  # the share of the photo's area that they show


def lens_from_view(aim: Aim) -> np.ndarray:
    """[3, 3] the rotation of a view that is aimed away from its lens's axis."""
    (cos_yaw, cos_pitch), (sin_yaw, sin_pitch) = np.cos(aim), np.sin(aim)
    yaw = np.array([[cos_yaw, 0, sin_yaw], [0, 1, 0], [-sin_yaw, 0, cos_yaw]])
    return yaw @ np.array([[1, 0, 0], [0, cos_pitch, sin_pitch], [0, -sin_pitch, cos_pitch]])


def rays_through(pinhole: Pinhole, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[3, ...] the rays through pixel coordinates of a view, in its lens's frame."""
    c = pinhole.calibration
    rays = np.stack(np.broadcast_arrays((x - c.cx) / c.fx, (y - c.cy) / c.fy, np.ones(())))
    return np.einsum("ij,j...->i...", lens_from_view(pinhole.aim), rays) if any(pinhole.aim) else rays


@lru_cache(maxsize=256)
def plan_views(lens: Calibration) -> Undistortion | None:
    """The views for photos from `lens`, or None if it is too odd to have any."""
    if lens.is_pinhole:
        return Undistortion(lens, (Pinhole(lens),), 1.0)
    if isinstance(lens.projection, Panorama):
        return Undistortion(lens, _cut(lens, _CUBE, 1.0, lens.fx), 1.0)
    across, down, farthest = _half_angles(lens)
    is_wide = farthest > WIDE and not isinstance(lens.projection, Distortion)
    if is_wide and lens.circle is None and min(across, down) > ROUND:
        lens = replace(lens, circle=min(lens.height / lens.width, 1) / 2)
    single, plan = widest_pinhole(lens), None
    if single is not None:
        single = _at_own_focal_length(single, single.fx / lens.fx / _magnification(lens))
        plan = Undistortion(lens, (Pinhole(single),), _area(lens, _within_reach(lens, _outline(single))))
    if not is_wide or (plan and plan.coverage >= ENOUGH):
        return plan

    if min(across, down) > NARROW:
        aims, span = _CUBE, 1.0
    elif across > down:
        aims, span = {"left": (-across / 2, 0.0), "right": (across / 2, 0.0)}, 2.0
    else:
        aims, span = {"up": (0.0, -down / 2), "down": (0.0, down / 2)}, 2.0
    pinholes = _cut(lens, aims, span, min(lens.fx, lens.fy) * _magnification(lens))
    return (
        Undistortion(lens, pinholes, _area(lens, rays_at(reach(lens.projection), _AROUND)))
        if pinholes
        else plan
    )


def longest_side(lens: Calibration) -> int:
    """Of any view of a photo from `lens`."""
    plan = plan_views(lens)
    sizes = [pinhole.calibration for pinhole in plan.pinholes] if plan else [lens]
    return max(max(size.width, size.height) for size in sizes)


def widest_pinhole(lens: Calibration) -> Calibration | None:
    """The widest pinhole camera with the same size and principal point that sees nothing outside the photo.

    None if there is no such camera within MAX_ZOOM.
    """
    scale = _magnification(lens)

    def zoomed(zoom: float) -> Calibration:
        focal = lens.fx * scale * zoom, lens.fy * scale * zoom
        return Calibration(*focal, lens.cx, lens.cy, lens.width, lens.height)

    def fills(zoom: float) -> bool:
        return bool(lens.look(_outline(zoomed(zoom)))[2].all())

    if not fills(MAX_ZOOM):
        return None
    wide, narrow = MIN_ZOOM, MAX_ZOOM
    while narrow - wide > 1e-5:
        middle = (wide + narrow) / 2
        wide, narrow = (wide, middle) if fills(middle) else (middle, narrow)
    return zoomed(narrow)


def _at_own_focal_length(widest: Calibration, zoom: float) -> Calibration:
    """Zooming in would lose the photo's rim, and zooming out the detail at its centre."""
    if zoom > SLIGHT_ZOOM:  # the corners stay empty, and are ignored
        return replace(widest, fx=widest.fx / zoom, fy=widest.fy / zoom)
    if zoom < 1 / SLIGHT_ZOOM:
        return widest.resized(round(widest.width / zoom), round(widest.height / zoom))
    return widest


def _magnification(lens: Calibration) -> float:
    """The focal length at the centre of the photo over the stated one. Most lens models make it 1."""
    x, _ = lens.project(rays_at(np.array([1e-3, 2e-3]), 0.0))
    slope = float(x[1] - x[0]) / 1e-3 / lens.fx
    return round(slope, 2) if 0.1 < slope < 10 else 1.0


def _half_angles(lens: Calibration) -> tuple[float, float, float]:
    """How far from its axis the photo sees: across, down, and at most."""
    angles = np.linspace(0, _QUARTER, 181)[:, None]
    corner = math.atan2(lens.height, lens.width)
    azimuths = np.array([0, _QUARTER, corner, -corner])
    seen = lens.look(rays_at(angles, np.r_[azimuths, azimuths + math.pi]))[2]
    limits = (angles * seen).max(axis=0).reshape(2, 4).max(axis=0)
    return float(limits[0]), float(limits[1]), float(limits.max())


def _outline(pinhole: Calibration) -> np.ndarray:
    return rays_through(Pinhole(pinhole), _FRAME[0] * pinhole.width, _FRAME[1] * pinhole.height)


def _within_reach(lens: Calibration, rays: np.ndarray) -> np.ndarray:
    angles = np.arctan2(np.hypot(rays[0], rays[1]), rays[2])
    return rays_at(np.minimum(angles, reach(lens.projection)), np.arctan2(rays[1], rays[0]))


def _area(lens: Calibration, outline: np.ndarray) -> float:
    """The share of the photo that is picture and lies within a loop of rays."""
    x, y = (np.nan_to_num(values).clip(-1e12, 1e12) for values in lens.project(outline))
    x, y = x - lens.width / 2, y - lens.height / 2
    if lens.circle is not None:
        pull = np.minimum(1, lens.circle * lens.width / np.maximum(np.hypot(x, y), 1e-9))
        x, y = x * pull, y * pull
    x, y = (x / lens.width).clip(-0.5, 0.5), (y / lens.height).clip(-0.5, 0.5)
    return min(1.0, abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2)


def _cut(lens: Calibration, aims: dict[str, Aim], span: float, focal: float) -> tuple[Pinhole, ...]:
    """A view for each aim, within a tangent of `span`, cropped to what the photo shows nearest to it."""
    edges = np.linspace(-span, span, 129)
    cells = (edges[1:] + edges[:-1]) / 2
    axes = np.stack([lens_from_view(aim)[:, 2] for aim in aims.values()])
    focal = min(focal, max(lens.width, lens.height))  # so that no calibration asks for huge views
    pinholes = []
    for index, (label, aim) in enumerate(aims.items()):
        rays = rays_through(Pinhole(Calibration(1, 1, 0, 0, 1, 1), aim), cells, cells[:, None])
        own = lens.look(rays)[2] & (np.einsum("ai,i...->a...", axes, rays).argmax(axis=0) == index)
        if own.mean() < 0.01:
            continue
        (left, right), (top, bottom) = (_bounds(edges, own.any(axis=axis)) for axis in (0, 1))
        width, height = max(1, round((right - left) * focal)), max(1, round((bottom - top) * focal))
        fx, fy = width / (right - left), height / (bottom - top)
        pinholes.append(Pinhole(Calibration(fx, fy, -left * fx, -top * fy, width, height), aim, label))
    return tuple(pinholes)


def _bounds(edges: np.ndarray, filled: np.ndarray) -> tuple[float, float]:
    """From half a cell before the first filled cell to half a cell after the last, within the edges."""
    indices, half = np.flatnonzero(filled), (edges[1] - edges[0]) / 2
    low, high = edges[indices[0]] - half, edges[indices[-1] + 1] + half
    return float(max(low, edges[0])), float(min(high, edges[-1]))
