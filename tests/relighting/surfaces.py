"""Surfaces of flat Gaussians whose materials are known."""

import math

import torch

import mottle
from mottle.relighting.sphere import even_directions


def surface(points, normals, spacing, albedo=0.5, **materials):
    """Each Gaussian's third axis is its normal. No normal may point straight down."""
    count, (x, y, z) = len(points), normals.T
    attributes = {name: torch.full((count,), value) for name, value in materials.items()}
    return mottle.Gaussians(
        points,
        torch.tensor([spacing, spacing, spacing / 100]).log().repeat(count, 1),
        torch.stack([1 + z, -y, x, 0 * z], dim=1),
        torch.full((count,), 4.0),
        torch.zeros(count, 1, 3),
        attributes={
            "albedo": torch.ones(count, 3) * torch.as_tensor(albedo),
            "normal": torch.eye(3)[2].repeat(count, 1),
            **attributes,
        },
    )


def ball(center=(0, 0, 0), radius=1.0, count=500, **materials):
    normals = even_directions(count)
    points = torch.tensor(center) + radius * normals
    return surface(points, normals, 0.6 * radius * math.sqrt(4 * math.pi / count), **materials)


def sheet(half=1.0, side=21, **materials):
    """Level, with a Gaussian at zero."""
    steps = torch.linspace(-half, half, side)
    points = torch.cartesian_prod(steps, steps, torch.zeros(1))
    return surface(points, torch.eye(3)[2].repeat(side**2, 1), 0.7 * 2 * half / (side - 1), **materials)


def ball_on_sheet(**materials):
    """A red ball over a grey sheet."""
    parts = [sheet(1.0, 25, **materials), ball((0, 0, 0.45), 0.35, 300, albedo=(0.7, 0.2, 0.1), **materials)]
    return mottle.concatenate(parts)


def camera(position=(0, 0, 4.0), size=33, target=(0, 0, 0), fov=35):
    return mottle.Camera.look_at(position, target, up=(0.01, 1, 1), width=size, height=size, fov_degrees=fov)
