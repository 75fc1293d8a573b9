"""A scene that no turn or mirror maps to itself. Its axes are east, north and up, in metres."""

from dataclasses import replace

import torch

from mottle import Camera, Gaussians, concatenate
from mottle.scene.harmonics import at_degree, sh_from_colors
from mottle.scene.sky import SKY

# The colour, the middle and the sides of each box.
BOXES = [
    ((0.5, 0.5, 0.45), (0, 0, 0), (20, 16, 0.1)),
    ((0.9, 0.1, 0.1), (5, -3, 1), (10, 2, 2)),
    ((0.1, 0.8, 0.2), (-4, 4, 1), (2, 7, 2)),
    ((0.15, 0.25, 0.95), (-5, -4, 4), (2, 2, 8)),
]


def lopsided(per_box=1000, sky=0):
    generator, parts = torch.Generator().manual_seed(0), []
    for color, middle, sides in BOXES:
        noise = torch.randn(per_box, 10, generator=generator)
        means = (torch.rand(per_box, 3, generator=generator) - 0.5) * torch.tensor(sides) + torch.tensor(
            middle
        )
        sh = at_degree(sh_from_colors((torch.tensor(color) + 0.05 * noise[:, :3]).clamp(0, 1)), 2)
        sh[:, 1:4] = torch.tensor([[0.3, 0, 0], [0, -0.3, 0], [0, 0, 0.3]])  # each axis has its own sheen
        scale = (0.45 if sides[2] < 1 else 0.25) * (1000 / per_box) ** 0.5
        log_scales = 0.3 * noise[:, 3:6] + torch.tensor([scale, scale, scale / 3]).log()
        rotations = noise[:, 6:] * torch.tensor([1, 0.2, 0.2, 1])
        parts.append(Gaussians(means, log_scales, rotations, torch.full((per_box,), 1.5), sh))
    scene = replace(concatenate(parts), up=(0, 0, 1))
    if not sky:
        return scene
    far = scene[:sky]
    directions = torch.nn.functional.normalize(torch.randn(sky, 3, generator=generator), dim=1)
    whole = concatenate([scene, replace(far, means=300 * directions, log_scales=far.log_scales + 4.5)])
    return whole.with_columns({SKY: (torch.arange(len(whole)) >= len(scene)).float()})


def around(count=12, width=96, height=72, start=-1.0):
    turns = start + torch.arange(count) * 2 * torch.pi / count
    return [
        Camera.look_at((24 * turn.cos(), 24 * turn.sin(), 14), (0, 0, 1), width=width, height=height)
        for turn in turns
    ]
