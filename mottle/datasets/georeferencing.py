"""Finds where a capture lies on the Earth, from the best that it offers."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mottle.datasets import gps, images
from mottle.datasets.capture import Capture, View
from mottle.datasets.control_fit import Ray, fit_control_points, summary
from mottle.datasets.control_points import Mark, control_file, digest_of, read_control_points
from mottle.datasets.exif import gps_of
from mottle.datasets.lens import Calibration
from mottle.datasets.pinholes import lens_from_view
from mottle.datasets.solved import is_solved, read_record
from mottle.errors import InputError
from mottle.scene.earth import is_geocentric, is_projected
from mottle.scene.georeference import Georeference, Residual, from_geodetic, utm_zone
from mottle.scene.similarity import Similarity, as_float64

_PROBES = 4  # photos; if none of these has GPS, no others are opened
_MOST_FIXES = 500
_SAME_PLACE = (
    50.0  # metres between cameras and their GPS, if the cameras' coordinates are those of a UTM zone
)


def with_georeference(capture: Capture) -> Capture:
    """Ground control points lead, then what the solver or the camera file recorded, and then the photos' GPS."""
    photos = {view.photo: view for view in capture.views}
    file = control_file(capture.path)
    found = _from_control_points(file, photos, capture.notes) if file else None
    if found is None and is_solved(capture.path):  # the solver has tried the GPS already
        found = solved_georeference(capture.path)
    elif found is None:
        with suppress(ValueError, InputError), np.errstate(all="ignore"):  # absurd GPS is no GPS
            found = capture.georeference or _from_positions(list(photos.values()))
    return replace(capture, georeference=found)


def solved_georeference(folder: Path) -> Georeference | None:
    """Of poses that Mottle solved."""
    record = read_record(folder) if is_solved(folder) else None
    if record is None or not record.reference:
        return None
    fields = record.reference
    with suppress(InputError, KeyError, TypeError, ValueError):
        return Georeference.east_north_up(
            *(float(fields[name] or 0) for name in ("longitude", "latitude", "altitude")),
            source=str(fields.get("source", "GPS")),
            error_metres=float(fields["error_metres"]),
            has_heights=fields["altitude"] is not None,
            residuals=tuple(Residual(**each) for each in fields.get("residuals", ())),
        )
    return None


def _from_control_points(file: Path, photos: dict[str, View], notes: list[str]) -> Georeference | None:
    try:
        fit = fit_control_points(read_control_points(file, photos, notes), partial(_ray, photos), notes)
        georeference = fit.georeference(digest_of(file))
    except (InputError, OSError) as error:  # the photos can be trained on all the same
        notes.append(f"The ground control points are not used. {error}")
        return None
    notes.append(summary(fit.residuals))
    return georeference


def _ray(photos: dict[str, View], mark: Mark) -> Ray | None:
    view = photos[mark.photo]
    camera = view.camera
    lens = view.lens or Calibration(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height)
    if (direction := lens.ray_through(mark.x, mark.y)) is None:
        return None
    lens_from_world = lens_from_view(view.aim) @ camera.camera_from_world[:3, :3].numpy()
    return Ray(camera.position.numpy(), direction @ lens_from_world, lens.fx)


def _from_positions(views: list[View]) -> Georeference | None:
    """From the cameras' coordinates, if those are the Earth's, or else from a fit of them to their GPS."""
    views = [view for view in views if view.frame is None]
    views = views[:: len(views) // _MOST_FIXES + 1]
    if not views:
        return None
    positions = np.stack([view.camera.position.numpy() for view in views])
    middle = as_float64(np.median(positions, axis=0))
    if is_geocentric(middle):
        return Georeference(Similarity())
    if not any(_fix(view) for view in views[:: len(views) // _PROBES + 1]):
        return None
    fixes = [_fix(view) for view in views]
    if is_projected(middle) and (zone := _zone_of(positions, fixes)):
        return Georeference(Similarity(), zone)

    places, origin = gps.local_places(fixes)
    axes = np.stack(
        [lens_from_view(view.aim) @ view.camera.camera_from_world[:3, :3].numpy() for view in views]
    )
    fit = gps.align(np.concatenate([axes.swapaxes(1, 2), positions[..., None]], axis=2), places)
    if fit is None or origin is None or not fit.scale > 0:
        return None
    local = Georeference.east_north_up(
        origin[1],
        origin[0],
        origin[2],
        source="GPS",
        error_metres=fit.error_metres,
        has_heights=any(fix and fix[2] is not None for fix in fixes),
    )
    return local.moved(Similarity(as_float64(fit.rotation), as_float64(fit.translation), fit.scale).inverse())


def _zone_of(positions: np.ndarray, fixes: list[gps.Fix | None]) -> str | None:
    """The UTM zone whose coordinates the cameras have: their own, or a neighbour that a country's maps extend."""
    rows = [index for index, fix in enumerate(fixes) if fix]
    places = np.array([(fix[1], fix[0], 0) for fix in fixes if fix])
    longitude, latitude, _ = np.median(places, axis=0)
    for zone in (utm_zone(longitude + step, latitude) for step in (0, -6, 6)):
        offsets = (from_geodetic(places, zone) - positions[rows])[:, :2]
        if np.median(np.linalg.norm(offsets, axis=1)) < _SAME_PLACE:
            return zone
    return None


def _fix(view: View) -> gps.Fix | None:
    with suppress(InputError), images.opened(view.path) as image:
        return gps_of(image)
    return None
