"""Finds where a scene lies on the Earth, and describes that."""

from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from mottle.datasets.capture import Capture
from mottle.datasets.control_points import control_file, digest_of
from mottle.datasets.georeferencing import solved_georeference
from mottle.datasets.reading import read_capture
from mottle.errors import InputError
from mottle.formats.scene_file import SceneFile
from mottle.scene.earth import is_geocentric
from mottle.scene.framing import estimate_frame
from mottle.scene.georeference import Georeference, utm_zone
from mottle.scene.similarity import Similarity
from mottle.training.run.folder import Run
from mottle.training.run.resuming import changed_cameras


def georeference_of(scene: SceneFile, run: Run | None, capture: Capture | None = None) -> Georeference | None:
    """For the frame of `scene.gaussians`, whatever edits or exports have moved them. None if nothing says.

    It comes from `capture` if that is given, or else from the run, or else from geocentric coordinates.
    """
    if scene.withheld_location is not None:
        return None
    found = capture.georeference if capture else _of_run(run) if run else None
    if found is None and len(scene.gaussians):
        back = (scene.file_from_capture or Similarity()).inverse()
        if is_geocentric(back(estimate_frame(scene.gaussians).center)):
            found = Georeference(Similarity(), source="the scene's coordinates")
    return found and found.moved(scene.file_from_capture)


def _of_run(run: Run) -> Georeference | None:
    """What it recorded, unless its capture has since been given other ground control points."""
    recorded = run.georeference or solved_georeference(run.capture)
    with suppress(OSError):
        file = control_file(run.capture)
        if file and digest_of(file) != (recorded and recorded.control_digest):
            return _of_capture(run) or recorded
    return recorded


def found_again(scene: SceneFile, run: Run) -> Georeference | None:
    """From the run's capture as it is now, if that still has the run's cameras. Early runs recorded none."""
    found = _of_capture(run)
    return found and found.moved(scene.file_from_capture)


def _of_capture(run: Run) -> Georeference | None:
    with suppress(InputError, OSError):  # a run outlives its capture
        capture = read_capture(run.capture)
        return None if changed_cameras(run, capture) else capture.georeference
    return None


def described(georeference: Georeference, position: Tensor | np.ndarray) -> dict[str, Any]:
    """What `mottle info` shows, with the place of `position`."""
    longitude, latitude, height = georeference.geodetic(position).tolist()
    facts = {
        "latitude": round(latitude, 7),
        "longitude": round(longitude, 7),
        "height": round(height, 2) if georeference.has_heights else None,
        "map": utm_zone(longitude, latitude),
        "metres_per_unit": float(f"{georeference.geocentric_from_frame(position).scale:.6g}"),
        "source": georeference.source,
        "error_metres": georeference.error_metres and round(georeference.error_metres, 3),
    }
    return {name: value for name, value in facts.items() if value is not None}
