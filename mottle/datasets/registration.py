"""Makes sure that a capture's points are in the coordinate system of its cameras."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mottle.datasets.capture import Capture, View
from mottle.datasets.geodesy import DeclaredSystem, are_degrees, conversions
from mottle.errors import InputError

ENOUGH_CAMERAS, ENOUGH_POINTS = 5, 10  # to tell their shape
_SPECK = 0.002  # of the field of view; no cloud of the scene itself looks so small from the nearest camera
_FAR = 1e5  # metres or more, as between the origins of two systems for the Earth


def in_one_system(capture: Capture) -> Capture:
    """`capture` with its points converted or left out if need be. Cameras that are placed in degrees are refused."""
    sample, views, cameras = _samples(capture.points, capture.views)
    width = np.ptp(cameras[:, :2], axis=0).max()
    if len(cameras) >= ENOUGH_CAMERAS and np.abs(cameras[0, :2]).max() > 1000 * width and _is_needle(cameras):
        raise InputError(
            f"The cameras of {capture.path} are placed by longitude and latitude, which are no lengths. "
            "Export them in a local or projected coordinate system, in metres."
        )
    # A solver's own points are trusted, unless they are plainly in another system.
    if len(sample) >= ENOUGH_POINTS and (_is_needle(sample) or _is_far(sample, cameras)):
        points = registered(capture.points, capture.views, "the capture's point cloud", capture.notes)
        points = capture.points[:0] if points is None else points
        return replace(capture, points=points, point_colors=capture.point_colors[: len(points)])
    if len(sample) >= 100 and 50 * _in_view(sample, views).sum() <= len(sample):
        capture.notes.append(
            "The cameras see hardly any of the points. Are both in the same coordinate system?"
        )
    return capture


def registered(
    positions: np.ndarray,
    views: Sequence[View],
    name: str,
    notes: list[str],
    known: DeclaredSystem | None = None,
) -> np.ndarray | None:
    """The points of `name` as they are, or converted to suit the cameras, or None with a note that says why."""
    if not len(positions):
        return None
    sample, views, cameras = _samples(positions, views)
    if (cause := _mismatch(sample, views, cameras)) is None:
        return positions
    try:
        with np.errstate(all="ignore"):  # in the wrong system, numbers convert to infinity
            for system, convert in conversions(sample, cameras, known):
                tried = convert(sample)
                # Metres that are taken for degrees spread over the globe, where some camera sees them.
                is_near = np.quantile(np.linalg.norm(tried - np.median(cameras, axis=0), axis=1), 0.9) < _FAR
                if is_near and np.isfinite(tried).all() and _mismatch(tried, views, cameras) is None:
                    notes.append(f"Converted {name} from {system}, to suit the cameras.")
                    converted = convert(positions)
                    return np.where(np.isfinite(converted).all(axis=1, keepdims=True), converted, tried[0])
    except InputError as error:
        cause = str(error)
    notes.append(
        f"Left out {name}, since {cause}. Export the points in the same coordinate system as the cameras."
    )
    return None


def _samples(points: np.ndarray, views: Sequence[View]) -> tuple[np.ndarray, Sequence[View], np.ndarray]:
    """Some of the points, some of the views, and the positions of those."""
    views = views[:: len(views) // 500 + 1]
    return (
        points[:: len(points) // 2000 + 1],
        views,
        np.stack([view.camera.position.numpy() for view in views]),
    )


def _mismatch(points: np.ndarray, views: Sequence[View], cameras: np.ndarray) -> str | None:
    """Why `points` cannot be those of the scene. Being in view is not enough: a drone sees the Earth's centre."""
    if len(points) >= ENOUGH_POINTS and _is_needle(points):
        return "its points are in degrees, and nothing says where on the Earth the cameras are"
    seen = points[_in_view(points, views)]
    if 50 * len(seen) <= len(points):
        return "the cameras see hardly any of its points"
    distance = np.linalg.norm(cameras - np.median(seen, axis=0), axis=1).min()
    size = np.linalg.norm(np.subtract(*np.quantile(seen, (0.98, 0.02), axis=0)))
    field = min(view.camera.width / view.camera.fx for view in views)
    is_speck = len(seen) >= ENOUGH_POINTS and 0 < size < _SPECK * field * distance
    if is_speck or _is_far(seen, cameras):
        return f"its points are a speck {distance:,.0f} units from the cameras"
    return None


def _is_far(points: np.ndarray, cameras: np.ndarray) -> bool:
    """Far beyond the size of the cloud, and of the cameras' path."""
    distance = np.linalg.norm(points - np.median(cameras, axis=0), axis=1).min()
    size = np.subtract(*np.quantile(points, (0.98, 0.02), axis=0)).max()
    return bool(distance > max(_FAR, 100 * np.ptp(cameras, axis=0).max(), 20 * size))


def _is_needle(positions: np.ndarray) -> bool:
    """As degrees are that come with heights in metres."""
    return bool(
        are_degrees(positions) and np.ptp(positions[:, 2]) > 50 * np.ptp(positions[:, :2], axis=0).max()
    )


def _in_view(points: np.ndarray, views: Sequence[View]) -> np.ndarray:
    seen = np.zeros(len(points), bool)
    for view in views:
        camera, pose = view.camera, view.camera.camera_from_world.numpy()
        x, y, z = (points @ pose[:3, :3].T + pose[:3, 3]).T
        x, y = camera.fx * x + camera.cx * z, camera.fy * y + camera.cy * z
        seen |= (x > 0) & (x < camera.width * z) & (y > 0) & (y < camera.height * z)
    return seen
