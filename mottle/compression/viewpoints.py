"""Cameras for a scene that comes without any.

Candidates stand at all distances around the subject, inside it and outside, and each faces one of the
Gaussians. From small pictures of them, those are chosen that together show the most Gaussians best. That
passes over any that stand in a wall or face a blur, and assumes nothing about which way is up.
"""

from dataclasses import replace

import numpy as np
import torch

from mottle.compression.importance import Audience, blend_weights
from mottle.scene.camera import Camera
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians

CANDIDATES_PER_VIEW = 3
NEAREST, FARTHEST = 0.3, 3.0  # from the centre, in radii of the subject
FOV_DEGREES = 45.0
TRIAL_SIZE = 240
_SAMPLE_SIZE = 50_000


def cameras_around(gaussians: Gaussians, count: int, size: int, seed: int) -> list[Camera]:
    """`count` cameras in the order of their worth, relative to the scene's origin, `size` pixels wide."""
    candidates = _candidates(gaussians, CANDIDATES_PER_VIEW * count, size, seed)
    trials = Audience([camera.limited_to(TRIAL_SIZE) for camera in candidates], (0.0, 0.0, 0.0))
    stride = len(gaussians) // _SAMPLE_SIZE + 1
    shown = torch.stack([weights[::stride].clone() for weights in blend_weights(gaussians, trials)])
    seen, taken, chosen = torch.zeros_like(shown[0]), torch.zeros_like(shown[:, 0]), []
    for _ in range(count):
        best = int(((seen + shown).sqrt_().sum(dim=1) + taken).argmax())  # a second look is worth less
        seen += shown[best]
        taken[best] = -torch.inf
        chosen.append(candidates[best])
    return chosen


def _candidates(gaussians: Gaussians, count: int, size: int, seed: int) -> list[Camera]:
    frame, random = estimate_frame(gaussians), np.random.default_rng(seed)
    center = frame.center - frame.center.new_tensor(gaussians.origin)
    # A lone Gaussian, or a heap of them, is as large as its scales.
    radius = max(frame.radius, 3 * float(gaussians.log_scales.amax(dim=1).median().clamp(-30, 30).exp()))
    directions = torch.from_numpy(random.normal(size=(count, 3)))
    distances = torch.from_numpy(
        radius * np.exp(random.uniform(np.log(NEAREST), np.log(FARTHEST), size=(count, 1)))
    )
    positions = center + distances * directions / directions.norm(dim=1, keepdim=True)
    rows = torch.from_numpy(random.integers(len(gaussians), size=count))
    targets = gaussians.means[rows.to(gaussians.device)].cpu().double()
    height = max(2 * size // 3, 1)
    cameras = [
        Camera.look_at(position, target, up=up, width=size, height=height, fov_degrees=FOV_DEGREES)
        for position, target, up in zip(
            positions, targets, random.normal(size=(count, 3)).tolist(), strict=True
        )
    ]
    return [replace(camera, near=0.05 * radius) for camera in cameras]
