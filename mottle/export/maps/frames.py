"""Lays a scene flat on a map.

A map is no rigid copy of the ground: its north turns, its scale changes, and level ground curves away from a plane by
8 cm in the first kilometre. So Gaussians are turned as a whole, and each centre is then moved to its exact place.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.scene.framing import Frame
from mottle.scene.georeference import Georeference, from_geodetic, height_unit, map_system
from mottle.scene.similarity import as_float64

_MOST_STRETCH = 0.05  # of a map's scale in one direction over another; splats are not stretched to match
_TRUE_SCALE = 0.01  # a map whose scale is off by less, as UTM's is, gets pixels of exactly the size asked for


@dataclass(frozen=True, eq=False)
class MapFrame:
    """Flat positions are east, north and up from `center` on the map, in the scene's units. Tensors are float64."""

    center: Tensor  # [3] in the scene's world
    rotation: Tensor  # [3, 3] flat from the scene's axes
    bend: Tensor  # [9, 3] what the `_terms` of a position from the centre add to it, in flat axes
    origin: Tensor  # [3] the centre's easting, northing and height
    units: Tensor  # [3] of the map, in one of the scene's
    crs: str | None = None
    metre: float = 1.0  # on the map; without a system, lengths are taken to be metres

    @staticmethod
    def level(frame: Frame, crs: str | None = None) -> "MapFrame":
        """For a scene with no geo-reference. If +Z is up, the map has the scene's own coordinates."""
        ahead = frame.forward if frame.north is None else frame.north
        rotation = torch.stack([torch.linalg.cross(ahead, frame.up), ahead, frame.up])
        nothing, same = as_float64(np.zeros((9, 3))), as_float64([1, 1, 1])
        metre = 1 / height_unit(crs) if crs else 1.0
        return MapFrame(frame.center, rotation, nothing, rotation @ frame.center, same, crs, metre)

    @staticmethod
    def on_earth(georeference: Georeference, crs: str, center: Tensor, radius: float) -> "MapFrame":
        """It is exact to a millimetre within `radius` of `center`, for a site of some kilometres."""
        offsets = as_float64(list(product((-1, -0.5, 0, 0.5, 1), repeat=3))) * radius
        mapped = as_float64(from_geodetic(georeference.geodetic(center + offsets), crs))
        name = map_system(crs).name
        if not mapped.isfinite().all():
            raise InputError(f"The scene lies outside {name}. Choose another --crs, or leave it out.")
        origin = mapped[len(mapped) // 2]
        scaling = as_float64([radius] * 3 + [radius**2] * 6)[:, None]
        fit = as_float64(np.linalg.lstsq(_terms(offsets / radius), mapped - origin, rcond=None)[0]) / scaling
        slopes = fit[:3].T
        most, least = torch.linalg.svdvals(slopes[:2]).tolist()
        if most > (1 + _MOST_STRETCH) * least or slopes.det() < 0:
            raise InputError(
                f"{name} stretches or mirrors shapes at this place. Choose another --crs, or leave it out."
            )
        across, upward = (most + least) / 2, float(slopes[2].norm())
        units = as_float64([across, across, upward])
        left, _, right = torch.linalg.svd(slopes / units[:, None])
        rotation, bend = left @ right, fit / units
        bend[:3] -= rotation.T
        scale = across / upward if abs(across / upward - 1) > _TRUE_SCALE else 1.0
        return MapFrame(center, rotation, bend, origin, units, crs, scale / height_unit(crs))

    def flat(self, positions: Tensor) -> Tensor:
        """[N, 3] from positions in the scene's world."""
        offsets = positions.double() - self.center
        return offsets @ self.rotation.T + _terms(offsets) @ self.bend

    def world(self, flat: Tensor) -> Tensor:
        """The inverse of `flat`, to first order in the bend."""
        offsets = flat.double() @ self.rotation
        return self.center + offsets - _terms(offsets) @ self.bend @ self.rotation


def check_map_system(crs: str) -> None:
    if not (system := map_system(crs)).is_projected:
        raise InputError(
            f"{system.name} counts in degrees, in which a pixel is not square. Give --crs a projected system, or "
            "leave it out for UTM."
        )


def _terms(offsets: Tensor) -> Tensor:
    """[N, 9] of a quadratic that is zero at zero."""
    return torch.cat([offsets, offsets * offsets, offsets * offsets.roll(1, dims=1)], dim=1)
