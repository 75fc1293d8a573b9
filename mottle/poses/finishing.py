"""Makes a solved model fit to keep: its sure points, plain lenses, a handy scale, and a place on Earth."""

from dataclasses import replace

import numpy as np
import torch

from mottle.datasets.gps import align, local_places
from mottle.datasets.notes import counted
from mottle.poses.job import SolveSummary, SourceImage
from mottle.poses.lenses import LensKind
from mottle.poses.model import Reconstruction
from mottle.poses.vectors import summed

MAX_ERROR = 2.5  # working pixels
SLIGHT = 0.3  # working pixels of distortion at a corner, of which the focal length then takes up half
FEW_POINTS = 1000  # in a picture
SPREAD = 4.0  # the cameras' mean distance from their middle, where nothing gives a scale; about as in COLMAP


def sure_points(model: Reconstruction) -> Reconstruction:
    """Nothing confirms a point that only two pictures see, so such points stay only where there are few others."""
    model = model.where(model.errors() < MAX_ERROR)
    confirmed = model.lengths[model.point_of] > 2
    poor = summed(confirmed.long(), model.pictures, len(model.placed)) < FEW_POINTS
    needed = summed(poor[model.pictures].long(), model.point_of, len(model.points)) > 0
    return model.where(confirmed | needed[model.point_of])


def plain_lenses(model: Reconstruction) -> Reconstruction:
    """Without any distortion that is too slight to be worth the blur of resampling the photos."""
    lenses = model.lenses
    f, k1, k2 = lenses.parameters.T[:3]
    corners = lenses.sizes.norm(dim=1) / 2
    r2 = (corners / f).square()
    slight = (lenses.kinds == LensKind.PERSPECTIVE) & (corners * r2 * (k1.abs() + k2.abs() * r2) < SLIGHT)
    focals = f * (1 + r2 * (k1 / 2 + k2 * r2 / 3))  # about the best fit over the picture
    return replace(model, lenses=lenses.changed(slight, LensKind.PERSPECTIVE, focals[slight]))


def centred(model: Reconstruction) -> Reconstruction:
    centres = model.centres[model.placed].cpu().numpy()
    scale = SPREAD / np.linalg.norm(centres - centres.mean(axis=0), axis=1).mean()
    return moved(model, scale, np.eye(3), -scale * centres.mean(axis=0))


def moved(
    model: Reconstruction, scale: float, rotation: np.ndarray, translation: np.ndarray
) -> Reconstruction:
    turn, shift = model.centres.new_tensor(rotation), model.centres.new_tensor(translation)
    centres, points = (
        scale * (each[:, None] * turn).sum(2) + shift for each in (model.centres, model.points)
    )
    return replace(
        model, rotations=(model.rotations[:, :, None] * turn).sum(3), centres=centres, points=points
    )


def set_on_earth(model: Reconstruction, pictures: list[SourceImage], outcome: SolveSummary) -> Reconstruction:
    placed = [pictures[index] for index in model.placed.nonzero()[:, 0].tolist()]
    places, origin = local_places([picture.gps for picture in placed])
    if origin is None:
        return model
    fit = align(
        torch.cat([model.rotations.mT, model.centres[..., None]], 2)[model.placed].cpu().numpy(), places
    )
    if fit is None:
        outcome.notes.append(
            "The GPS positions are too few or too coarse for a scene of this size to give it a scale."
        )
        return model
    has_altitude = any(picture.gps and picture.gps[2] is not None for picture in placed)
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
        + f" Their altitudes are off by {fit.altitude_error_metres:.1f} m, so they counted less."
        * (fit.altitude_error_metres > 3 * fit.error_metres)
        + " They lie on a line, so the tilt about it is a guess." * fit.tilt_guessed
    )
    return moved(model, fit.scale, fit.rotation, fit.translation)
