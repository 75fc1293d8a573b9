"""What every reader ends with: calibrations are fitted to their photos, which become pinhole views."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mottle.datasets.capture import Mask, PhotoLamp, View
from mottle.datasets.finding import PhotoHeader, portable
from mottle.datasets.images import same_shape
from mottle.datasets.lens import Calibration, reach
from mottle.datasets.notes import counted, listed
from mottle.datasets.pinholes import Undistortion, lens_from_view, plan_views
from mottle.datasets.points import MAX_COORDINATE
from mottle.datasets.projections import Panorama
from mottle.errors import InputError
from mottle.scene.camera import Camera

MAX_SKEW = 0.01  # how far a pose may be from a scaled rotation; enough for three printed decimals


@dataclass(frozen=True, eq=False)
class PosedPhoto:
    """A photo with the camera that its capture records, perhaps for another size of it."""

    name: str
    photo: PhotoHeader
    camera_from_world: np.ndarray  # [4, 4] float64, rigid, OpenCV axes
    calibration: Calibration
    mask: Mask | None = None
    time: float | None = None  # in the capture's own unit; see timing.py
    rig_camera: str | None = None
    frame: int | None = None  # if `photo` is a video
    depth: Path | None = None
    lamp: PhotoLamp | None = None


def pose_from_axes(axes: np.ndarray, position: np.ndarray, where: str) -> np.ndarray:
    """Camera from world, given the camera's right, down and forward as columns; `where` names the matrix."""
    if not (np.abs(np.c_[axes, position]) < MAX_COORDINATE).all():
        raise InputError(f"{where} that is not finite, or absurdly large. Export the cameras again.")
    # A scaled camera object sees the same picture, so keep the rotation nearest to its axes.
    left, scales, right = np.linalg.svd(axes)
    rotation = left @ right
    if not scales[2] > (1 - MAX_SKEW) * scales[0] or np.linalg.det(rotation) < 0:
        raise InputError(
            f"{where} that is mirrored, sheared or unevenly scaled. "
            "Export the cameras with a rotation and a translation only."
        )
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.T, -rotation.T @ position
    return pose


def views_from_photos(shots: list[PosedPhoto], source: Path, notes: list[str]) -> list[View]:
    """Pinhole views sorted by name: one for each photo, or several if its lens is very wide."""
    _refuse_repeats((shot.name for shot in shots), source)
    shots = sorted(shots, key=lambda shot: shot.name)
    turns = [_needs_turning(shot, source) for shot in shots]
    plans = [_plan(shot, turned, source) for shot, turned in zip(shots, turns, strict=True)]
    rig = len({shot.rig_camera for shot in shots}) > 1
    views = [view for each in zip(shots, plans, turns, strict=True) for view in _views(*each, rig=rig)]
    _refuse_repeats((view.name for view in views), source)

    sizes = [
        (f"{shot.calibration.width}x{shot.calibration.height}", f"{plan.lens.width}x{plan.lens.height}")
        for shot, plan in zip(shots, plans, strict=True)
    ]
    if scaled := [f"from {calibrated} to {actual}" for calibrated, actual in sizes if calibrated != actual]:
        notes.append(
            f"Scaled the calibration to fit {counted(len(scaled), 'photo')}: {listed(sorted(set(scaled)))}."
        )
    if askew := [shot.name for shot in shots if _far_off_center(shot.calibration)]:
        notes.append(
            f"The principal point is far from the centre of {listed(askew)}. "
            "Unless these are crops, the calibration is for photos of another size."
        )
    if any(turns):
        notes.append(
            f"Applied the EXIF rotation of {counted(sum(turns), 'photo')}, as the calibration requires."
        )
    notes += _lens_notes(plans)
    notes += _color_notes(shots)
    return sorted(views, key=lambda view: view.name)


def _refuse_repeats(names: Iterable[str], source: Path) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has several cameras for {listed(repeated)}; keep one for each photo.")


def _needs_turning(shot: PosedPhoto, source: Path) -> bool:
    photo, size = shot.photo, (shot.calibration.width, shot.calibration.height)
    if same_shape(size, (photo.width, photo.height)):
        return False
    if photo.sideways and same_shape(size, (photo.height, photo.width)):
        return True
    raise InputError(
        f"{photo.path} is {photo.width}x{photo.height}, but {source} calibrates it at {size[0]}x{size[1]}, "
        "another shape. Use the photos that the cameras were solved from: they may be resized, but not "
        "cropped or rotated."
    )


def _plan(shot: PosedPhoto, turned: bool, source: Path) -> Undistortion:
    size = shot.photo.width, shot.photo.height
    lens = shot.calibration.resized(*(size[::-1] if turned else size))
    if plan := plan_views(lens):
        return plan
    raise InputError(
        f"{source} gives {shot.name} a lens that cannot be undistorted ({lens.projection}, "
        f"principal point {lens.cx:g}, {lens.cy:g}). Solve the cameras again."
    )


def _views(shot: PosedPhoto, plan: Undistortion, turned: bool, *, rig: bool) -> Iterable[View]:
    stem, suffix = posixpath.splitext(shot.name)
    rig_camera = portable(shot.rig_camera) if rig and shot.rig_camera else None
    lens = None if plan.lens.is_pinhole else plan.lens
    for pinhole in plan.pinholes:
        pose, c = shot.camera_from_world.copy(), pinhole.calibration
        if any(pinhole.aim):
            pose[:3] = lens_from_view(pinhole.aim).T @ pose[:3]
        camera = Camera(torch.from_numpy(pose), c.fx, c.fy, c.cx, c.cy, c.width, c.height, time=shot.time)
        name, whole = (f"{stem}.{pinhole.label}{suffix}", shot.name) if pinhole.label else (shot.name, None)
        yield View(
            name,
            shot.photo.path,
            camera,
            lens,
            turned,
            shot.mask,
            whole,
            pinhole.aim,
            rig_camera,
            shot.frame,
            shot.depth,
            lamp=shot.lamp,
        )


def _far_off_center(lens: Calibration) -> bool:
    return max(abs(lens.cx / lens.width - 0.5), abs(lens.cy / lens.height - 0.5)) > 0.25


def _color_notes(shots: list[PosedPhoto]) -> Iterable[str]:
    if spaces := [shot.photo.color_space for shot in shots if shot.photo.color_space]:
        names = listed(sorted(set(spaces)))
        yield f"The colours of {counted(len(spaces), 'photo')} are converted to sRGB, from {names}."
    if damaged := [shot.name for shot in shots if shot.photo.bad_profile]:
        yield f"The colour profile of {listed(damaged)} cannot be read, so the colours are taken to be sRGB."


def _lens_notes(plans: list[Undistortion]) -> Iterable[str]:
    if single := [plan for plan in plans if not plan.lens.is_pinhole and not plan.pinholes[0].label]:
        lost = 1 - min(plan.coverage for plan in single)
        note = f"Lens distortion is removed from {counted(len(single), 'photo')} on loading"
        yield (
            f"{note}, which loses up to {lost:.1%} of a photo's area at the rim."
            if lost >= 0.001
            else f"{note}."
        )
    if cut := [plan for plan in plans if plan.pinholes[0].label]:
        worst = min(cut, key=lambda plan: plan.coverage)
        views = counted(sum(len(plan.pinholes) for plan in cut), "pinhole view")
        note = f"Cut {counted(len(cut), 'fisheye or 360 photo')} into {views}, "
        if isinstance(worst.lens.projection, Panorama) or worst.coverage > 0.999:
            yield note + "which cover the whole field of view."
        else:
            limit = f"a field of view of {2 * math.degrees(reach(worst.lens.projection)):.0f} degrees"
            limit += "" if worst.lens.circle is None else " or outside the round picture"
            yield (
                note + f"which leave out what lies beyond {limit}: up to {1 - worst.coverage:.0%} of a photo."
            )
