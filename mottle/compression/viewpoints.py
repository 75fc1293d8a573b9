"""Cameras for a scene that comes without any.

Candidates stand at all distances around the subject, inside it and outside, and each faces one of the
Gaussians. From small pictures of them, those are chosen that together show the most Gaussians best. That
passes over any that stand in a wall or face a blur, and assumes nothing about which way is up.
In a moving scene each candidate has a time, at which the Gaussian that it faces shows.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.compression.importance import ViewSet, blend_weights
from mottle.compression.sampling import time_of
from mottle.scene.camera import Camera
from mottle.scene.framing import estimate_frame
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import REACH

CANDIDATES_PER_VIEW = 3
NEAREST, FARTHEST = 0.3, 3.0  # from the centre, in radii of the subject
FOV_DEGREES = 45.0
TRIAL_SIZES = 96, 240  # between them, about four pixels for each Gaussian
_SAMPLE_SIZE = 50_000
_VIEWS_AT_ONCE = 80  # of a clip, which is taken one time window after another


def cameras_around(gaussians: Gaussians, count: int, size: int, seed: int) -> list[Camera]:
    """`count` cameras `size` pixels wide, relative to the scene's origin.

    They are in the order of their worth, or for a moving scene in that of their times.
    """
    if gaussians.motion is None:
        return _best(gaussians, _candidates(gaussians, CANDIDATES_PER_VIEW * count, size, seed), count)
    candidates = sorted(_candidates(gaussians, CANDIDATES_PER_VIEW * count, size, seed), key=time_of)
    times, reaches, chosen = gaussians.moves.times, REACH * gaussians.moves.log_lifetimes.exp(), []
    for first in range(0, len(candidates), CANDIDATES_PER_VIEW * _VIEWS_AT_ONCE):
        some = candidates[first : first + CANDIDATES_PER_VIEW * _VIEWS_AT_ONCE]
        present = (times + reaches >= time_of(some[0])) & (times - reaches <= time_of(some[-1]))
        chosen += _best(gaussians[present], some, len(some) // CANDIDATES_PER_VIEW)
    return sorted(chosen, key=time_of)


def _best(gaussians: Gaussians, candidates: list[Camera], count: int) -> list[Camera]:
    size = int(np.clip(np.sqrt(6 * len(gaussians)), *TRIAL_SIZES))
    trials = ViewSet([camera.limited_to(size) for camera in candidates], (0.0, 0.0, 0.0))
    stride = len(gaussians) // _SAMPLE_SIZE + 1
    painted = torch.zeros_like(gaussians.opacity_logits)
    shown = painted.new_empty(len(candidates), len(painted[::stride]))
    for sample, (rows, weights) in zip(shown, blend_weights(gaussians, trials), strict=True):
        painted.zero_()[rows] = weights
        sample.copy_(painted[::stride])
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
    faced = gaussians[rows.to(gaussians.device)].to("cpu")
    times = _moments(faced, random)
    targets = faced.sliced(times).means.double()
    height = max(2 * size // 3, 1)
    cameras = [
        Camera.look_at(position, target, up=up, width=size, height=height, fov_degrees=FOV_DEGREES)
        for position, target, up in zip(
            positions, targets, random.normal(size=(count, 3)).tolist(), strict=True
        )
    ]
    return [
        replace(camera, near=0.05 * radius, time=None if gaussians.motion is None else time)
        for camera, time in zip(cameras, times.tolist(), strict=True)
    ]


def _moments(gaussians: Gaussians, random: np.random.Generator) -> Tensor:
    """[N] a frame's time at which each shows, or any time if the scene is static."""
    if gaussians.motion is None:
        return torch.zeros(len(gaussians))
    times, lifetimes = gaussians.moves.times, gaussians.moves.log_lifetimes.exp()
    start, end = (times - lifetimes).clamp(0, 1), (times + lifetimes).clamp(0, 1)
    moments = start + (end - start) * torch.from_numpy(random.random(len(times))).float()
    return (moments / gaussians.clip.interval).round() * gaussians.clip.interval
