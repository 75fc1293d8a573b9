"""Which way is up, from how a capture's cameras were held and moved. All tensors are float64."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

Z_UP = torch.tensor([0.0, 0.0, 1.0], dtype=torch.float64)  # of maps, GPS-aligned models and Blender

_FEWEST_IN_A_PLANE = 8


class Poses(NamedTuple):
    """[V, 3] each, in the world."""

    rights: Tensor
    downs: Tensor
    forwards: Tensor
    positions: Tensor


def within(direction: Tensor, other: Tensor, degrees: float) -> bool:
    return float(normalize(direction, dim=0) @ normalize(other, dim=0)) > math.cos(math.radians(degrees))


def estimate_up(poses: Poses, depth: float) -> Tensor:
    """[3] unit. `depth` is the usual distance from a camera to what it sees.

    People and gimbals tilt a camera freely but hold it level, so up is square to the cameras' x axes. Where those
    all point one way that leaves a choice. The plane in which the cameras moved settles it, since walkers and
    drones keep their height, and failing that the cameras' mean direction does.
    """
    rights, downs, forwards, positions = poses
    if from_above := look_down(poses, depth):
        guess = -forwards.mean(dim=0)
        if _turn_about_their_axes(poses) and _are_parallel(forwards, 3):
            return normalize(guess, dim=0)  # a gimbal, which is right even where the flight follows a slope
    elif (guess := -downs.mean(dim=0)).norm() < 1e-3:
        return -downs[0]
    normal = _plane_normal(positions)
    if normal is not None and within(normal := normal * (normal @ guess).sign(), guess, 45):
        if from_above:  # a camera that is fixed to a drone leans with it, so its x axis is not level
            return normal
        guess = normal
    spread = rights.T @ rights / len(rights)
    # Directions in which the x axes spread by over about 6 degrees are suppressed.
    return normalize(torch.linalg.solve(spread + 0.01 * torch.eye(3), guess), dim=0)


def look_down(poses: Poses, depth: float) -> bool:
    """Whether the cameras look steeply down, as on a survey flight, so that the top of a photo is not up."""
    if _turn_about_their_axes(poses):
        return True
    top, forward = -poses.downs.mean(dim=0), poses.forwards.mean(dim=0)
    if not _are_parallel(poses.forwards, 6) or within(top, Z_UP, 10):  # the second is a survey of a facade
        return False
    if within(-forward, Z_UP, 5) and not within(top, Z_UP.roll(-1), 10):  # but OpenGL's world has +Y up
        return True
    # With one heading throughout, a flight differs from photos of a wall by how far it goes toward a photo's top.
    offsets = poses.positions - poses.positions.mean(dim=0)
    toward_top, ahead = (float((offsets @ axis).square().mean().sqrt()) for axis in (top, forward))
    return toward_top > max(ahead, 0.25 * depth)


def _turn_about_their_axes(poses: Poses) -> bool:
    """A mix of portrait and landscape photos leaves a mean y axis of 0.7 or more."""
    return _are_parallel(poses.forwards, 25) and float(poses.downs.mean(dim=0).norm()) < 0.6


def _are_parallel(directions: Tensor, degrees: float) -> bool:
    return float(directions.mean(dim=0).norm()) > math.cos(math.radians(degrees))


def _plane_normal(positions: Tensor) -> Tensor | None:
    """Of either sign. None if the positions are too few, or lie along a line, or fill a volume."""
    positions = positions.unique(dim=0)  # a rig repeats its few cameras in every frame
    if len(positions) < _FEWEST_IN_A_PLANE:
        return None
    _, (length, width, thickness), axes = torch.linalg.svd(
        positions - positions.mean(dim=0), full_matrices=False
    )
    return axes[2] if width > 0.1 * length and thickness < 0.25 * width else None
