"""Launches the radix sort in sort.cu."""

from collections.abc import Sequence
from typing import NamedTuple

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
    keys: Tensor  # int32, as long as the input; the first `kept` entries are meaningful
    values: Tensor
    kept: Tensor  # int32; its first entry is the number of keys kept


def scratch_size(count: int, bits: int) -> int:
    """In int32 words."""
    return _SCRATCH_WORDS + _passes(bits) * blocks_for(count, _THREADS * _ITEMS) * 256


def sort_pairs(
    launcher: Launcher,
    buffers: Sequence[Tensor],
    scratch: Tensor,
    *,
    bits: int,
    numbered: bool = False,
    live_count: Tensor | None = None,
) -> Sorted:
    """Stably sort unsigned keys below 2^bits, leaving out those of -1.

    `buffers` are four int32 arrays of one length, all overwritten: the keys, the values and two spares.
    If `numbered`, the values are the keys' positions. `scratch` is `scratch_size` zeros.
    `live_count`, on the device, limits the sort to a prefix.
    """
    keys, values, to_keys, to_values = buffers
    count, passes = keys.shape[0], _passes(bits)
    blocks = blocks_for(count, _THREADS * _ITEMS)
    launcher.launch(_COUNT_DIGITS, blocks, keys, live_count, count, passes, scratch)
    for digit in range(passes):
        given = None if numbered and digit == 0 else values
        launcher.launch(
            _SORT_PASS, blocks, keys, given, live_count, count, digit, scratch, to_keys, to_values
        )
        keys, values, to_keys, to_values = to_keys, to_values, keys, values
    return Sorted(keys, values, scratch)


def _passes(bits: int) -> int:
    return max(1, blocks_for(bits, 8))
