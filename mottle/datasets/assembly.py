"""What every reader ends with: calibrations are fitted to their photos and bad points dropped."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mottle.datasets.capture import View
from mottle.datasets.finding import PhotoFile
from mottle.datasets.lens import Calibration, widest_pinhole
from mottle.datasets.notes import counted, listed
from mottle.errors import InputError
from mottle.scene.camera import Camera

Points = tuple[np.ndarray, np.ndarray]  # float64 positions [P, 3] and uint8 colours [P, 3]


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo with the camera that its capture records, perhaps for another size of it."""

    name: str
    photo: PhotoFile
    camera_from_world: np.ndarray  # [4, 4] float64, rigid, OpenCV axes
    calibration: Calibration


def views_from_shots(shots: list[Shot], source: Path, notes: list[str]) -> list[View]:
    """Views sorted by name, each with a pinhole camera of its photo's size."""
    if repeated := [name for name, count in Counter(shot.name for shot in shots).items() if count > 1]:
        raise InputError(f"{source} has several cameras for {listed(repeated)}; keep one for each photo.")
    shots = sorted(shots, key=lambda shot: shot.name)
    views = [_view(shot, source) for shot in shots]
    sizes = [
        (f"{shot.calibration.width}x{shot.calibration.height}", f"{view.camera.width}x{view.camera.height}")
        for shot, view in zip(shots, views, strict=True)
    ]
    if scaled := [f"from {calibrated} to {actual}" for calibrated, actual in sizes if calibrated != actual]:
        notes.append(
            f"Scaled the calibration to fit {counted(len(scaled), 'photo')}: {listed(sorted(set(scaled)))}."
        )
    if askew := [view.name for view in views if _far_off_center(view.camera)]:
        notes.append(
            f"The principal point is far from the centre of {listed(askew)}. "
            "Unless these are crops, the calibration is for photos of another size."
        )
    if turned := sum(view.turned for view in views):
        notes.append(f"Applied the EXIF rotation of {counted(turned, 'photo')}, as the calibration requires.")
    if distorted := sum(view.lens is not None for view in views):
        notes.append(f"Lens distortion is removed from {counted(distorted, 'photo')} on loading.")
    return views


def _view(shot: Shot, source: Path) -> View:
    photo, calibration = shot.photo, shot.calibration
    turned = not _same_shape(calibration, photo.width, photo.height)
    if turned and not (photo.sideways and _same_shape(calibration, photo.height, photo.width)):
        raise InputError(
            f"{photo.path} is {photo.width}x{photo.height}, but {source} calibrates it at "
            f"{calibration.width}x{calibration.height}, another shape. Use the photos that the cameras were "
            "solved from: they may be resized, but not cropped or rotated."
        )
    width, height = (photo.height, photo.width) if turned else (photo.width, photo.height)
    calibration = calibration.resized(width, height)
    lens = calibration if any(calibration.distortion) else None
    pinhole = calibration if lens is None else widest_pinhole(lens)
    if pinhole is None:
        raise InputError(
            f"{source} gives {shot.name} a lens that cannot be undistorted ({calibration.distortion}, "
            f"principal point {calibration.cx:g}, {calibration.cy:g}). Solve the cameras again."
        )
    pose = torch.from_numpy(shot.camera_from_world)
    camera = Camera(pose, pinhole.fx, pinhole.fy, pinhole.cx, pinhole.cy, width, height)
    return View(shot.name, photo.path, camera, lens, turned)


def _far_off_center(camera: Camera) -> bool:
    return max(abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5)) > 0.25


def _same_shape(calibration: Calibration, width: int, height: int) -> bool:
    """Whether one scale factor gives both sides, each rounded up or down at the smaller size."""
    (w, h), (big_w, big_h) = sorted([(width, height), (calibration.width, calibration.height)])
    return abs(w * big_h - h * big_w) < big_w + big_h


def no_points() -> Points:
    return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)


def finite_points(points: Points, source: Path, notes: list[str]) -> Points:
    positions, colors = points
    keep = np.isfinite(positions).all(axis=1)
    if dropped := int((~keep).sum()):
        notes.append(f"Dropped {counted(dropped, 'point')} of {source.name} with no finite position.")
    return positions[keep], colors[keep]
