"""Codes view-dependent colour.

The harmonics above the base colour are weights of a basis that the file stores. Each run of GROUP
Gaussians in Morton order shares an anchor's weights, and its members add their own, which are mostly zero.
A row of weights is coded up to its last that is not zero. How long a group's rows are on the whole is sent
ahead of them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.formats.codec import fixed
from mottle.formats.codec.colors import CHANNELS_FROM_RGB, SHOWING
from mottle.formats.codec.columns import LARGEST_LOG_STEP, Known, read_log_steps
from mottle.formats.codec.entropy import Reader, Writer, order_of_bytes
from mottle.formats.codec.fixed import LARGEST, ONE
from mottle.formats.codec.groups import GROUP, group_means, read_hint
from mottle.formats.codec.memory import large_floats
from mottle.formats.codec.tools import Tools

SWEEP = "sweep"  # a hint: from how wide a range of directions a group is seen
GIVEN = (*SHOWING, SWEEP)  # what the model of the steps reads
BASIS_UNIT = 2**10
MIX_UNIT = 2**12
MIXES = (CHANNELS_FROM_RGB * MIX_UNIT).round().double()
BUSIEST = 7
PLACES_PER_TABLE = 6
_BATCH = {"cpu": 128 * GROUP, "cuda": 2**15 * GROUP}  # rows rebuilt at once

PlaceReader = Callable[[Any, list[tuple[str, int]], Tensor, Tensor, Tensor], None]  # as `_read_places`


class Weights(NamedTuple):
    """In Morton order."""

    counts: Tensor  # [n, 3 * (K - 1)] int16 numbers of steps: luma, orange and green for each basis function
    log_steps: Tensor  # [n] int32


class Harmonics(NamedTuple):
    basis: Tensor  # [K - 1, K] integers: each function as harmonics, the constant one included
    anchors: Weights
    members: Weights


class SparseRows(NamedTuple):
    """Weights as they are coded, without the zeros that end most rows."""

    scan: list[int]  # the entry that each place fills
    order: Tensor  # [n] the Morton rows, longest first
    reaching: list[int]  # how many of them reach each place, while any do
    counts: Tensor  # [places, rows that reach any] int16
    log_steps: Tensor  # [n] in Morton order

    @staticmethod
    def of(weights: Weights) -> "SparseRows":
        scan, lengths = _scan(weights.counts)
        order, _, reaching = _longest_first(lengths, len(scan))
        counts = weights.counts[order[: max(reaching, default=0)]].T[scan[: len(reaching)]]
        return SparseRows(scan.tolist(), order, reaching, counts, weights.log_steps)


class CodedHarmonics(NamedTuple):
    basis: Tensor
    anchors: SparseRows
    members: SparseRows

    @staticmethod
    def of(harmonics: Harmonics) -> "CodedHarmonics":
        return CodedHarmonics(
            harmonics.basis, SparseRows.of(harmonics.anchors), SparseRows.of(harmonics.members)
        )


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
    writer.symbols("sh activity", activity, _octave(anchors.counts.abs().sum(dim=1, dtype=torch.int32)))
    _write_rows(writer, "sh", members.counts, scan, lengths, _length_contexts(activity, members.log_steps))


def read(
    reader: Reader, known: Known, coefficients: int, read_places: PlaceReader | None = None
) -> CodedHarmonics:
    read_rows = partial(_read_rows, reader, read_places or _read_places)
    read_hint(reader, known, SWEEP)
    log_steps = known.neighbours.in_morton_order(read_log_steps(reader, known.features(GIVEN)))
    (shift,) = reader.parameters(1, -LARGEST_LOG_STEP, LARGEST_LOG_STEP)
    basis = torch.tensor(reader.parameters((coefficients - 1) * coefficients, -LARGEST, LARGEST))
    width, shared_steps = 3 * (coefficients - 1), anchor_log_steps(log_steps, shift)
    anchors, sizes = read_rows("sh anchors", width, torch.zeros_like(shared_steps), shared_steps)
    busyness = torch.empty_like(sizes).scatter_(0, anchors.order, _octave(sizes))
    activity = reader.symbols("sh activity", busyness).clamp_max(BUSIEST)
    members, _ = read_rows("sh", width, _length_contexts(activity, log_steps), log_steps)
    return CodedHarmonics(basis.view(-1, coefficients), anchors, members)


def flat_colors(base: Tensor) -> Tensor:
    """[N, 3] what the base colour's channels add to coefficient 0."""
    return ((base.double() @ MIXES.to(base.device)) / (ONE * MIX_UNIT)).float()


def coefficients(flat: Tensor, coded: CodedHarmonics | None) -> Tensor:
    """[N, K, 3] from the `flat_colors`, in Morton order.

    The products are of integers that float64 holds exactly, so the order of a matrix product's sums is moot.
    """
    if coded is None:
        return flat[:, None]
    matrix = torch.kron(coded.basis.double(), MIXES.to(flat.device))
    shared = flat.new_zeros(len(coded.anchors.order), matrix.shape[1])
    for rows, values in _expanded(coded.anchors, matrix):
        shared.index_copy_(0, rows, values)
    sh = large_floats((len(shared), GROUP, shared.shape[1]), flat.device).copy_(shared[:, None])
    sh = sh.flatten(0, 1)[: len(flat)]
    for rows, values in _expanded(coded.members, matrix):
        sh.index_copy_(0, rows, values.add_(shared.index_select(0, rows >> GROUP.bit_length() - 1)))
    sh[:, :3] += flat
    return sh.view(len(flat), -1, 3)


def _expanded(rows: SparseRows, matrix: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the rows that are not all zero, and their harmonics."""
    matrix, some, size = matrix[rows.scan], rows.order[: rows.counts.shape[1]], _BATCH[matrix.device.type]
    steps = fixed.exp2(rows.log_steps.index_select(0, some)).float() / (ONE * BASIS_UNIT * MIX_UNIT)
    for first in range(0, len(some), size):
        places, batch = sum(count > first for count in rows.reaching), slice(first, first + size)
        sums = rows.counts[:places, batch].double().T @ matrix[:places]
        yield some[batch], sums.float().mul_(steps[batch, None])


def _octave(sums: Tensor) -> Tensor:
    """The number of bits in each of `sums`, up to BUSIEST."""
    return fixed.log2((2 * sums + 1).clamp_max_(2**BUSIEST)) >> fixed.FRACTION_BITS


def _length_contexts(activity: Tensor, log_steps: Tensor) -> Tensor:
    """The group's activity, and how the member's step compares with the group's, in half octaves."""
    grouped = pad(log_steps, (0, -len(log_steps) % GROUP)).view(-1, GROUP) - group_means(log_steps)[:, None]
    grouped.bitwise_right_shift_(fixed.FRACTION_BITS - 1).clamp_(-3, 2).add_(6 * activity[:, None] + 3)
    return grouped.flatten()[: len(log_steps)]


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
    order = order_of_bytes((width - lengths).to(torch.uint8))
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
            f"{name} {place // PLACES_PER_TABLE}",
            fixed.zigzag(values),
            _contexts(sums[:rows], lengths[:rows] - place - 1),
        )
        sums[:rows] += values.abs()


def _read_rows(
    reader: Reader, read_places: PlaceReader, name: str, width: int, hints: Tensor, log_steps: Tensor
) -> tuple[SparseRows, Tensor]:
    """With the sum of the sizes of each row's counts, longest row first."""
    if len(set(scan := reader.parameters(width, 0, width - 1))) < width:
        raise ValueError("an entry of its harmonics has two places")
    order, lengths, reaching = _longest_first(
        reader.symbols(f"{name} lengths", hints).clamp_max(width), width
    )
    counts = torch.from_numpy(np.zeros((len(reaching), max(reaching, default=0)), np.int16))
    sums = torch.zeros_like(lengths)
    tables = [(f"{name} {place // PLACES_PER_TABLE}", rows) for place, rows in enumerate(reaching)]
    read_places(reader, tables, lengths, counts, sums)
    return SparseRows(scan, order, reaching, counts, log_steps), sums


def _read_places(
    reader: Reader, tables: list[tuple[str, int]], lengths: Tensor, counts: Tensor, sums: Tensor
) -> None:
    """Fill in `counts` and `sums`. `tables` has each place's table, and the number of rows that reach it."""
    for place, (table, rows) in enumerate(tables):
        symbols = reader.symbols(table, _contexts(sums[:rows], lengths[:rows] - place - 1))
        counts[place, :rows] = values = fixed.unzigzag(symbols).clamp_(-LARGEST, LARGEST)
        sums[:rows] += values.abs_()
