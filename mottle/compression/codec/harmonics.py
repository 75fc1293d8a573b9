"""Codes view-dependent colour.

The harmonics above the base colour are weights of a basis that the file stores. Each run of GROUP
Gaussians in Morton order shares an anchor's weights, and its members add their own, which are mostly zero.
A row of weights is coded up to its last that is not zero. How long a group's rows are on the whole is sent
ahead of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mottle.compression.codec import fixed
from mottle.compression.codec.colors import CHANNELS_FROM_RGB, SHOWING
from mottle.compression.codec.columns import LARGEST_LOG_STEP, Known, read_log_steps
from mottle.compression.codec.entropy import Reader, Writer
from mottle.compression.codec.fixed import LARGEST, ONE
from mottle.compression.codec.groups import GROUP, group_means, read_hint
from mottle.compression.codec.tools import Tools

SWEEP = "sweep"  # a hint: from how wide a range of directions a group is seen
GIVEN = (*SHOWING, SWEEP)  # what the model of the steps reads
BASIS_UNIT = 2**10
MIX_UNIT = 2**12
_MIXES = (CHANNELS_FROM_RGB * MIX_UNIT).round().double()
_BUSIEST = 7
_PLACES_PER_TABLE = 6
_BATCH = {"cpu": 128 * GROUP, "cuda": 2**15 * GROUP}  # rows rebuilt at once


class Weights(NamedTuple):
    """In Morton order."""

    counts: Tensor  # [n, 3 * (K - 1)] int16 numbers of steps: luma, orange and green for each basis function
    log_steps: Tensor  # [n] int32


class Harmonics(NamedTuple):
    basis: Tensor  # [K - 1, K] integers: each function as harmonics, the constant one included
    anchors: Weights
    members: Weights


def anchor_log_steps(log_steps: Tensor, shift: int) -> Tensor:
    return (group_means(log_steps) + shift).clamp_(0, LARGEST_LOG_STEP)


def write(writer: Writer, harmonics: Harmonics, anchor_shift: int, tools: Tools) -> None:
    """The model of the members' steps comes before this."""
    basis, anchors, members = harmonics
    writer.parameters([anchor_shift, *basis.flatten().tolist()])
    scan, lengths = _scan(anchors.counts)
    _write_rows(writer, "sh anchors", anchors.counts, scan, lengths, torch.zeros_like(lengths))
    scan, lengths = _scan(members.counts)
    activity = _octave(group_means(2 * lengths)) * tools.hyperprior
    writer.symbols("sh activity", activity, _busyness(anchors))
    _write_rows(writer, "sh", members.counts, scan, lengths, _length_contexts(activity, members.log_steps))


def read(reader: Reader, known: Known, coefficients: int) -> Harmonics:
    read_hint(reader, known, SWEEP)
    log_steps = known.neighbours.in_morton_order(read_log_steps(reader, known.features(GIVEN)))
    (shift,) = reader.parameters(1, -LARGEST_LOG_STEP, LARGEST_LOG_STEP)
    basis = torch.tensor(reader.parameters((coefficients - 1) * coefficients, -LARGEST, LARGEST))
    width, shared_steps = 3 * (coefficients - 1), anchor_log_steps(log_steps, shift)
    anchors = Weights(_read_rows(reader, "sh anchors", width, torch.zeros_like(shared_steps)), shared_steps)
    activity = reader.symbols("sh activity", _busyness(anchors)).clamp_max(_BUSIEST)
    members = Weights(_read_rows(reader, "sh", width, _length_contexts(activity, log_steps)), log_steps)
    return Harmonics(basis.view(-1, coefficients), anchors, members)


def coefficients(base: Tensor, harmonics: Harmonics | None) -> Tensor:
    """[N, K, 3] from the base colour's channels [N, 3], in Morton order.

    The products are of integers that float64 holds exactly, so the order of a matrix product's sums is moot.
    """
    mixes = _MIXES.to(base.device)
    flat = ((base.double() @ mixes) / (ONE * MIX_UNIT)).float()
    if harmonics is None:
        return flat[:, None]
    matrix = torch.kron(harmonics.basis.to(mixes), mixes)

    def expand(weights: Weights, rows: slice, into: Tensor) -> Tensor:
        counts = weights.counts[rows]
        steps = fixed.exp2(weights.log_steps[rows]).float() / (ONE * BASIS_UNIT * MIX_UNIT)
        into[: len(counts)].copy_(counts.double() @ matrix).mul_(steps[:, None])
        return into

    sh = flat.new_empty(len(harmonics.anchors.counts), GROUP, matrix.shape[1])
    shared = expand(harmonics.anchors, slice(None), torch.empty_like(sh[:, 0]))
    sh[-1], batch = 0, _BATCH[base.device.type]
    for first in range(0, len(base), batch):
        groups = slice(first // GROUP, (first + batch) // GROUP)
        expand(harmonics.members, slice(first, first + batch), sh[groups].flatten(0, 1))
        sh[groups].add_(shared[groups, None])
    sh = sh.view(-1, matrix.shape[1] // 3, 3)[: len(base)]
    sh[:, 0] += flat
    return sh


def _busyness(anchors: Weights) -> Tensor:
    return _octave(anchors.counts.abs().sum(dim=1, dtype=torch.int32))


def _octave(sums: Tensor) -> Tensor:
    """The number of bits in each of `sums`, up to _BUSIEST."""
    return fixed.log2((2 * sums + 1).clamp_max_(2**_BUSIEST)) >> fixed.FRACTION_BITS


def _length_contexts(activity: Tensor, log_steps: Tensor) -> Tensor:
    """The group's activity, and how the member's step compares with the group's, in half octaves."""
    both = torch.stack([activity, group_means(log_steps)]).repeat_interleave(GROUP, dim=1)
    activities, usual = both[:, : len(log_steps)]
    return 6 * activities + ((log_steps - usual) >> (fixed.FRACTION_BITS - 1)).clamp_(-3, 2) + 3


def _contexts(sums: Tensor, left: Tensor) -> Tensor:
    """By the sizes so far in a row, and by whether none, a few or many places follow this one."""
    return 3 * _octave(sums) + ((left + 7) >> 3).clamp_max_(2)


def _scan(counts: Tensor) -> tuple[Tensor, Tensor]:
    """The columns from the most used to the least, and each row's length in that order."""
    used = counts != 0
    scan = used.sum(dim=0).argsort(descending=True, stable=True)
    return scan, (used * (scan.argsort() + 1).to(torch.uint8)).amax(dim=1).int()


def _longest_first(lengths: Tensor, width: int) -> tuple[Tensor, Tensor, list[int]]:
    """An order of the rows, their lengths in it, and how many reach each place."""
    order = (width - lengths).to(torch.uint8).argsort(stable=True)
    reaching = len(lengths) - lengths.bincount(minlength=width + 1).cumsum(dim=0)[:width]
    return order, lengths[order], [count for count in reaching.tolist() if count]


def _write_rows(
    writer: Writer, name: str, counts: Tensor, scan: Tensor, lengths: Tensor, hints: Tensor
) -> None:
    writer.parameters(scan.tolist())
    writer.symbols(f"{name} lengths", lengths, hints)
    order, lengths, reaching = _longest_first(lengths, len(scan))
    columns, sums = counts[order].T, torch.zeros_like(lengths)
    for place, (column, rows) in enumerate(zip(scan.tolist(), reaching, strict=False)):
        values = columns[column, :rows].int()
        writer.symbols(
            f"{name} {place // _PLACES_PER_TABLE}",
            fixed.zigzag(values),
            _contexts(sums[:rows], lengths[:rows] - place - 1),
        )
        sums[:rows] += values.abs()


def _read_rows(reader: Reader, name: str, width: int, hints: Tensor) -> Tensor:
    scan = reader.parameters(width, 0, width - 1)
    order, lengths, reaching = _longest_first(
        reader.symbols(f"{name} lengths", hints).clamp_max(width), width
    )
    columns = torch.zeros(width, max(reaching, default=0), dtype=torch.int16)
    sums = torch.zeros_like(lengths)
    for place, (column, rows) in enumerate(zip(scan, reaching, strict=False)):
        symbols = reader.symbols(
            f"{name} {place // _PLACES_PER_TABLE}", _contexts(sums[:rows], lengths[:rows] - place - 1)
        )
        columns[column, :rows] = values = fixed.unzigzag(symbols).clamp_(-LARGEST, LARGEST)
        sums[:rows] += values.abs_()
    counts = columns.new_zeros(len(order), width)
    counts.numpy()[order[: columns.shape[1]].numpy()] = columns.numpy().T
    return counts
