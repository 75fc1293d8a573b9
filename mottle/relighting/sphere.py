"""Directions on the sphere, and in a map of latitude and longitude.

A map's axes are (right, up, ahead). Its middle lies ahead, its top is up, and its right half lies to the right.
"""

import math

import torch
from torch import Tensor


def even_directions(count: int, lowest: float = -1.0) -> Tensor:
    """[count, 3] float32 unit vectors, spread evenly from z = `lowest` to 1."""
    steps = torch.arange(count, dtype=torch.float64)
    z, around = 1 - (1 - lowest) * (steps + 0.5) / count, math.pi * (3 - math.sqrt(5)) * steps
    ring = (1 - z.square()).sqrt()
    return torch.stack([ring * around.cos(), ring * around.sin(), z], dim=1).float()


def texel_directions(height: int) -> tuple[Tensor, Tensor]:
    """[height, 2 height, 3] in the map's axes, and [height, 1] the solid angle of a texel in each row."""
    edges = torch.linspace(0, math.pi, height + 1, dtype=torch.float64)[:, None]
    polar = (edges[1:] + edges[:-1]) / 2
    around = (torch.arange(2 * height, dtype=torch.float64) + 0.5) * math.pi / height - math.pi
    parts = torch.broadcast_tensors(polar.sin() * around.sin(), polar.cos(), polar.sin() * around.cos())
    return torch.stack(parts, dim=-1).float(), (-edges.cos().diff(dim=0) * math.pi / height).float()


def map_coordinates(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Across and down the map, from -1 to 1, for unit `directions` [N, 3] in its axes."""
    right, up, ahead = directions.unbind(dim=1)
    return right.atan2(ahead) / math.pi, up.clamp(-1, 1).asin() * (-2 / math.pi)


def shares_of(directions: Tensor, among: Tensor) -> Tensor:
    """[P, K] how each of the `directions` [P, 3] is divided between the nearest of K even ones."""
    return (0.4 * len(among) * directions @ among.T).softmax(dim=1)
