"""Finds and describes the SIFT keypoints of a batch of pictures (Lowe 2004), with RootSIFT's normalisation."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.poses.backend import DIRECTIONS, LEVELS, SolverKernels
from mottle.poses.vectors import summed

BASE_SCALE = 1.6  # the blur of an octave's first level, in its pixels
CAMERA_BLUR = 0.5  # that a picture is taken to have
SMALLEST_OCTAVE = 24  # pixels
# Contrasts, with white at 1. Faint keypoints are taken only as long as there is room.
CLEAR_CONTRAST, FAINT_CONTRAST = 0.02 / 3, 0.0012
CELLS = 12  # along the longer side; crowded cells must offer more to get another keypoint
SECOND_PEAK = 0.8  # of the highest, from which a direction gets a keypoint too
MASK_MARGIN = 3.0  # scales between a keypoint and the nearest masked pixel


class Keypoints(NamedTuple):
    pictures: Tensor  # [K] ascending
    frames: (
        Tensor  # [K, 4] x and y with pixel centres at +0.5, scale and angle; a picture's most useful first
    )
    descriptors: Tensor  # uint8 [K, 128], of length 512


def find_keypoints(
    backend: SolverKernels, grey: Tensor, limit: int, clearance: Tensor | None = None
) -> Keypoints:
    """At most `limit` in each of `grey` [B, H, W], from 0 to 1. `clearance` is the distance from any masked pixel."""
    count, height, width = grey.shape
    sizes, h, w = [(2 * height - 1, 2 * width - 1)], height, width
    while min(h, w) >= SMALLEST_OCTAVE:
        sizes.append((h, w))
        h, w = (h + 1) // 2, (w + 1) // 2
    if len(sizes) == 1:
        return Keypoints(grey.new_empty(0).long(), grey.new_empty(0, 4), grey.new_empty(0, 128).byte())
    lengths = [LEVELS * count * h * w for h, w in sizes]
    pyramid = grey.new_empty(sum(lengths))
    parts = pyramid.split(lengths)
    octaves = [part.view(LEVELS, count, *size) for part, size in zip(parts, sizes, strict=True)]

    def search(octave: int, first: Tensor, blur: float | None) -> Tensor:
        found = _search(backend, first, blur, octaves[octave])
        return torch.nn.functional.pad(found, (0, 1), value=octave)

    found = [search(1, grey, CAMERA_BLUR)]
    for octave in range(2, len(octaves)):
        found.append(search(octave, octaves[octave - 1][LEVELS - 3, :, ::2, ::2], None))
    # The doubled picture costs three times as much as all the rest, so it is searched only for want of keypoints.
    contrast, owners = torch.cat(found).T[3:5]
    if (wanting := summed((contrast > CLEAR_CONTRAST).long(), owners.long(), count) < limit).any():
        doubled = torch.nn.functional.interpolate(
            grey[:, None], sizes[0], mode="bilinear", align_corners=True
        )
        finest = search(0, doubled[:, 0], 2 * CAMERA_BLUR)
        found.append(finest[wanting[finest[:, 4].long()]])

    x, y, level, contrast, owners, octave = torch.cat(found).T
    step, scale, pictures = 2 ** (octave - 1), BASE_SCALE * 2 ** (level / 3), owners.long()
    frames = torch.stack([x * step + 0.5, y * step + 0.5, scale * step], 1)
    chosen = _most_useful(pictures, frames, contrast, max(height, width), clearance)
    chosen = chosen[_ranks(pictures[chosen]) < limit]
    table = torch.tensor([(part.storage_offset(), w, h) for part, (h, w) in zip(parts, sizes, strict=True)])
    planes = table.to(grey.device)[octave[chosen].long()]
    planes[:, 0] += (level.round().long() * count + pictures)[chosen] * planes[:, 1] * planes[:, 2]
    points = torch.stack([x, y, scale, torch.zeros_like(x)], 1)[chosen]

    rows, angles = _peaks(backend.directions(pyramid, planes, points))
    kept = (_ranks(pictures[chosen[rows]]) < limit).nonzero()[:, 0]
    rows, angles = rows[kept], angles[kept]
    histograms = backend.describe(pyramid, planes[rows], torch.column_stack([points[rows, :3], angles]))
    frames = torch.column_stack([frames[chosen[rows]], angles])
    return Keypoints(pictures[chosen[rows]], frames, _root_normalised(histograms))


def _search(backend: SolverKernels, first: Tensor, blur: float | None, levels: Tensor) -> Tensor:
    """Fill an octave's `levels` from `first`, which has that `blur` or else the base scale, and find its extrema."""
    if blur is None:
        levels[0] = first
    else:
        backend.blur(first, _taps(blur, BASE_SCALE, first.device), levels[0])
    for level in range(1, LEVELS):
        scales = (BASE_SCALE * 2 ** (each / 3) for each in (level - 1, level))
        backend.blur(levels[level - 1], _taps(*scales, first.device), levels[level])
    return backend.extrema(levels, levels.new_full((1,), FAINT_CONTRAST))


@cache
def _taps(before: float, after: float, device: torch.device) -> Tensor:
    sigma = math.sqrt(after**2 - before**2)
    radius = math.ceil(3.5 * sigma)
    return torch.softmax(-(torch.arange(-radius, radius + 1) ** 2) / (2 * sigma**2), 0).to(device)


def _most_useful(
    pictures: Tensor, frames: Tensor, contrast: Tensor, side: int, clearance: Tensor | None
) -> Tensor:
    """The indices of the unmasked keypoints, by picture: first those that are clear, large and far from others."""
    x, y, scale = frames.T
    worth = contrast * scale.sqrt()
    cells = (pictures * CELLS + (y * (CELLS / side)).long()) * CELLS + (x * (CELLS / side)).long()
    order = (y.double() * 2**24 + x).argsort()  # a GPU finds them in any order
    if clearance is not None:
        order = order[(clearance[pictures, y.long(), x.long()] > MASK_MARGIN * scale)[order]]
    order = order[worth[order].argsort(descending=True, stable=True)]
    cells, by_cell = cells[order].sort(stable=True)
    order = order[by_cell]
    order = order[(worth[order] / (_ranks(cells) + 1).sqrt()).argsort(descending=True, stable=True)]
    return order[pictures[order].argsort(stable=True)]


def _ranks(groups: Tensor) -> Tensor:
    """Each item's place in its group, for ascending `groups`."""
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)


def _peaks(histograms: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the angle of each histogram's highest peak, and of a second that is nearly as high."""
    before, after = histograms.roll(1, 1), histograms.roll(-1, 1)
    heights, bins = (histograms * ((histograms > before) & (histograms >= after))).topk(2, 1)
    rows, columns = (heights > SECOND_PEAK * heights[:, :1]).nonzero().T
    bins = bins[rows, columns]
    offsets = ((before - after) / (2 * (before + after - 2 * histograms)))[rows, bins]
    return rows, (bins + offsets) * (math.tau / DIRECTIONS)


def _root_normalised(histograms: Tensor) -> Tensor:
    clipped = torch.minimum(histograms, 0.2 * histograms.norm(dim=1, keepdim=True))
    roots = (clipped / clipped.sum(1, keepdim=True).clamp(min=1e-20)).sqrt()
    return (512 * roots).round().clamp(max=255).byte()
