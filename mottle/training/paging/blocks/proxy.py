"""A block's context: frozen stand-ins for the other blocks, which hide it and show behind it as those do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.scene.gaussians import Gaussians, concatenate
from mottle.training.paging.blocks.partition import Frustums

_VIEWS = 12  # of the block's, that choose its context
_CELLS = 16  # along each side of an image
_MOST_WIDENING = 4.0
_ROWS_AT_ONCE = 2**15  # about 30 MB of working memory


class _Footprints(NamedTuple):
    areas: Tensor  # [V, N] as shares of the image, times opacity
    cells: Tensor  # [V, N] in which the centres lie


def context_for(
    blocks: Sequence[Gaussians],
    own: int,
    sight: Frustums,
    views: np.ndarray,
    *,
    most: int,
    generator: torch.Generator,
    device: torch.device,
) -> Gaussians:
    """At most `most` rows of the other blocks, each with a chance that goes by how much of block `own` it overlaps.

    Each is widened to cover for those left out. Keeping just the largest leaves holes wherever there is detail.
    The blocks and the result are on the CPU, and `device` works out the overlaps.
    """
    others = [*blocks[:own], *blocks[own + 1 :]]
    if sum(map(len, others)) <= most:
        return concatenate(others)
    some = views[:: len(views) // _VIEWS + 1].tolist()
    scores = _overlaps(blocks[own], others, partial(_footprints, sight, some, device)) + 1e-12
    # Priority sampling (Duffield et al. 2007): the first to be left out tells the chances of the rest.
    drawn = (scores / (1 - torch.rand(len(scores), generator=generator))).topk(most + 1, sorted=False)
    cutoff, left_out = drawn.values.min(dim=0)
    chosen = torch.zeros(len(scores), dtype=torch.bool).index_fill_(0, drawn.indices, True)
    chosen[drawn.indices[left_out]] = False
    each_rows = (each.nonzero()[:, 0] for each in chosen.split([*map(len, others)]))
    kept = concatenate([block[rows] for block, rows in zip(others, each_rows, strict=True)])
    widening = (cutoff / scores[chosen]).sqrt().clamp(1, _MOST_WIDENING)
    broad = kept.log_scales.argmin(dim=1, keepdim=True) != torch.arange(3)
    return replace(kept, log_scales=kept.log_scales + widening.log()[:, None] * broad)


def _overlaps(
    own: Gaussians, others: Sequence[Gaussians], footprints: Callable[[Gaussians], Iterator[_Footprints]]
) -> Tensor:
    """For each row of `others`, about how many images' worth of `own`'s pixels it covers."""
    covered = torch.stack(
        [
            areas.new_zeros(len(areas), _CELLS**2).scatter_add_(1, cells, areas)
            for areas, cells in footprints(own)
        ]
    )
    covered = (_CELLS**2 * covered.sum(dim=0)).clamp_max(1)
    scores = [
        # A large one reaches other cells too.
        (areas * torch.maximum(covered.gather(1, cells), areas.sqrt())).sum(dim=0).cpu()
        for block in others
        for areas, cells in footprints(block)
    ]
    return torch.cat(scores).nan_to_num()


def _footprints(
    sight: Frustums, views: list[int], device: torch.device, block: Gaussians
) -> Iterator[_Footprints]:
    """Of some rows at a time, and at least once."""
    cameras = [sight.cameras[view] for view in views]
    lenses = [[each.near, each.fx * each.fy / (each.width * each.height)] for each in cameras]
    near, focal = torch.tensor(lenses, device=device).T[..., None]
    for first in range(0, max(len(block), 1), _ROWS_AT_ONCE):
        rows = block[first : first + _ROWS_AT_ONCE]
        log_scales, places = rows.log_scales.to(device), sight.places(rows.means.to(device), views).mT
        face = (
            2 * torch.pi * rows.opacities.to(device) * (log_scales.sum(dim=1) - log_scales.amin(dim=1)).exp()
        )
        depths = torch.maximum(places[:, 2], near)
        areas = (face * focal / depths**2).clamp_max(1)
        centres = (places[:, :2] / depths[:, None]).transpose(0, 1)
        areas *= (places[:, 2] > near) & (torch.maximum(*(centres - 0.5).abs()) < 0.5 + areas.sqrt())
        column, row = (_CELLS * centres).nan_to_num().clamp(0, _CELLS - 1).long()
        yield _Footprints(areas, row * _CELLS + column)
