"""Where a scene's frame lies on the Earth.

A position on the Earth is a longitude and a latitude on WGS 84, in degrees, and a height in metres. Heights stay
those of whatever gave them, and are never converted between vertical datums. A drone's are above sea level at best,
which lies up to 100 m from the ellipsoid.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.similarity import Similarity, as_float64

if TYPE_CHECKING:
    import pyproj

GEOCENTRIC, GEOGRAPHIC = "EPSG:4978", "EPSG:4326"

_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84


@dataclass(frozen=True)
class Residual:
    """How far the cameras put a ground control point from where it was surveyed."""

    name: str
    east: float  # in metres
    north: float
    up: float | None  # None if it was surveyed without a height
    pixels: float  # root mean square, between its marks and where the cameras see it
    photos: int
    role: str  # "control" if it was fitted, "check" if the file holds it out, or "outlier"


@dataclass(frozen=True, eq=False)
class Georeference:
    """Places a frame on the Earth. Positions are [..., 3] in that frame, with any `origin` of a scene added."""

    crs_from_frame: Similarity
    crs: str = GEOCENTRIC  # or a projected system, whose heights are in the unit of its map
    source: str = "the camera file"  # what it was found from
    error_metres: float | None = None  # root mean square across the ground, if it was fitted
    has_heights: bool = True  # otherwise only differences of height mean anything
    residuals: tuple[Residual, ...] = field(default=(), repr=False)
    control_digest: str | None = field(default=None, repr=False)  # of the file of ground control points

    @staticmethod
    def east_north_up(longitude: float, latitude: float, height: float, **fields: Any) -> "Georeference":
        """Of a frame whose axes are metres east, north and up from a place."""
        place = np.array([longitude, latitude, height])
        return Georeference(
            Similarity(as_float64(local_axes(place).T), as_float64(to_geocentric(place))), **fields
        )

    def moved(self, new_from_old: Similarity | None) -> "Georeference":
        """For the same scene after it was moved, as by a `SceneFile.file_from_capture`."""
        if new_from_old is None:
            return self
        return replace(self, crs_from_frame=self.crs_from_frame @ new_from_old.inverse())

    def geodetic(self, positions: Tensor | np.ndarray) -> np.ndarray:
        """[..., 3] longitudes, latitudes and heights."""
        return to_geodetic(self.crs_from_frame(as_float64(positions)).numpy(), self.crs)

    def positions(self, geodetic: np.ndarray) -> np.ndarray:
        """The inverse of `geodetic`."""
        return self.crs_from_frame.inverse()(as_float64(from_geodetic(geodetic, self.crs))).numpy()

    def geocentric_from_frame(self, near: Tensor | np.ndarray) -> Similarity:
        """To Earth-centred metres. From a projected system it is exact only at the position `near`."""
        if self.crs == GEOCENTRIC:
            return self.crs_from_frame
        steps = np.r_[np.zeros((1, 3)), np.eye(3) / self.crs_from_frame.scale]
        earth = to_geocentric(self.geodetic(as_float64(near).numpy() + steps))
        left, scales, right = np.linalg.svd((earth[1:] - earth[0]).T * self.crs_from_frame.scale)
        turn = Similarity(as_float64(left @ right), scale=float(np.median(scales)))
        return replace(turn, translation=as_float64(earth[0]) - turn(as_float64(near)))

    def up(self, near: Tensor | np.ndarray) -> Tensor:
        """[3] the vertical at the position `near`, in the frame's axes."""
        return as_float64(local_axes(self.geodetic(near))[2]) @ self.geocentric_from_frame(near).rotation

    def to_json(self) -> dict[str, Any]:
        """Its fields as plain numbers and lists. They give the scene's location away."""
        residuals = [vars(each) for each in self.residuals]
        return vars(self) | {"crs_from_frame": self.crs_from_frame.matrix.tolist(), "residuals": residuals}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Georeference":
        """The inverse of `to_json`."""
        error = fields.get("error_metres")
        return Georeference(
            Similarity.from_matrix(torch.tensor(fields["crs_from_frame"], dtype=torch.float64)),
            str(fields["crs"]),
            str(fields["source"]),
            None if error is None else float(error),
            bool(fields["has_heights"]),
            tuple(Residual(**each) for each in fields.get("residuals", ())),
            fields.get("control_digest"),
        )


def to_geocentric(geodetic: np.ndarray) -> np.ndarray:
    """[..., 3] Earth-centred metres."""
    up = local_axes(geodetic)[..., 2, :]
    normal = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * up[..., 2:] ** 2)
    return up * (normal * [1, 1, 1 - _ECCENTRICITY_SQUARED] + geodetic[..., 2:])


def local_axes(geodetic: np.ndarray) -> np.ndarray:
    """[..., 3, 3] whose rows are east, north and up at each place, in geocentric axes."""
    longitude, latitude = np.radians(geodetic[..., 0]), np.radians(geodetic[..., 1])
    east = np.stack([-np.sin(longitude), np.cos(longitude), np.zeros_like(longitude)], axis=-1)
    up = np.stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)],
        axis=-1,
    )
    return np.stack([east, np.cross(up, east), up], axis=-2)


def to_geodetic(positions: np.ndarray, crs: str) -> np.ndarray:
    """[..., 3] from geocentric positions, or from those of a map: x east, y north, and a height in its unit."""
    if crs == GEOCENTRIC:
        return _converted(positions, GEOCENTRIC, "EPSG:4979")
    heights = positions[..., 2:] * height_unit(crs)
    return np.concatenate([_converted(positions[..., :2], crs, GEOGRAPHIC), heights], axis=-1)


def from_geodetic(geodetic: np.ndarray, crs: str) -> np.ndarray:
    """The inverse of `to_geodetic`."""
    if crs == GEOCENTRIC:
        return to_geocentric(geodetic)
    heights = geodetic[..., 2:] / height_unit(crs)
    return np.concatenate([_converted(geodetic[..., :2], GEOGRAPHIC, crs), heights], axis=-1)


def utm_zone(longitude: float, latitude: float) -> str:
    """The system of the UTM zone that holds a place, or of the polar grid where UTM ends."""
    if not -80 <= latitude <= 84:
        return "EPSG:5041" if latitude > 0 else "EPSG:5042"
    return f"EPSG:{(32700 if latitude < 0 else 32600) + math.floor(longitude + 180) // 6 % 60 + 1}"


@lru_cache(maxsize=32)
def map_system(crs: str) -> "pyproj.CRS":
    """The projected or geographic system that an EPSG code, a PROJ string or WKT names."""
    import pyproj  # slow to load, and few captures need it

    try:
        system = pyproj.CRS.from_user_input(crs)
    except (pyproj.exceptions.CRSError, UnicodeError):
        system = None
    if system is None or not (system.is_projected or system.is_geographic):
        raise InputError(
            f"{crs[:80]!r} is not the coordinate system of a map. Give a code such as EPSG:32633, or a PROJ string."
        )
    return system


def height_unit(crs: str) -> float:
    """In metres. Heights come in the unit of the map, such as feet, unless they have one of their own."""
    system = map_system(crs)
    has_unit = system.is_projected or len(system.axis_info) > 2
    return float(system.axis_info[-1].unit_conversion_factor) if has_unit else 1.0


def _converted(positions: np.ndarray, source: str, target: str) -> np.ndarray:
    rows = positions.reshape(-1, positions.shape[-1])
    # As lists, since pyproj takes an array of one element for a scalar, which NumPy warns of.
    columns = _transformer(source, target).transform(*(rows.T if len(rows) > 1 else rows.T.tolist()))
    return np.array(columns, float).T.reshape(positions.shape)


@lru_cache(maxsize=32)
def _transformer(source: str, target: str) -> "pyproj.Transformer":
    import pyproj

    ends: Any = (source, target)
    if source != GEOCENTRIC:
        ends = map_system(source).to_2d(), map_system(target).to_2d()
    try:
        return pyproj.Transformer.from_crs(ends[0], ends[1], always_xy=True)
    except pyproj.exceptions.ProjError:
        other = target if source == GEOGRAPHIC else source
        raise InputError(f"{other[:80]!r} is no system on the Earth. Give one such as EPSG:32633.") from None
