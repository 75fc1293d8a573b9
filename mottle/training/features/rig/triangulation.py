"""Points on what the cameras of one instant have evidence of: where their evidence and their colours agree."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mottle.gpu.devices import sent
from mottle.training.data.layout import FEWEST_CAMERAS
from mottle.training.features.rig.backgrounds import MaskedPhoto
from mottle.training.init import stereo

_PLANES, _FINE_PLANES = 64, 9
_WORST_DIFFERENCE = 0.2  # of colours; beyond it the camera is taken to show something else
_MOST_DOUBT = 0.4  # the mean lack of evidence, over the cameras that have the point in view
_MOST_CAMERAS = 32


def triangulate(
    shots: Sequence[MaskedPhoto], depths: tuple[float, float], count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """At most `count` world points [P, 3] between the two `depths`, and their colours [P, 3]."""
    shots = shots[:: len(shots) // (_MOST_CAMERAS + 1) + 1]
    chances = torch.cat([(shot.evidence == 1).flatten() for shot in shots])
    chosen = stereo.sample_pixels(chances, count, generator)
    ends = torch.tensor([shot.evidence.numel() for shot in shots]).cumsum(dim=0)
    sizes = torch.searchsorted(chosen, ends.to(chosen.device)).diff(prepend=chosen.new_zeros(1)).tolist()
    parts = []
    for shot, pixels, end in zip(shots, chosen.split_with_sizes(sizes), ends.tolist(), strict=True):
        pixels = pixels - (end - shot.evidence.numel())
        tips = stereo.in_world(shot.camera, stereo.rays_through(shot.camera, pixels))
        origins = sent(shot.camera.position, tips).expand_as(tips)
        parts.append((origins, tips - origins, shot.color.flatten(1)[:, pixels].T))
    origins, rays, colors = map(torch.cat, zip(*parts, strict=True))

    ratio = (depths[1] / depths[0]) ** (1 / (_PLANES - 1))
    coarse = depths[0] * ratio ** (torch.arange(_PLANES, device=rays.device) - 0.5 + _jitter(rays, generator))
    best, _ = _best_depths(shots, origins, rays, colors, coarse)
    fine = best * ratio ** torch.linspace(-1, 1, _FINE_PLANES, device=rays.device)
    best, sure = _best_depths(shots, origins, rays, colors, fine)
    return (origins + best * rays)[sure], colors[sure]


def _jitter(rays: Tensor, generator: torch.Generator) -> Tensor:
    return rays.new_empty(len(rays), 1).uniform_(generator=generator)


def _best_depths(
    shots: Sequence[MaskedPhoto], origins: Tensor, rays: Tensor, colors: Tensor, depths: Tensor
) -> tuple[Tensor, Tensor]:
    """Of each ray's `depths` [R, D] the best [R, 1], and [R] whether enough cameras bear it out."""
    witnesses, doubt, mismatch, votes = depths.new_zeros(4, *depths.shape)
    directions = rays / rays.norm(dim=1, keepdim=True)
    for shot in shots:
        camera = shot.camera
        start, end = stereo.in_camera(camera, origins), stereo.in_camera(camera, origins + rays)
        x, y, z = torch.addcmul(start.T[..., None], (end - start).T[..., None], depths)
        x, y = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
        own = (start.norm(dim=1) < 1e-4 * depths[:, 0])[:, None]
        seen = (z > camera.near) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height) & ~own
        pixels = (y.floor() * camera.width + x.floor()).where(seen, 0).long()
        witnesses += seen
        doubt += (1 - shot.evidence.take(pixels)) * seen
        # Only a camera that looks the same way can see the same side.
        alike = (directions * sent(camera.camera_from_world[2, :3], rays)).sum(dim=1).clamp_min(0).square()
        rows = (alike > 0.2).nonzero()[:, 0]
        theirs = shot.color.flatten(1)[:, pixels[rows]]
        difference = (theirs - colors[rows].T[..., None]).abs().mean(dim=0) / _WORST_DIFFERENCE
        weights = alike[rows, None] * seen[rows]
        mismatch[rows] += weights * difference.clamp_max(1)
        votes[rows] += weights
    # One imaginary camera that disagrees keeps a place that few see from winning by chance.
    costs = (doubt + 1) / (witnesses + 1) + (mismatch + 1) / (votes + 1)
    best = costs.argmin(dim=1, keepdim=True)
    witnesses, doubt = witnesses.gather(1, best)[:, 0], doubt.gather(1, best)[:, 0]
    return depths.gather(1, best), (witnesses >= FEWEST_CAMERAS - 1) & (doubt <= _MOST_DOUBT * witnesses)
