"""Finds and describes the SIFT keypoints of one picture (Lowe 2004), with RootSIFT's normalisation."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.poses.backend import DIRECTIONS, LEVELS, SolverKernels

BASE_SCALE = 1.6  # the blur of an octave's first level, in its pixels
CAMERA_BLUR = 0.5  # that a picture is taken to have
SMALLEST_OCTAVE = 24  # pixels
# Contrasts, with white at 1. Faint keypoints are taken only as long as there is room.
CLEAR_CONTRAST, FAINT_CONTRAST = 0.02 / 3, 0.0012
CELLS = 12  # along the longer side; crowded cells must offer more to get another keypoint
SECOND_PEAK = 0.8  # of the highest, from which a direction gets a keypoint too
MASK_MARGIN = 3.0  # scales between a keypoint and the nearest masked pixel


class Keypoints(NamedTuple):
    frames: Tensor  # [K, 4] x and y with pixel centres at +0.5, scale and angle; the most useful first
    descriptors: Tensor  # uint8 [K, 128], of length 512


def find_keypoints(
    backend: SolverKernels, grey: Tensor, limit: int, clearance: Tensor | None = None
) -> Keypoints:
    """At most `limit` in `grey` [H, W], from 0 to 1. `clearance` [H, W] is the distance from any masked pixel."""
    height, width = grey.shape
    sizes, (h, w) = [(2 * height - 1, 2 * width - 1)], grey.shape
    while min(h, w) >= SMALLEST_OCTAVE:
        sizes.append((h, w))
        h, w = (h + 1) // 2, (w + 1) // 2
    if len(sizes) == 1:
        return Keypoints(grey.new_empty(0, 4), grey.new_empty(0, 128, dtype=torch.uint8))
    pyramid = grey.new_empty(LEVELS * sum(h * w for h, w in sizes))
    parts = pyramid.split([LEVELS * h * w for h, w in sizes])
    octaves = [part.view(LEVELS, *size) for part, size in zip(parts, sizes, strict=True)]

    def search(octave: int, first: Tensor, blur: float | None) -> Tensor:
        found = _search(backend, first, blur, octaves[octave])
        return torch.nn.functional.pad(found, (0, 1), value=octave)

    found = [search(1, grey, CAMERA_BLUR)]
    for octave in range(2, len(octaves)):
        found.append(search(octave, octaves[octave - 1][LEVELS - 3, ::2, ::2], None))
    # The doubled picture costs three times as much as all the rest, so it is searched only for want of keypoints.
    if int((torch.cat(found)[:, 3] > CLEAR_CONTRAST).sum()) < limit:
        doubled = torch.nn.functional.interpolate(
            grey[None, None], sizes[0], mode="bilinear", align_corners=True
        )
        found.append(search(0, doubled[0, 0], 2 * CAMERA_BLUR))

    x, y, level, contrast, octave = torch.cat(found).T
    step, scale = 2 ** (octave - 1), BASE_SCALE * 2 ** (level / 3)
    frames = torch.stack([x * step + 0.5, y * step + 0.5, scale * step], 1)
    chosen = _most_useful(frames, contrast, grey.shape, clearance)[:limit]
    table = torch.tensor([(part.storage_offset(), w, h) for part, (h, w) in zip(parts, sizes, strict=True)])
    planes = table.to(grey.device)[octave[chosen].long()]
    planes[:, 0] += level[chosen].round().long() * planes[:, 1] * planes[:, 2]
    points = torch.stack([x, y, scale, torch.zeros_like(x)], 1)[chosen]

    rows, angles = _peaks(backend.directions(pyramid, planes, points), limit)
    points = torch.column_stack([points[rows, :3], angles])
    histograms = backend.describe(pyramid, planes[rows], points)
    return Keypoints(torch.column_stack([frames[chosen[rows]], angles]), _root_normalised(histograms))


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


def _most_useful(frames: Tensor, contrast: Tensor, size: torch.Size, clearance: Tensor | None) -> Tensor:
    """The indices of the unmasked keypoints: first those that are clear, large and far from others."""
    x, y, scale = frames.T
    worth, side = contrast * scale.sqrt(), max(size) / CELLS
    cells = (y / side).long() * CELLS + (x / side).long()
    order = (y.double() * 2**24 + x).argsort()  # a GPU finds them in any order
    if clearance is not None:
        order = order[(clearance[y.long(), x.long()] > MASK_MARGIN * scale)[order]]
    order = order[worth[order].argsort(descending=True, stable=True)]
    cells, by_cell = cells[order].sort(stable=True)
    order = order[by_cell]
    rank = torch.arange(len(order), device=order.device) - torch.searchsorted(cells, cells)
    return order[(worth[order] / (rank + 1).sqrt()).argsort(descending=True, stable=True)]


def _peaks(histograms: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The row and the angle of each histogram's highest peak, and of a second that is nearly as high."""
    before, after = histograms.roll(1, 1), histograms.roll(-1, 1)
    heights, bins = (histograms * ((histograms > before) & (histograms >= after))).topk(2, 1)
    rows, columns = (heights > SECOND_PEAK * heights[:, :1]).nonzero()[:limit].T
    bins = bins[rows, columns]
    offsets = ((before - after) / (2 * (before + after - 2 * histograms)))[rows, bins]
    return rows, (bins + offsets) * (math.tau / DIRECTIONS)


def _root_normalised(histograms: Tensor) -> Tensor:
    clipped = torch.minimum(histograms, 0.2 * histograms.norm(dim=1, keepdim=True))
    roots = (clipped / clipped.sum(1, keepdim=True).clamp(min=1e-20)).sqrt()
    return (512 * roots).round().clamp(max=255).byte()
