"""Reads the weights of the harmonics, and expands those that are not zero."""

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec.compiled.entropy import CompiledReader
from mottle.formats.codec.compiled.fixed import clamp, exp2, log2, unzigzag
from mottle.formats.codec.fixed import FRACTION_BITS, LARGEST, ONE
from mottle.formats.codec.groups import GROUP
from mottle.formats.codec.harmonics import BASIS_UNIT, BUSIEST, MIX_UNIT, MIXES, CodedHarmonics, SparseRows
from mottle.jit import kernel


def read_places(
    reader: CompiledReader, tables: list[tuple[str, int]], lengths: Tensor, counts: Tensor, sums: Tensor
) -> None:
    contexts, symbols = np.empty(counts.shape[1], np.uint8), np.empty(counts.shape[1], np.int32)
    for place, (table, rows) in enumerate(tables):
        _contexts(sums.numpy(), lengths.numpy(), place, contexts[:rows])
        reader.read_into(symbols[:rows], table, contexts[:rows])
        _take(symbols[:rows], counts.numpy()[place], sums.numpy())


def expand(coded: CodedHarmonics, sh: np.ndarray) -> None:
    """Write the harmonics into `sh` [N, 3 K], without the base colour."""
    matrix = torch.kron(coded.basis.double(), MIXES).numpy()
    shared = np.empty((len(coded.anchors.order), sh.shape[1]), np.float32)
    _expand_rows(coded.anchors, matrix, np.zeros((-(-len(shared) // GROUP), sh.shape[1]), np.float32), shared)
    _expand_rows(coded.members, matrix, shared, sh)


def _expand_rows(rows: SparseRows, matrix: np.ndarray, shared: np.ndarray, sh: np.ndarray) -> None:
    ranks = np.empty(len(sh), np.uint32)
    ranks[rows.order.numpy()] = np.arange(len(sh), dtype=np.uint32)
    weights = rows.counts.numpy(), ranks, np.array([*rows.reaching, 0]), rows.log_steps.numpy()
    _expand(*weights, matrix[rows.scan], shared, np.empty(sh.shape[1]), sh)


@kernel
def _contexts(sums: np.ndarray, lengths: np.ndarray, place: int, contexts: np.ndarray) -> None:
    for row in range(len(contexts)):
        octave = log2(clamp(2 * sums[row] + 1, 1, 2**BUSIEST)) >> FRACTION_BITS
        contexts[row] = 3 * octave + clamp(np.int32(lengths[row] - place + 6) >> 3, 0, 2)


@kernel
def _take(symbols: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(symbols)):
        counts[row] = count = clamp(unzigzag(symbols[row]), -LARGEST, LARGEST)
        sums[row] += abs(count)


@kernel
def _expand(
    counts: np.ndarray,
    ranks: np.ndarray,
    reaching: np.ndarray,
    log_steps: np.ndarray,
    matrix: np.ndarray,
    shared: np.ndarray,
    sums: np.ndarray,
    sh: np.ndarray,
) -> None:
    """Each row of `sh` becomes its own harmonics plus its group's `shared` ones. `ranks` are the rows of `counts`."""
    width = len(sums)
    for row in range(len(sh)):
        rank, place, common, result = ranks[row], np.uint64(0), shared[row // GROUP], sh[row]
        if rank >= reaching[0]:
            for at in range(width):
                result[at] = common[at]
            continue
        for at in range(width):
            sums[at] = 0.0
        while rank < reaching[place]:
            count = np.float64(counts[place, rank])
            if count:
                for at in range(width):
                    sums[at] += count * matrix[place, at]
            place += np.uint64(1)
        step = np.float32(exp2(log_steps[row])) * np.float32(1 / (ONE * BASIS_UNIT * MIX_UNIT))
        for at in range(width):
            result[at] = np.float32(sums[at]) * step + common[at]
