"""Runs of Gaussians in Morton order, and the side information that each run gets: the hyperprior."""

import torch
from torch import Tensor

from mottle.formats.codec import fixed
from mottle.formats.codec.columns import Known
from mottle.formats.codec.entropy import Reader, Writer
from mottle.formats.codec.fixed import ONE

GROUP = 32
_HINT_STEP = ONE // 2
_MOST_STEPS = 63


def group_means(values: Tensor) -> Tensor:
    """Of int32 values in Morton order, rounded down. The last value fills up the last group."""
    filled = torch.cat([values, values[-1:].expand(-len(values) % GROUP)])
    return filled.view(-1, GROUP).sum(dim=1, dtype=torch.int32) // GROUP


def write_hint(writer: Writer, known: Known, name: str, values: Tensor) -> None:
    """Tell the decoder roughly each group's mean of `values` [N], as one more feature for the models."""
    means = group_means(
        known.neighbours.in_morton_order(values.nan_to_num(0).clamp(-15 * ONE, 15 * ONE).int())
    )
    counts = (means - means[:1] + _HINT_STEP // 2) // _HINT_STEP
    changes = counts.diff(prepend=torch.zeros_like(counts[:1]))
    writer.symbols(name, fixed.zigzag(changes), torch.zeros_like(changes))
    _add_hint(known, name, changes)


def read_hint(reader: Reader, known: Known, name: str) -> None:
    contexts = torch.zeros_like(known.values["depth"][::GROUP])
    _add_hint(known, name, fixed.unzigzag(reader.symbols(name, contexts)))


def _add_hint(known: Known, name: str, changes: Tensor) -> None:
    hints = _HINT_STEP * changes.cumsum(dim=0).clamp_(-_MOST_STEPS, _MOST_STEPS).int()
    # A group has one anchor and one row of level 1, and then twice as many with each level.
    sizes = [rows.stop - rows.start for rows in known.neighbours.levels]
    parts = [
        hints[:, None].expand(-1, 1 << max(level - 1, 0)).flatten()[:size] for level, size in enumerate(sizes)
    ]
    known.values[name] = torch.cat(parts)
