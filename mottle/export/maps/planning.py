"""Chooses a map's coordinate system, its extent and the size of its pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.export.maps.coverage import Coverage
from mottle.export.maps.frames import MapFrame, check_map_system
from mottle.scene.camera import Camera, Vector
from mottle.scene.earth import is_projected
from mottle.scene.framing import NORTH, Frame, estimate_frame, with_up
from mottle.scene.gaussians import Gaussians, unit_direction
from mottle.scene.georeference import Georeference, map_system, utm_zone
from mottle.scene.levelling import Z_UP
from mottle.scene.similarity import as_float64
from mottle.scene.sky import without_sky

MAX_PIXELS = 20_000_000_000
_SAMPLE_SIZE = 50_000
_STRAYS = 0.0002  # of the Gaussians, beyond each edge of the map
_LEAST_DIP = math.sin(math.radians(15))
_ROUGH = 0.05  # of the site's radius, as the error of its placement
_SAME_PLACE = 100.0  # metres; coordinates that a system gives to within this are that system's


class Grid(NamedTuple):
    """In the map's units. Rows run from north to south."""

    west: float
    north: float
    pixel: float
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class MapPlan:
    gaussians: Gaussians  # static, without the sky, on the CPU
    frame: MapFrame
    grid: Grid
    coverage: Coverage | None  # None without cameras
    ground_sample: float  # of the photos, in the scene's units
    notes: list[str]

    @property
    def gsd(self) -> float:
        """The side of a pixel in metres."""
        return self.grid.pixel / self.frame.metre


def check_request(gsd: float | None, crs: str | None, up: Vector | None) -> None:
    if up is not None:
        unit_direction(up)
        if crs is not None:
            raise InputError("--up draws a scene in its own coordinates, and --crs in a map's. Give one.")
    if gsd is not None and not 0 < gsd < math.inf:
        raise InputError(
            f"--gsd {gsd:g} is the side of a pixel in metres. Give a positive number, such as 0.05."
        )
    if crs is not None:
        check_map_system(crs)


def plan_map(
    gaussians: Gaussians,
    cameras: Sequence[Camera] = (),
    georeference: Georeference | None = None,
    *,
    gsd: float | None = None,
    crs: str | None = None,
    up: Vector | None = None,
    device: torch.device | str = "cpu",
) -> MapPlan:
    """For a static scene, with the `cameras` that it was trained on and its `georeference`, all in one frame.

    With `up` the scene is seen from that side, as a facade may be, and is not placed on the Earth.
    """
    check_request(gsd, crs, up)
    gaussians = without_sky(gaussians.to("cpu"), cameras)
    if not (finite := gaussians.finite_rows()).all():
        gaussians = gaussians[finite]
    if not len(gaussians):
        raise InputError("It has no Gaussians.")
    sample = gaussians[:: len(gaussians) // _SAMPLE_SIZE + 1]
    sample = sample[sample.opacities >= min(float(sample.opacities.median()), 0.1)]
    points, coverage = sample.means.double() + as_float64(sample.origin), None
    if cameras:
        coverage = Coverage(gaussians, cameras, points, torch.device(device))
        if not (seen := coverage(points)).any():
            raise InputError(
                "No two of its cameras see the same part of it. Give the capture that it was trained on."
            )
        sample, points = sample[seen], points[seen]
    # Training leaves Gaussians about as large as a pixel of the photos.
    ground_sample = coverage.ground_sample if coverage else float(sample.scales.median(dim=1).values.median())

    notes: list[str] = []
    center = points.median(dim=0).values
    found = replace(estimate_frame(sample, cameras), center=center)
    if up is None:
        radius = float((points - center).norm(dim=1).quantile(0.99)) or 1.0
        frame = _frame(found, radius, georeference, crs, notes)
    else:
        vertical = as_float64(unit_direction(up))
        frame = MapFrame.level(with_up(found, vertical, as_float64(NORTH) if vertical[2] == 1 else found.up))
    if cameras and _mean_direction(cameras) @ frame.rotation[2] > -_LEAST_DIP:
        notes.append(
            "Its photos hardly look down on it. If this is the wrong side, choose another with --up."
        )
    if gsd is None:
        gsd = float(f"{ground_sample * float(frame.units[0]) / frame.metre:.2g}")
    flat, spread = frame.flat(points), 2 * sample.scales.amax(dim=1, keepdim=True).double()
    spread = spread.clamp_max(spread.quantile(0.9)) if coverage else spread
    low, high = (flat - spread).quantile(_STRAYS, dim=0), (flat + spread).quantile(1 - _STRAYS, dim=0)
    corners = frame.origin + frame.units * torch.stack([low, high])
    return MapPlan(gaussians, frame, _grid(corners, gsd, frame.metre), coverage, ground_sample, notes)


def _mean_direction(cameras: Sequence[Camera]) -> Tensor:
    return torch.stack([as_float64(camera.camera_from_world[2, :3]) for camera in cameras]).mean(dim=0)


def _frame(
    found: Frame, radius: float, georeference: Georeference | None, crs: str | None, notes: list[str]
) -> MapFrame:
    center = found.center
    as_given = (
        crs and is_projected(center) and MapFrame.level(replace(found, up=Z_UP, north=as_float64(NORTH)), crs)
    )
    if georeference is None:
        if as_given:
            notes.append(f"The scene's coordinates are taken to be those of {map_system(crs or '').name}.")
            return as_given
        if crs:
            raise InputError(
                "Nothing says where it lies on the Earth, so --crs cannot apply. Give a run or --data whose photos "
                "have GPS or ground control points, or leave --crs out."
            )
        notes.append(
            "Nothing says where the scene lies on the Earth, so the map is in the scene's own units."
        )
        return MapFrame.level(found)

    longitude, latitude, _ = georeference.geodetic(center)
    frame = MapFrame.on_earth(georeference, crs or utm_zone(longitude, latitude), center, radius)
    if (
        as_given
        and georeference.source == "GPS"
        and (frame.origin - center)[:2].norm() < _SAME_PLACE * frame.metre
    ):
        notes.append(
            "The scene's coordinates are those of this system already, and are trusted above the GPS."
        )
        return as_given
    error = georeference.error_metres
    notes.append(
        f"Placed by {georeference.source}" + ("." if error is None else f", fitted within {error:.2f} m.")
    )
    if error and error > _ROUGH * radius * float(frame.units[0]) / frame.metre:
        notes.append(
            "That is rough for a site of this size, so the map may be tilted, turned or off in scale."
        )
    if georeference.source == "GPS":
        notes.append(
            "GPS can be off by metres across the ground, and by tens of metres in height."
            if georeference.has_heights
            else "The photos have no altitudes, so heights count from the cameras."
        )
    return frame


def _grid(corners: Tensor, gsd: float, metre: float) -> Grid:
    """Its edges are multiples of the pixel, so that maps of one site with the same pixels line up."""
    (west, south, _), (east, north, _) = corners.tolist()
    pixel = gsd * metre
    if not max((east - west) / pixel, 1) * max((north - south) / pixel, 1) <= MAX_PIXELS:
        raise InputError(
            f"It spans {(east - west) / metre:.4g} by {(north - south) / metre:.4g} m, which at {gsd:g} m a pixel is "
            f"over {MAX_PIXELS:,} pixels. Raise --gsd, or keep a part with `mottle edit --crop`."
        )
    if pixel > max(east - west, north - south):
        raise InputError(f"It is smaller than one pixel of {gsd:g} m. Lower --gsd, or leave it out.")
    left, top = math.floor(west / pixel), math.ceil(north / pixel)
    width, height = math.ceil(east / pixel) - left, top - math.floor(south / pixel)
    return Grid(left * pixel, top * pixel, pixel, max(width, 1), max(height, 1))
