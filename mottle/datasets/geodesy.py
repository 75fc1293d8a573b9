"""Positions on the Earth: telling which coordinate system numbers are in, and converting between those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mottle.errors import InputError
from mottle.scene.georeference import Georeference, local_axes
from mottle.scene.similarity import Similarity

Convert = Callable[[np.ndarray], np.ndarray]  # from positions [N, 3] to positions [N, 3]

_GEODETIC, _GEOCENTRIC = (
    4979,
    4978,
)  # EPSG's codes for WGS 84, as longitude, latitude and height, and as x, y, z
_EARTH_RADII = (6.34e6, 6.40e6)  # metres, from below the poles to above any aircraft
_WIDEST_SITE = 0.5  # degrees
_FAR_OUT = 50  # a site lies at least this many times its own width from longitude and latitude zero


@dataclass(frozen=True, eq=False)
class DeclaredSystem:
    """What a camera file says of where its world lies, and of the system in which its points were likely exported."""

    world_from_geocentric: np.ndarray = field(default_factory=lambda: np.eye(4))
    crs: str | None = None  # as WKT
    controls: np.ndarray | None = None  # [N, 2, 3] the same positions in `crs` and geocentric

    @property
    def georeference(self) -> Georeference:
        return Georeference(Similarity.from_matrix(self.world_from_geocentric.tolist()).inverse())


def geocentric(geodetic: np.ndarray) -> np.ndarray:
    return _converter(_GEODETIC, _GEOCENTRIC)(geodetic)


def geodetic(geocentric: np.ndarray) -> np.ndarray:
    return _converter(_GEOCENTRIC, _GEODETIC)(geocentric)


def local_from_geocentric(origin: np.ndarray) -> np.ndarray:
    """[4, 4] to metres east, north and up from a longitude, latitude and height."""
    matrix = np.eye(4)
    matrix[:3, :3] = local_axes(origin)
    matrix[:3, 3] = -matrix[:3, :3] @ geocentric(origin[None])[0]
    return matrix


def transformed(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return positions @ matrix[:3, :3].T + matrix[:3, 3]


def are_geocentric(positions: np.ndarray) -> bool:
    """Eastings and northings in UTM pass this test too, in a band around 57 degrees north or 33 south."""
    return bool(_EARTH_RADII[0] < np.linalg.norm(np.median(positions, axis=0)) < _EARTH_RADII[1])


def within_degrees(positions: np.ndarray) -> bool:
    return bool((np.abs(np.median(positions[:, :2], axis=0)) <= (180, 90)).all())


def are_degrees(positions: np.ndarray) -> bool | None:
    """Whether x and y are longitude and latitude, going by the numbers alone. None if they could be either.

    A site in degrees is a speck far from zero. So is a small object in metres, but that is about as tall as it is
    wide, where metres of height dwarf the degrees, or else do not vary at all.
    """
    middle = np.median(positions, axis=0)
    offsets = positions - middle
    if within_degrees(positions):
        offsets[:, 0] = (offsets[:, 0] + 180) % 360 - 180 if abs(middle[0]) > 179 else offsets[:, 0]
        low, high = np.quantile(offsets, (0.02, 0.98), axis=0)
        width, height = (high - low)[:2].max(), (high - low)[2]
        if 1e-9 < width < _WIDEST_SITE and np.hypot(*middle[:2]) > max(0.5, _FAR_OUT * width):
            return True if height > 5 * width or height == 0 else None
    return False


def conversions(
    cloud: np.ndarray, cameras: np.ndarray, known: DeclaredSystem | None
) -> Iterator[tuple[str, Convert]]:
    """The systems that `cloud` could be in, the likeliest first, each with its way into that of the `cameras`."""
    if known is None and are_geocentric(cameras):
        yield from conversions(cloud, cameras, DeclaredSystem())
    if known is not None and known.crs and (declared := _declared(known)):
        yield declared[0], _then(declared[1], known.world_from_geocentric)
    systems: dict[str, Convert] = {}
    if within_degrees(cloud):
        systems["longitude and latitude"] = geocentric
    if within_degrees(cloud[:, [1, 0, 2]]):
        systems["latitude and longitude"] = lambda positions: geocentric(positions[:, [1, 0, 2]])
    if are_geocentric(cloud):
        systems["geocentric coordinates"] = lambda positions: positions
    if known is not None:
        site = transformed(np.linalg.inv(known.world_from_geocentric), np.median(cameras, axis=0)[None])
        systems |= {name: _converter(code, _GEOCENTRIC) for name, code in _utm_zones(site)}
        yield from ((name, _then(convert, known.world_from_geocentric)) for name, convert in systems.items())
    elif 1e5 < np.median(cameras[:, 0]) < 9e5:  # the cameras may be in UTM, and the cloud tells the zone
        for name, convert in systems.items():
            for zone, code in _utm_zones(convert(np.median(cloud, axis=0)[None])):
                yield f"{name} to {zone}", _chained(convert, _converter(_GEOCENTRIC, code))


def _declared(known: DeclaredSystem) -> tuple[str, Convert] | None:
    """From the project's own system to geocentric coordinates on the same datum, which needs no grid file."""
    import pyproj

    try:
        whole = pyproj.CRS.from_wkt(known.crs or "")
        crs = whole.sub_crs_list[0] if whole.is_compound else whole
        crs = (crs.source_crs if crs.is_bound else crs) or crs
        if not (crs.is_geographic or crs.is_projected):
            return None
        # pyproj's own GeocentricCRS takes no ensemble of datums, which WGS 84 is.
        own, usual = (crs.geodetic_crs or crs).to_json_dict(), pyproj.CRS(_GEOCENTRIC).to_json_dict()
        datum = {key: own[key] for key in ("datum", "datum_ensemble") if key in own}
        convert = _converter(crs, {key: usual[key] for key in ("type", "name", "coordinate_system")} | datum)
    except pyproj.exceptions.ProjError:
        return None
    # Heights come in the unit of the map, such as feet, unless they have one of their own.
    unit = whole.axis_info[-1].unit_conversion_factor if whole.is_compound or crs.is_projected else 1.0
    geoid = 0.0
    if whole.is_compound:
        if known.controls is None:
            raise InputError(
                f"its heights are likely those of {whole.name}, above a geoid, and no camera has a reference "
                "position that tells how high that lies"
            )
        given, true = known.controls.swapaxes(0, 1)
        geoid = float(np.median(geodetic(true)[:, 2] - geodetic(convert(given * (1, 1, unit)))[:, 2]))
    return whole.name, lambda positions: convert(positions * (1, 1, unit) + (0, 0, geoid))


def _utm_zones(site: np.ndarray) -> Iterator[tuple[str, int]]:
    """The zone of a geocentric position [1, 3] and its neighbours, which maps of one country often extend."""
    longitude, latitude, _ = geodetic(site)[0]
    if np.isfinite(longitude):
        for step in (0, -1, 1):
            zone = (int(longitude + 180) // 6 + step) % 60 + 1
            yield f"UTM zone {zone}{'NS'[int(latitude < 0)]}", (32700 if latitude < 0 else 32600) + zone


def _converter(source: Any, target: Any) -> Convert:
    import pyproj  # slow to load, and few captures need it

    source, target = (pyproj.CRS.from_user_input(each).to_3d() for each in (source, target))
    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    # As lists, since pyproj takes an array of one element for a scalar, which NumPy warns of.
    return lambda positions: (
        np.array(transformer.transform(*(positions.T if len(positions) > 1 else positions.T.tolist()))).T
    )


def _chained(first: Convert, second: Convert) -> Convert:
    return lambda positions: second(first(positions))


def _then(convert: Convert, matrix: np.ndarray) -> Convert:
    return lambda positions: transformed(matrix, convert(positions))
