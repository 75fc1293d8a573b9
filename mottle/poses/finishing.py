"""Makes a solved model fit to keep: its names, the pictures' own pixels, colours, and a place on Earth."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pycolmap

from mottle.datasets.notes import counted
from mottle.poses.features import THREADS, working_pixels
from mottle.poses.gps import align, local_places
from mottle.poses.job import Outcome, Picture, Report
from mottle.poses.mapping import Model


def set_on_earth(model: Model, pictures: list[Picture], outcome: Outcome) -> None:
    ids = sorted(model.reg_image_ids())
    places, origin = local_places([pictures[index - 1] for index in ids])
    if origin is None:
        return
    fit = align(np.stack([model.image(index).cam_from_world().inverse().matrix() for index in ids]), places)
    if fit is None:
        outcome.notes.append(
            "The GPS positions are too few or too coarse for a scene of this size to give it a scale."
        )
        return
    model.transform(pycolmap.Sim3d(fit.scale, pycolmap.Rotation3d(fit.rotation), fit.translation))
    has_altitude = any((gps := pictures[index - 1].gps) and gps[2] is not None for index in ids)
    outcome.reference = {
        "axes": "east-north-up",
        "latitude": origin[0],
        "longitude": origin[1],
        "altitude": origin[2] if has_altitude else None,
        "error_metres": fit.error_metres,
    }
    outcome.notes.append(
        f"Aligned to the GPS of {counted(fit.used, 'photo')} within {fit.error_metres:.2f} m: metres east, "
        f"north and up from {origin[0]:.7f}, {origin[1]:.7f}"
        + (f", altitude {origin[2]:.1f} m." if has_altitude else ", taking all photos to be at one height.")
        + " They lie on a line, so the tilt about it is a guess." * fit.tilt_guessed
    )


def colour_and_name(model: Model, pictures: list[Picture], report: Report) -> None:
    """Colour each point by its mean over the pictures, then move from working pixels to the pictures' own."""
    ids = sorted(model.reg_image_ids())
    row_of = {point: row for row, point in enumerate(model.point3D_ids())}
    sums = np.zeros((len(row_of), 4))

    def sample(index: int) -> tuple[list[int], np.ndarray]:
        seen = model.image(index).get_observation_points2D()
        pixels = working_pixels(pictures[index - 1], "RGB")
        x, y = np.array([point.xy for point in seen], int).reshape(-1, 2).T
        colours = pixels[y.clip(0, pixels.shape[0] - 1), x.clip(0, pixels.shape[1] - 1)]
        return [row_of[point.point3D_id] for point in seen], colours

    with ThreadPoolExecutor(THREADS) as pool:
        for done, (rows, colours) in enumerate(pool.map(sample, ids), 1):
            np.add.at(sums, rows, np.column_stack([colours, np.ones(len(rows))]))
            report("colouring points", done, len(ids))
    means = np.rint(sums[:, :3] / sums[:, 3:].clip(1)).astype(np.uint8)
    for point, row in row_of.items():
        model.point3D(point).color = means[row]

    sizes = {}
    for index in ids:
        image, picture = model.image(index), pictures[index - 1]
        image.name = os.fsencode(picture.name)
        sizes[image.camera_id] = picture.width, picture.height
        scale = np.array([picture.width / image.camera.width, picture.height / image.camera.height])
        for point2D in image.points2D if (scale != 1).any() else ():
            point2D.xy = point2D.xy * scale
    for camera, size in sizes.items():
        model.camera(camera).rescale(*size)
    model.update_point_3d_errors()
