"""Bundle adjustment: moves cameras, lenses and points to where the points' images fit best."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.poses.backend import SolverKernels
from mottle.poses.lenses import LensKind
from mottle.poses.model import Reconstruction
from mottle.poses.schur import BundleSystem, SchurSolver
from mottle.poses.vectors import cross, dot, turned

State = TypeVar("State")

# Priors on a lens, as the pixels of error that each of its observations would have to lose for the focal length to
# change by a factor of e, or a coefficient by 1. They grow with the observations since the errors that mislead, such
# as a rolling shutter's, do not average out. Geometry that fixes a lens at all outweighs them a hundredfold.
STATED_FOCAL, GUESSED_FOCAL, DISTORTION = 0.5, 0.02, 0.05
CENTRE = 1.0  # likewise, for the principal point to move by the size of the picture
WELL_KNOWN = 8  # pictures through one lens, from which all its parameters may be found
_POSE = 6  # a turn, then a move
# An observation of a held point counts as so many matches, which share their errors, and is discounted only beyond
# so many pixels, since the model is to come to it.
_HELD_WEIGHT, _HELD_SCALE = 10.0, 20.0


class Held(NamedTuple):
    """Where a model's last K points are known to lie."""

    places: Tensor  # [K, 3]
    stiffness: (
        Tensor  # [K, 3] one over the variance of each coordinate, with that of an observation's pixel as 1
    )


def adjust(
    backend: SolverKernels,
    model: Reconstruction,
    *,
    scale: float,
    steps: int,
    tolerance: float = 1e-4,
    moving: Tensor | None = None,
    whole_lens: bool = False,
    held: Held | None = None,
) -> Reconstruction:
    """Minimise Cauchy's loss, which discounts errors beyond `scale` pixels.

    With `moving` [N], only those cameras move, and only lenses that no other picture shares.
    `whole_lens` also frees the principal point and the second coefficient.
    """
    if not len(model.seen):
        return model
    pictures, pixels, start = model.pictures, model.features.pixels[model.seen], model.lenses
    counts = pictures.bincount(minlength=len(model.placed))
    moving = counts > 0 if moving is None else moving & (counts > 0)
    free = _free_parameters(model, moving, whole_lens)
    if not moving.any():
        return model
    width = free.shape[1]
    names = torch.arange(len(counts) * _POSE + free.numel(), device=free.device)
    of_poses, of_lenses = (
        names[: len(counts) * _POSE].view(-1, _POSE),
        names[len(counts) * _POSE :].view(free.shape),
    )
    unknowns = torch.cat([of_poses, of_lenses.where(free, -1)[start.of_picture]], 1).where(
        moving[:, None], -1
    )
    solver = SchurSolver(backend, pictures, model.point_of, unknowns)

    means, slopes = torch.zeros_like(start.parameters), torch.full_like(start.parameters, DISTORTION)
    means[:, 0] = torch.where(start.stated.isnan(), start.parameters[:, 0], start.stated)
    slopes[:, 0] = torch.where(start.stated.isnan(), GUESSED_FOCAL, STATED_FOCAL) / means[:, 0]
    means[:, 3:], slopes[:, 3:] = start.sizes / 2, CENTRE / start.sizes.amax(1, keepdim=True)
    stiffness = slopes[start.of_picture, :width].square() * counts[:, None]

    scales2: Tensor | float = scale**2
    gains: Tensor | float = 1.0
    if held is not None:
        free_points = len(model.points) - len(held.places)
        is_held = model.point_of >= free_points
        scales2, gains = (
            torch.where(is_held, _HELD_SCALE**2, scale**2),
            torch.where(is_held, _HELD_WEIGHT, 1.0),
        )
        held = Held(
            *(pad(each, (0, 0, free_points, 0)) for each in (held.places, _HELD_WEIGHT * held.stiffness))
        )

    def strain(model: Reconstruction) -> Tensor:
        return (model.lenses.parameters - means)[start.of_picture, :width]

    def cost(model: Reconstruction) -> float:
        squares = model.lenses.residuals(model.local_points(), pixels, pictures).square().sum(0)
        total = (gains * scales2 * (squares / scales2).log1p()).sum() + (
            stiffness * strain(model).square()
        ).sum()
        if held is not None:
            total += (held.stiffness * (model.points - held.places).square()).sum()
        return float(total)

    def step(model: Reconstruction, damping: float) -> Reconstruction:
        local = model.local_points()
        residuals, by_local, by_lens = model.lenses.linearized(local, pixels, pictures)
        weights = ((1 + residuals.square().sum(0) / scales2) / gains).rsqrt()
        by_local = by_local * weights
        by_point = dot(model.rotations.permute(1, 2, 0)[:, :, None, pictures], by_local)
        by_camera = torch.cat([cross(local, by_local), -by_point, by_lens[:width] * weights])
        priors = [pad(each, (_POSE, 0)) for each in (stiffness, stiffness * strain(model))]
        if held is not None:
            priors += [held.stiffness, held.stiffness * (model.points - held.places)]
        cameras, points = solver.step(
            BundleSystem(residuals * weights, by_camera, by_point, *priors), damping
        )
        change = torch.zeros_like(start.parameters)
        change[start.of_picture[moving], :width] = cameras[moving, _POSE:]
        return replace(
            model,
            lenses=replace(model.lenses, parameters=model.lenses.parameters + change),
            rotations=turned(model.rotations, cameras[:, :3]),
            centres=model.centres + cameras[:, 3:_POSE],
            points=model.points + points,
        )

    return minimise(model, cost, step, steps, tolerance)


def _free_parameters(model: Reconstruction, moving: Tensor, whole_lens: bool) -> Tensor:
    """bool [L, W] of the first W parameters. Only a fisheye always needs a second coefficient."""
    kinds = model.lenses.kinds
    shared = model.lenses.of_picture[moving].bincount(minlength=len(kinds)) >= WELL_KNOWN
    usual, extra = kinds != LensKind.PANORAMA, (kinds != LensKind.PANORAMA) & shared & whole_lens
    free = torch.stack([usual, usual, extra | (kinds == LensKind.FISHEYE), extra, extra], 1)
    if (model.placed & ~moving)[model.pictures].any():
        free[model.lenses.of_picture[model.placed & ~moving]] = False
    return free[:, : int((free * torch.arange(1, 6, device=free.device)).max())]


def minimise(
    state: State,
    cost: Callable[[State], float],
    step: Callable[[State, float], State],
    steps: int,
    tolerance: float,
) -> State:
    """Levenberg-Marquardt, until a step gains less than `tolerance` of the cost."""
    damping, lowest = 1e-4, cost(state)
    for _ in range(steps):
        value = cost(trial := step(state, damping))
        # Along a curved valley a good step climbs the wall, and the next descends.
        if lowest <= value < 2 * lowest:
            value = cost(trial := step(trial, damping))
        if value < lowest:
            settled = lowest - value < tolerance * lowest and damping < 1e-3
            state, lowest, damping = trial, value, max(damping / 10, 1e-9)
            if settled:
                break
        elif (damping := damping * 20) > 1e3:
            break
    return state
