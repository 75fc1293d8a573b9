"""Launches the radix sort in sort.cu."""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.gpu.launcher import Kernel, Launcher, blocks_for
from mottle.gpu.source import Source

MAX_KEYS = 2**30 - 1  # look-back words keep two bits for flags

_THREADS, _ITEMS = 256, 12
SOURCE = Source.of("rasterizer/cuda/sort.cu", kThreads=_THREADS, kItems=_ITEMS)
_COUNT_DIGITS = Kernel(SOURCE, "count_digits", _THREADS)
_SORT_PASS = Kernel(SOURCE, "sort_pass", _THREADS)
_SCRATCH_WORDS = 1 + 4 + 4 * 256  # sizeof(Scratch)


class Sorted(NamedTuple):
    keys: Tensor  # int32, as long as the input; the first `count` entries are meaningful
    values: Tensor
    count: Tensor  # int32; its first entry is the number of keys kept


def sort_pairs(
    launcher: Launcher, keys: Tensor, values: Tensor | None, *, bits: int, live_count: Tensor | None = None
) -> Sorted:
    """Stably sort unsigned `keys` below 2^bits, leaving out those of -1. The inputs are overwritten.

    `values` default to the keys' positions. `live_count`, on the device, limits the sort to a prefix.
    """
    count, passes = keys.shape[0], max(1, blocks_for(bits, 8))
    blocks = blocks_for(count, _THREADS * _ITEMS)
    scratch = keys.new_zeros(_SCRATCH_WORDS + passes * blocks * 256)
    launcher.launch(_COUNT_DIGITS, blocks, keys, live_count, count, passes, scratch)
    to_keys, to_values = torch.empty_like(keys), torch.empty_like(keys)
    from_values = torch.empty_like(keys) if values is None else values
    for digit in range(passes):
        given = values if digit == 0 else from_values
        launcher.launch(
            _SORT_PASS, blocks, keys, given, live_count, count, digit, scratch, to_keys, to_values
        )
        keys, from_values, to_keys, to_values = to_keys, to_values, keys, from_values
    return Sorted(keys, from_values, scratch)
