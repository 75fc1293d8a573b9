"""Ties a solved model to ground control points: sets it among them, and adjusts it with them held in place.

A flight that looks straight down cannot tell a lens's distortion from a bend in the ground, so its model is often a
shallow dome. No similarity removes that, but the adjustment does.
"""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from mottle.datasets.control_fit import ControlFit, Ray, fit_control_points, summary
from mottle.datasets.control_points import Mark, read_control_points
from mottle.errors import InputError
from mottle.poses.adjusting import Held, adjust
from mottle.poses.backend import SolverKernels
from mottle.poses.finishing import moved, plain_lenses
from mottle.poses.job import SolveSummary, SourceImage
from mottle.poses.model import Reconstruction
from mottle.poses.refining import EXACT, robust_loss

SURVEY_ERROR = (
    0.02  # metres, as of a receiver with corrections. A mark is taken to be right to a working pixel
)
MOST_STRAIN = 0.1  # of the matches' loss; points that bend the model further were surveyed too roughly for it

Photos = dict[str, tuple[int, SourceImage]]  # those that are placed, each with its index


def tied(
    backend: SolverKernels,
    model: Reconstruction,
    pictures: list[SourceImage],
    file: Path,
    outcome: SolveSummary,
) -> Reconstruction | None:
    """In metres east, north and up from one of the points. None, with a note, if they cannot be used."""
    photos = {
        pictures[index].name: (index, pictures[index]) for index in model.placed.nonzero()[:, 0].tolist()
    }
    try:
        points = read_control_points(file, photos, outcome.notes)
        fit = fit_control_points(points, partial(_ray, model, photos), outcome.notes)
    except (InputError, OSError) as error:
        outcome.notes.append(f"The ground control points are not used. {error}")
        return None
    model = _placed(model, fit)
    bent = _adjusted(backend, model, photos, fit)
    if robust_loss(bent) <= (1 + MOST_STRAIN) * robust_loss(model):
        try:
            plain = plain_lenses(bent)
            fit = fit_control_points(points, partial(_ray, plain, photos), [])
            model = _placed(plain, fit)
        except InputError:
            pass  # the first fit stands
    else:
        outcome.notes.append(
            "The ground control points disagree with the matches, so they only place the model."
        )
    longitude, latitude, altitude = fit.origin.tolist()
    outcome.reference = {
        "axes": "east-north-up",
        "latitude": latitude,
        "longitude": longitude,
        "altitude": altitude,
        "error_metres": fit.error_metres,
        "source": "ground control points",
        "residuals": [asdict(each) for each in fit.residuals],
    }
    outcome.notes.append(summary(fit.residuals))
    return model


def _placed(model: Reconstruction, fit: ControlFit) -> Reconstruction:
    move = fit.local_from_frame
    return moved(model, move.scale, move.rotation.numpy(), move.translation.numpy())


def _working_pixel(model: Reconstruction, photos: Photos, mark: Mark) -> tuple[float, float]:
    index, photo = photos[mark.photo]
    width, height = model.lenses.sizes[model.lenses.of_picture[index]].tolist()
    return mark.x * width / photo.width, mark.y * height / photo.height


def _ray(model: Reconstruction, photos: Photos, mark: Mark) -> Ray | None:
    index, photo = photos[mark.photo]
    if not (0 <= mark.x <= photo.width and 0 <= mark.y <= photo.height):
        return None
    lenses, pixel = model.lenses, model.centres.new_tensor([_working_pixel(model, photos, mark)])
    direction = lenses.rays(pixel, model.seen.new_tensor([index]))[0] @ model.rotations[index]
    focal = float(lenses.focals[index] * photo.width / lenses.sizes[lenses.of_picture[index], 0])
    return Ray(model.centres[index].cpu().numpy(), direction.cpu().numpy(), focal)


def _adjusted(
    backend: SolverKernels, model: Reconstruction, photos: Photos, fit: ControlFit
) -> Reconstruction:
    """The control points join the model as its last points for the time, and their marks as features."""
    used = [index for index, each in enumerate(fit.residuals) if each.role == "control"]
    marks = sorted(
        (number, photos[mark.photo][0], _working_pixel(model, photos, mark))
        for number, index in enumerate(used)
        for mark in fit.found[index].marks
    )
    numbers, pictures, pixels = zip(*marks, strict=True)
    features, count = model.features, len(model.points)
    frames = torch.nn.functional.pad(features.frames.new_tensor(pixels), (0, 2))
    found = fit.local_from_frame(torch.from_numpy(np.array([fit.found[index].position for index in used])))
    joined = replace(
        model,
        features=replace(
            features,
            pictures=torch.cat([features.pictures, features.pictures.new_tensor(pictures)]),
            frames=torch.cat([features.frames, frames]),
        ),
        points=torch.cat([model.points, found.to(model.points)]),
        seen=torch.cat([model.seen, len(features.frames) + model.seen.new_tensor(range(len(marks)))]),
        point_of=torch.cat([model.point_of, count + model.point_of.new_tensor(numbers)]),
    )
    places = model.points.new_tensor(fit.surveyed[used])
    held = Held(places.nan_to_num(), places.isfinite() / SURVEY_ERROR**2)
    joined = adjust(backend, joined, scale=EXACT, steps=40, tolerance=1e-5, whole_lens=True, held=held)
    return replace(
        model,
        lenses=joined.lenses,
        rotations=joined.rotations,
        centres=joined.centres,
        points=joined.points[:count],
    )
