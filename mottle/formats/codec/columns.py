"""Codes one fixed-point value per Gaussian.

Three stored linear models read what is already decoded. One sets the step size, one predicts the value,
and one predicts how far off that will be, which picks the frequency table. The file holds the number of
steps from the prediction to the value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from mottle.formats.codec import fixed
from mottle.formats.codec.entropy import Reader, Writer
from mottle.formats.codec.fitting import fit_line, fit_log
from mottle.formats.codec.fixed import LARGEST, ONE, Model
from mottle.formats.codec.neighbours import Neighbours, interleave
from mottle.formats.codec.tools import Tools

LARGEST_LOG_STEP = 15 * ONE
CONTEXTS = 24  # half an octave each, from an expected size of 1/16 step
SMALLEST_LOG_SIZE = -4 * ONE


class Column(NamedTuple):
    name: str
    given: tuple[str, ...] = ()  # earlier values that its models read
    follows: tuple[str, ...] = ()  # earlier columns whose neighbours' means they read too
    smooth: bool = True  # whether it is predicted from its neighbours, level by level


@dataclass(frozen=True)
class Known:
    """What is decoded so far: int32 arrays [N] in coding order, by name."""

    neighbours: Neighbours
    values: dict[str, Tensor]
    means: dict[str, Tensor] = field(default_factory=dict)  # of the neighbours; zero for anchors

    def copy(self) -> "Known":
        return Known(self.neighbours, dict(self.values), dict(self.means))

    def only(self, rows: slice) -> "Known":
        """The values of some rows, from which no more can be decoded."""
        return Known(self.neighbours, {name: values[rows] for name, values in self.values.items()})

    def features(self, names: Sequence[str]) -> list[Tensor]:
        return [self.values[name] for name in ("depth", *names)]


class Forecast(NamedTuple):
    """What the file expects of each Gaussian's value, in the column's units."""

    center: Tensor
    spread: Tensor  # the mean distance from it


# Given a level's rows, their steps and the features of two models: the prediction and the number of steps.
_Source = Callable[[slice, Tensor, list[Tensor], list[Tensor]], tuple[Tensor, Tensor]]


def write_log_steps(writer: Writer, features: list[Tensor], ideal_steps: Tensor, tools: Tools) -> Tensor:
    """Store the model of step sizes that costs least, given the size that would suit each Gaussian."""
    used = features if tools.sensitive_steps else [torch.zeros_like(each) for each in features]
    model = fit_log(used, ideal_steps.clamp(1, LARGEST) ** -2, power=-0.5)
    writer.parameters(model)
    return _log_steps(model, features)


def read_log_steps(reader: Reader, features: list[Tensor]) -> Tensor:
    return _log_steps(reader.model(len(features)), features)


def write(
    writer: Writer, known: Known, column: Column, targets: Tensor, ideal_steps: Tensor, tools: Tools
) -> Forecast:
    """Code `targets` [N], and add what a decoder will make of them to `known`."""
    targets = targets.clamp(-LARGEST, LARGEST)
    forecast = Forecast(torch.empty_like(targets), torch.empty_like(targets))

    def source(rows: slice, steps: Tensor, hints: list[Tensor], clues: list[Tensor]) -> tuple[Tensor, Tensor]:
        mean_model = fit_line([hint * tools.prediction for hint in hints], targets[rows])
        predicted = _predict(mean_model, hints)
        exact = (targets[rows] - predicted) / steps
        size_model = fit_log([clue * tools.contexts for clue in clues], exact.abs() + 0.01)
        log_sizes = fixed.evaluate(size_model, clues)
        sizes = (log_sizes / ONE).exp2()
        # A value that matters less than its step assumes is shrunk towards the prediction, as by a Wiener filter.
        slack = ((ideal_steps[rows] / steps).square() - 1).clamp_(0, 1e6) / 12 * tools.sensitive_steps
        counts = (exact / (1 + slack / (1.6 * sizes.square() + 0.1))).round().int()
        writer.parameters([*mean_model, *size_model])
        writer.symbols(column.name, fixed.zigzag(counts), _contexts(log_sizes))
        forecast.center[rows], forecast.spread[rows] = predicted, sizes * steps
        return predicted, counts

    _walk(known, column, write_log_steps(writer, known.features(column.given), ideal_steps, tools), source)
    return forecast


def read(reader: Reader, known: Known, column: Column) -> None:
    def source(_: slice, __: Tensor, hints: list[Tensor], clues: list[Tensor]) -> tuple[Tensor, Tensor]:
        predicted = _predict(reader.model(len(hints)), hints)
        contexts = _contexts(fixed.evaluate(reader.model(len(clues)), clues))
        return predicted, fixed.unzigzag(reader.symbols(column.name, contexts))

    _walk(known, column, read_log_steps(reader, known.features(column.given)), source)


def _walk(known: Known, column: Column, log_steps: Tensor, source: _Source) -> None:
    """Rebuild the column level by level, exactly alike in the encoder and the decoder."""
    neighbours, steps = known.neighbours, fixed.exp2(log_steps)
    values, means = torch.empty_like(steps), torch.zeros_like(steps)
    earlier = earlier_misses = steps[:0]  # of the levels so far, in Morton order
    for level, rows in enumerate(neighbours.levels if column.smooth else [slice(0, len(steps))]):
        if rows.start == rows.stop:
            continue
        given = [feature[rows] for feature in known.features(column.given)]
        hints, clues = list(given), [*given, log_steps[rows]]
        if level:
            means[rows] = neighbours.mean(level, earlier)
            hints += [means[rows], *(known.means[name][rows] for name in column.follows)]
            clues.append(fixed.log2(neighbours.mean(level, earlier_misses) + 1))
        predicted, counts = source(rows, steps[rows], hints, clues)
        values[rows] = (predicted + counts * steps[rows]).clamp_(-LARGEST, LARGEST)
        if rows.stop < len(steps):
            misses = (values[rows] - predicted).abs_() + (steps[rows] >> 2)
            earlier = interleave(earlier, values[rows]) if level else values[rows]
            earlier_misses = interleave(earlier_misses, misses) if level else misses
    known.values[column.name], known.means[column.name] = values, means


def _log_steps(model: Model, features: list[Tensor]) -> Tensor:
    return fixed.evaluate(model, features).clamp_(0, LARGEST_LOG_STEP)


def _predict(model: Model, hints: list[Tensor]) -> Tensor:
    return fixed.evaluate(model, hints).clamp_(-LARGEST, LARGEST)


def _contexts(log_sizes: Tensor) -> Tensor:
    return ((log_sizes - SMALLEST_LOG_SIZE) >> (fixed.FRACTION_BITS - 1)).clamp_(0, CONTEXTS - 1)
