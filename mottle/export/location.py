"""Keeps a geo-referenced scene's place out of the files that are made for sharing.

The capture's frame is replaced by a local one, whose zero is the point of a grid that lies nearest to the scene.
The file gives the grid's spacing but not the point. Since the spacing is about the scene's radius, every place
on the Earth fits the file, and yet the capture is enough to find the point again exactly; see `restoring`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.scene_file import SceneFile, WithheldLocation
from mottle.scene.camera import Camera
from mottle.scene.earth import east_north_up, is_geocentric
from mottle.scene.edits import transform
from mottle.scene.framing import UP, estimate_frame
from mottle.scene.gaussians import FAR_FROM_ZERO
from mottle.scene.levelling import Z_UP, within
from mottle.scene.rotations import matrix_from_quaternion, quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64

LEFT_OUT = "Left out the scene's location, which its coordinates gave away. --keep-location keeps it."
KEPT = "The file keeps the scene's location: its coordinates say where it was captured."

# On a map or in geocentric coordinates. A finer grid would make a small crop of a large site slow to find.
_FINEST_GRID_METRES = 16.0


def is_located(center: Tensor, radius: float) -> bool:
    """Whether a scene lies so far from zero that its coordinates are a map's, in metres, feet or degrees."""
    return float(center.norm()) > min(max(5 * radius, 100), 1000 * radius)


def grid_for(center: Tensor, radius: float) -> float:
    spacing = 2.0 ** round(math.log2(radius))
    return max(spacing, _FINEST_GRID_METRES) if center.norm() > FAR_FROM_ZERO else spacing


def nearest_grid_point(position: Tensor, grid: float) -> Tensor:
    return (position / grid).round() * grid


def local_frame(zero: Tensor, geocentric: bool) -> Similarity:
    """Local from capture. Geocentric axes become east, north and up, since the tilt of the ground is a location."""
    rotation = east_north_up(zero) if geocentric else torch.eye(3, dtype=torch.float64)
    return Similarity(rotation, -rotation @ zero)


def without_earths_tilt(placed_from_local: Similarity) -> Similarity | None:
    """For a placement of a geocentric scene: one that says nothing of latitude and longitude, if it was level.

    It is rounded, since even the slight turn between the verticals of two neighbouring points tells the latitude.
    """
    if not within(placed_from_local.rotation @ Z_UP, as_float64(UP), 15):
        return None
    quaternion = quaternion_from_matrix(placed_from_local.rotation).round(decimals=3)
    return replace(placed_from_local, rotation=matrix_from_quaternion(quaternion))


class Shareable(NamedTuple):
    scene: SceneFile
    move: Similarity | None = None  # that it made; None if it had no location to lose
    local_from_capture: Similarity | None = None  # what was withheld. It is never written
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Site:
    """Where a whole scene lies in its capture's frame. All crops and frames of it get the same local frame."""

    center: Tensor
    radius: float
    cameras: Tensor | None  # [3] their mean position
    has_stray_cameras: bool

    @staticmethod
    def of(scene: SceneFile, cameras: Sequence[Camera]) -> "Site":
        """`cameras` are in the frame of the scene's Gaussians."""
        frame, back = estimate_frame(scene.gaussians), (scene.file_from_capture or Similarity()).inverse()
        center = back(frame.center)
        # One that was left at zero for want of a position would show how far away zero is.
        near = [
            each for each in cameras if (back(as_float64(each.position)) - center).norm() < center.norm() / 2
        ]
        middle = back(mean_position(near)) if near else None
        return Site(center, frame.radius * back.scale, middle, len(near) < len(cameras))

    def shows_in(self, scene: SceneFile) -> bool:
        """Whether the location can be read from `scene`, which is this one after any edits."""
        return self._is_in_record(scene) or self._is_in_coordinates(scene)

    def withhold(self, scene: SceneFile) -> Shareable:
        """`scene`, which is this one after any edits, with nothing left of the location."""
        if not self.shows_in(scene):
            return Shareable(scene)
        file_from_capture, withheld = scene.file_from_capture or Similarity(), scene.withheld_location
        local, geocentric = Similarity(), False
        if self._is_in_record(scene):
            grid, geocentric = grid_for(self.center, self.radius), is_geocentric(self.center)
            local = local_frame(nearest_grid_point(self.center, grid), geocentric)
            cameras = None if self.cameras is None else tuple(local(self.cameras).tolist())
            withheld = WithheldLocation(grid, geocentric, cameras)

        recorded = file_from_capture @ local.inverse()
        if self._is_in_coordinates(scene):
            recorded = replace(recorded, translation=torch.zeros(3))
        if geocentric:
            level = without_earths_tilt(recorded) if file_from_capture.turns else None
            recorded = level or Similarity(scale=recorded.scale)
        elif is_geocentric(file_from_capture(self.center)):  # an edit has set the scene on the Earth
            recorded = Similarity(scale=recorded.scale)
        move = recorded @ local @ file_from_capture.inverse()

        up = estimate_frame(scene.gaussians).up
        known = scene.gaussians.up is not None or not torch.equal(up, as_float64(UP))
        kept, notes = scene.gaussians, [LEFT_OUT]
        if self._is_in_record(scene) and (strays := self.rows_at_zero(scene)).any():
            kept, notes = kept[~strays], [*notes, strays_note(int(strays.sum()))]
        gaussians = transform(kept, move)
        if known:  # rounded for the same reason as the rotation
            gaussians = replace(gaussians, up=tuple((move.rotation @ up).round(decimals=3).tolist()))
        moved = recorded.turns or recorded.shifts or recorded.scale != 1
        shared = replace(
            scene,
            gaussians=gaussians,
            file_from_capture=recorded if moved else None,
            withheld_location=withheld,
        )
        return Shareable(shared, move, local if self._is_in_record(scene) else None, tuple(notes))

    def rows_at_zero(self, scene: SceneFile) -> Tensor:
        """[N] Point clouds often hold failed points there, and the way from the scene to those is its location."""
        gaussians, file_from_capture = scene.gaussians, scene.file_from_capture or Similarity()
        zero = (file_from_capture.translation - as_float64(gaussians.origin)).to(gaussians.means)
        return (gaussians.means - zero).norm(dim=1) < 1e-3 * float(
            self.center.norm()
        ) * file_from_capture.scale

    def _is_in_record(self, scene: SceneFile) -> bool:
        return scene.withheld_location is None and is_located(self.center, self.radius)

    def _is_in_coordinates(self, scene: SceneFile) -> bool:
        file_from_capture = scene.file_from_capture or Similarity()
        return is_located(file_from_capture(self.center), self.radius * file_from_capture.scale)


def strays_note(count: int) -> str:
    return f"Dropped {count:,} stray Gaussians at the zero of the capture's coordinates."


def mean_position(cameras: Sequence[Camera]) -> Tensor:
    return torch.stack([as_float64(camera.position) for camera in cameras]).mean(dim=0)
