"""Points on what the cameras of one instant have evidence of: where their evidence and their colours agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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
_SAMPLES_AT_ONCE = {"cuda": 4_000_000, "cpu": 200_000}  # a GPU waits for launches, and a CPU for memory


class _Cameras(NamedTuple):
    """With a row for each, so that one operation serves many."""

    rotations: Tensor  # [S, 3, 3] camera from world
    positions: Tensor  # [S, 3]
    focals: Tensor  # [S, 2]
    centres: Tensor  # [S, 2]
    nears: Tensor  # [S]
    sizes: Tensor  # [S, 2] int64 width and height
    starts: Tensor  # [S] int64: where its pixels begin among those of all

    @staticmethod
    def of(shots: Sequence[MaskedPhoto]) -> "_Cameras":
        cameras, like = [shot.camera for shot in shots], shots[0].color
        poses = np.stack([each.camera_from_world.double().numpy() for each in cameras])
        rotations = poses[:, :3, :3]
        lenses = np.array([[each.fx, each.fy, each.cx, each.cy, each.near] for each in cameras])
        sizes = np.array([[each.width, each.height] for each in cameras], np.int64)
        floats = (
            rotations,
            -np.einsum("sij,si->sj", rotations, poses[:, :3, 3]),
            lenses[:, :2],
            lenses[:, 2:4],
            lenses[:, 4],
        )
        integers = sizes, sizes.prod(axis=1).cumsum() - sizes.prod(axis=1)
        return _Cameras(
            *(sent(torch.from_numpy(each), like) for each in floats),
            *(torch.from_numpy(each).to(like.device) for each in integers),
        )

    def taken(self, rows: Tensor | slice) -> "_Cameras":
        return _Cameras(*(each[rows] for each in self))


def triangulate(
    shots: Sequence[MaskedPhoto], depths: tuple[float, float], count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """At most `count` world points [P, 3] between the two `depths`, and their colours [P, 3]."""
    shots = shots[:: len(shots) // (_MOST_CAMERAS + 1) + 1]
    cameras = _Cameras.of(shots)
    evidence = torch.cat([shot.evidence.flatten() for shot in shots])
    all_colors = torch.cat([shot.color.flatten(1) for shot in shots], dim=1)
    chosen = stereo.sample_pixels(evidence == 1, count, generator)
    own = cameras.taken(torch.searchsorted(cameras.starts, chosen, right=True) - 1)
    pixels, widths = chosen - own.starts, own.sizes[:, 0]
    slopes = (torch.stack([pixels % widths, pixels // widths], dim=1) + 0.5 - own.centres) / own.focals
    rays = (slopes[..., None] * own.rotations[:, :2]).sum(dim=1) + own.rotations[:, 2]
    colors = all_colors[:, chosen].T
    given = cameras, evidence, all_colors, own.positions, rays, colors

    ratio = (depths[1] / depths[0]) ** (1 / (_PLANES - 1))
    coarse = depths[0] * ratio ** (torch.arange(_PLANES, device=rays.device) - 0.5 + _jitter(rays, generator))
    best, _ = _best_depths(*given, coarse)
    fine = best * ratio ** torch.linspace(-1, 1, _FINE_PLANES, device=rays.device)
    best, sure = _best_depths(*given, fine)
    return (own.positions + best * rays)[sure], colors[sure]


def _jitter(rays: Tensor, generator: torch.Generator) -> Tensor:
    return rays.new_empty(len(rays), 1).uniform_(generator=generator)


def _best_depths(
    cameras: _Cameras,
    evidence: Tensor,
    all_colors: Tensor,
    origins: Tensor,
    rays: Tensor,
    colors: Tensor,
    depths: Tensor,
) -> tuple[Tensor, Tensor]:
    """Of each ray's `depths` [R, D] the best [R, 1], and [R] whether enough cameras bear it out."""
    witnesses, doubt, mismatch, votes = depths.new_zeros(4, *depths.shape)
    at_once = max(_SAMPLES_AT_ONCE[rays.device.type] // max(depths.numel(), 1), 1)
    for first in range(0, len(cameras.starts), at_once):
        some = cameras.taken(slice(first, first + at_once))
        start, along = (  # [3, S, R, 1] in each camera's axes
            (some.rotations[:, None] * vectors[..., None, :]).sum(dim=3).permute(2, 0, 1)[..., None]
            for vectors in (origins - some.positions[:, None], rays)
        )
        focals, centres, sizes = (each.T[..., None, None] for each in (some.focals, some.centres, some.sizes))
        points = torch.addcmul(start, along, depths)
        places = torch.addcmul(centres, focals, points[:2] / points[2])
        seen = (points[2] > some.nears[:, None, None]) & ((places >= 0) & (places < sizes)).all(dim=0)
        seen &= start.norm(dim=0) >= 1e-4 * depths[:, :1]  # a ray's own camera bears out any depth
        x, y = places.floor_()
        pixels = torch.addcmul(x, y, sizes[0]).where(seen, 0).long() + some.starts[:, None, None]
        witnesses += seen.sum(dim=0)
        doubt += ((1 - evidence.take(pixels)) * seen).sum(dim=0)
        # Only a camera that looks the same way can see the same side.
        alike = (along[2] / along.norm(dim=0)).clamp_min(0).square()
        weights = alike * (alike > 0.2) * seen
        theirs = all_colors.index_select(1, pixels.flatten()).view(3, *pixels.shape)
        difference = (theirs - colors.T[:, None, :, None]).abs_().mean(dim=0) / _WORST_DIFFERENCE
        mismatch += (weights * difference.clamp_max_(1)).sum(dim=0)
        votes += weights.sum(dim=0)
    # One imaginary camera that disagrees keeps a place that few see from winning by chance.
    costs = (doubt + 1) / (witnesses + 1) + (mismatch + 1) / (votes + 1)
    best = costs.argmin(dim=1, keepdim=True)
    witnesses, doubt = witnesses.gather(1, best)[:, 0], doubt.gather(1, best)[:, 0]
    return depths.gather(1, best), (witnesses >= FEWEST_CAMERAS - 1) & (doubt <= _MOST_DOUBT * witnesses)
