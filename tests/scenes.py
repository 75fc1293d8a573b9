"""Seeded scenes and cameras for tests."""

from dataclasses import replace

import torch

from mottle import Basis, Camera, Clip, Gaussians
from mottle.scene.motion import CUBIC, LINEAR

BASES = {"linear": LINEAR, "polynomial": CUBIC, "fourier": Basis("fourier", 6, 3)}


def random_gaussians(count, *, degree=3, seed=0, scale=0.12):
    """Gaussians in the cube [-1, 1]^3, of mixed size, shape, opacity and colour."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    sh = 0.25 * normal((degree + 1) ** 2, 3)
    sh[:, 0] *= 4
    return Gaussians(
        means=2 * torch.rand(count, 3, generator=generator) - 1,
        log_scales=(scale * (0.6 * normal(3)).exp()).log(),
        rotations=normal(4),
        opacity_logits=2 * normal(),
        sh=sh,
    )


def moving_gaussians(count, *, basis=LINEAR, lifetime=0.15, seed=0, **options):
    """The same, at mixed times. Every fifth is still."""
    gaussians = random_gaussians(count, seed=seed, **options)
    generator = torch.Generator().manual_seed(seed + 1)
    motion = 0.3 * torch.randn(count, basis.width, generator=generator)
    motion[:, 0] = torch.rand(count, generator=generator)
    motion[:, 1] = (lifetime * (2 * motion[:, 1]).exp()).log()
    motion[::5] = basis.still(motion[::5])
    return replace(gaussians, motion=motion, basis=basis, clip=Clip(50, 2.0))


def skewed_camera(width=45, height=35, position=(2.2, -2.0, 1.1)):
    """Looks at the cube, with fx != fy and an off-centre principal point."""
    pose = Camera.look_at(position, (0.1, 0.0, -0.1), width=width, height=height).camera_from_world
    return Camera(pose, 0.95 * width, 1.07 * width, 0.46 * width, 0.55 * height, width, height)
