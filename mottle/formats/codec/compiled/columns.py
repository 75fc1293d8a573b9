"""Reads a column. A round's three models share one pass over their features."""

import numpy as np
import torch

from mottle.formats.codec.columns import CONTEXTS, LARGEST_LOG_STEP, SMALLEST_LOG_SIZE, Column, Known
from mottle.formats.codec.compiled.entropy import CompiledReader
from mottle.formats.codec.compiled.fixed import clamp, exp2, log2, unzigzag
from mottle.formats.codec.fixed import FRACTION_BITS, LARGEST, WEIGHT_BITS
from mottle.formats.codec.neighbours import REACH, SHARE_BITS
from mottle.jit import inline, kernel

_BLOCK = 512  # rows whose sums stay in the nearest cache
_INPUTS = 12  # the most that a column is given and follows; a tuple of one length is compiled once
_STEP, _VALUE, _SIZE = range(3)  # the models
_OWN, _MISS, _BIAS = range(
    _INPUTS, _INPUTS + 3
)  # a model's further weights. _OWN is of the mean, or of the step


class ColumnReader:
    """Call it as `columns.read`. It keeps its room from column to column, so one thread may use it."""

    def __init__(self, count: int) -> None:
        self._predicted, self._steps, self._symbols = np.empty((3, count), np.int32)
        self._contexts, self._sums = np.empty(count, np.uint8), np.empty((4, _BLOCK), np.int32)
        # The values and misses so far in Morton order, with their ends repeated; and room for the next level's.
        self._earlier, self._later = np.empty((2, 2, (count + 1) // 2 + 2 * REACH), np.int32)

    def __call__(self, reader: CompiledReader, known: Known, column: Column) -> None:
        given = [feature.numpy() for feature in known.features(column.given)]
        inputs = [*given, *(known.means[name].numpy() for name in column.follows)]
        count, own = len(given[0]), [*range(len(given))]
        values, means, models = (
            np.empty(count, np.int32),
            np.zeros(count, np.int32),
            np.zeros((3, _BIAS + 1), np.int32),
        )
        models[_STEP, [_BIAS, *own]] = reader.model(len(own))
        for level, rows in enumerate(known.neighbours.levels if column.smooth else [slice(0, count)]):
            if not (size := rows.stop - rows.start):
                continue
            hints, clues = (
                ([*own, _OWN, *range(len(own), len(inputs))], [*own, _OWN, _MISS])
                if level
                else (own, [*own, _OWN])
            )
            models[_VALUE, [_BIAS, *hints]] = reader.model(len(hints))
            models[_SIZE, [_BIAS, *clues]] = reader.model(len(clues))
            features = tuple(each[rows] for each in inputs + inputs[:1] * (_INPUTS - len(inputs)))
            shares = known.neighbours.shares[level - 1].numpy() if level else np.empty((0, 0), np.int16)
            forecast = self._predicted[:size], self._steps[:size]
            contexts, symbols = self._contexts[:size], self._symbols[:size]
            _forecast(features, models, shares, self._earlier, self._sums, means[rows], *forecast, contexts)
            reader.read_into(symbols, column.name, contexts)
            _restore(symbols, *forecast, values[rows])
            if rows.stop < count:
                _interleave(self._earlier, rows.start, values[rows], *forecast, self._later)
                self._earlier, self._later = self._later, self._earlier
        known.values[column.name], known.means[column.name] = (
            torch.from_numpy(values),
            torch.from_numpy(means),
        )


@inline
def _mean(shares: np.ndarray, earlier: np.ndarray, first: int, means: np.ndarray) -> None:
    for row in range(len(means)):
        means[row] = 0
    for tap in range(len(shares)):
        weights, values = shares[tap][first:], earlier[first + tap :]
        for row in range(len(means)):
            means[row] += weights[row] * values[row]
    for row in range(len(means)):
        means[row] >>= SHARE_BITS


@kernel
def _forecast(
    features: tuple[np.ndarray, ...],
    models: np.ndarray,
    shares: np.ndarray,
    earlier: np.ndarray,
    sums: np.ndarray,
    all_means: np.ndarray,
    all_predicted: np.ndarray,
    all_steps: np.ndarray,
    all_contexts: np.ndarray,
) -> None:
    for first in range(0, len(all_steps), _BLOCK):
        count = min(_BLOCK, len(all_steps) - first)
        means, misses = all_means[first : first + count], sums[3][:count]
        if len(shares):
            _mean(shares, earlier[0], first, means)
        _mean(shares, earlier[1], first, misses)
        for model in range(3):
            total, bias = sums[model], models[model, _BIAS] << WEIGHT_BITS
            for row in range(count):
                total[row] = bias
            for index in range(_INPUTS):
                weight = models[model, index]
                if weight:
                    feature = features[index][first:]
                    for row in range(count):
                        total[row] += weight * feature[row]
        predicted, steps, contexts = all_predicted[first:], all_steps[first:], all_contexts[first:]
        of_mean, of_step, of_miss = models[_VALUE, _OWN], models[_SIZE, _OWN], models[_SIZE, _MISS]
        for row in range(count):
            predicted[row] = clamp(
                np.int32(sums[_VALUE, row] + of_mean * means[row]) >> WEIGHT_BITS, -LARGEST, LARGEST
            )
        for row in range(count):
            log_step = clamp(sums[_STEP, row] >> WEIGHT_BITS, 0, LARGEST_LOG_STEP)
            size = (
                np.int32(sums[_SIZE, row] + of_step * log_step + of_miss * log2(misses[row] + 1))
                >> WEIGHT_BITS
            )
            steps[row], misses[row] = exp2(log_step), size - SMALLEST_LOG_SIZE >> FRACTION_BITS - 1
        for row in range(count):
            contexts[row] = clamp(misses[row], 0, CONTEXTS - 1)


@kernel
def _restore(symbols: np.ndarray, predicted: np.ndarray, steps: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(values)):
        values[row] = clamp(predicted[row] + unzigzag(symbols[row]) * steps[row], -LARGEST, LARGEST)


@kernel
def _interleave(
    earlier: np.ndarray,
    known: int,
    values: np.ndarray,
    predicted: np.ndarray,
    steps: np.ndarray,
    later: np.ndarray,
) -> None:
    """Put a level's values and misses between the `known` ones of `earlier`."""
    stride, start, count = 2 if known else 1, REACH if known else REACH - 1, known + len(values)
    for part in range(2):
        old, both, new = earlier[part][REACH - 1 :], later[part][REACH - 1 :], later[part][start:]
        for row in range(known):
            both[np.uint64(2 * row)] = old[row]
        for row in range(len(values)):
            miss = abs(values[row] - predicted[row]) + (steps[row] >> 2)
            new[np.uint64(stride * row)] = miss if part else values[row]
        for beyond in range(REACH):
            later[part, beyond], both[count + beyond] = both[0], both[count - 1]
