"""One section of a file: parameters, and symbols that an ANS coder packs by stored frequency tables.

A symbol has a context, which picks its table. The symbols of one call are coded context by context, so
that the coder takes each run in one piece. A `Reader` must repeat the calls that the `Writer` had.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import constriction
import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec.fixed import LARGEST_BIAS, LARGEST_WEIGHT, Model

PRECISION = 24  # bits of a probability
MOST_CONTEXTS = 256
# A symbol below DIRECT is its own token. A larger one's token gives its first three bits, and the rest are raw.
DIRECT_BITS = 7
DIRECT = 1 << DIRECT_BITS
TOKENS = DIRECT + 4 * (24 - DIRECT_BITS)
MOST_PARAMETERS = 1 << 20
_LARGEST_ROOT = 1 << 15
_LENGTH = struct.Struct("<I")


class _Call(NamedTuple):
    table: str
    symbols: Tensor
    contexts: Tensor


class Writer:
    def __init__(self) -> None:
        self._entries: list[list[int] | _Call] = []

    def parameters(self, values: Iterable[int]) -> None:
        self._entries.append(list(values))

    def symbols(self, table: str, symbols: Tensor, contexts: Tensor) -> None:
        """`symbols` [N] are int32 below 2^24. Calls that name the same `table` share its frequencies."""
        self._entries.append(_Call(table, symbols, contexts))

    def copy(self) -> "Writer":
        other = Writer()
        other._entries = list(self._entries)
        return other

    def sizes(self) -> dict[str, float]:
        """The bytes that each table's symbols will take, and the parameters, without running the coder."""
        counts, sizes = self._counts(), {}
        for table, rows in counts.items():
            shares = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1)
            bits = _raw_bits(np.arange(TOKENS)) - np.log2(np.where(rows > 0, shares, 1))
            sizes[table] = float((rows * bits).sum()) / 8
        return sizes | {"parameters": len(self._packed_parameters(counts))}

    def finish(self) -> bytes:
        counts = self._counts()
        models = {table: [_model(roots) for roots in _roots(rows)] for table, rows in counts.items()}
        coder = constriction.stream.stack.AnsCoder()
        for call in reversed(self._entries):  # the coder is a stack
            if not isinstance(call, _Call):
                continue
            order, runs = _runs(call.contexts)
            symbols = call.symbols[order].cpu()
            tokens = _tokens(symbols).numpy()
            escaped = tokens >= DIRECT
            sizes = 1 << _raw_bits(tokens[escaped])
            coder.encode_reverse(symbols.numpy()[escaped] & (sizes - 1), _raw_model(), sizes)
            for context, run in reversed(runs):
                if (model := models[call.table][context]) is not None:
                    coder.encode_reverse(tokens[run], model)
        parameters = self._packed_parameters(counts)
        return parameters + coder.get_compressed().astype("<u4").tobytes()

    def _counts(self) -> dict[str, np.ndarray]:
        """[contexts, TOKENS] for each table, up to the last context that occurs."""
        calls: dict[str, list[_Call]] = defaultdict(list)
        for call in self._entries:
            if isinstance(call, _Call):
                calls[call.table].append(call)
        totals = {}
        for name, its_calls in calls.items():  # counted together, since a GPU's bincount makes the host wait
            symbols = torch.cat([call.symbols for call in its_calls])
            contexts = torch.cat([call.contexts for call in its_calls])
            totals[name] = (contexts * TOKENS + _tokens(symbols)).bincount(minlength=MOST_CONTEXTS * TOKENS)
        tables: Any = (
            torch.stack([*totals.values()]).view(len(totals), -1, TOKENS).cpu().numpy() if totals else []
        )
        return {
            name: rows[: len(np.trim_zeros(rows.any(axis=1), "b"))]
            for name, rows in zip(totals, tables, strict=True)
        }

    def _packed_parameters(self, counts: dict[str, np.ndarray]) -> bytes:
        values, stored = [], set()
        for entry in self._entries:
            if not isinstance(entry, _Call):
                values += entry
            elif entry.table not in stored:
                stored.add(entry.table)
                rows = _roots(counts[entry.table])
                values += [len(rows), *(value for roots in rows for value in (len(roots), *roots.tolist()))]
        signed = np.array(values, np.int32)
        planes = ((signed << 1) ^ (signed >> 31)).astype("<u4").view(np.uint8).reshape(-1, 4).T
        packed = zlib.compress(planes.tobytes(), 9)
        return _LENGTH.pack(len(packed)) + packed


class Reader:
    """Raises ValueError for a section that cannot be what a `Writer` made."""

    def __init__(self, section: bytes) -> None:
        end = _LENGTH.size + _LENGTH.unpack_from(section)[0]
        inflater = zlib.decompressobj()
        planes = np.frombuffer(
            inflater.decompress(section[_LENGTH.size : end], 4 * MOST_PARAMETERS), np.uint8
        )
        if not inflater.eof:
            raise ValueError("its parameters are cut short or too many")
        unsigned = planes.reshape(4, -1).T.copy().view("<u4")[:, 0].astype(np.int64)
        self._parameters: Iterator[int] = iter(((unsigned >> 1) ^ -(unsigned & 1)).tolist())
        words = np.frombuffer(section, "<u4", offset=end).astype(np.uint32)
        self._begin(words)

    def _begin(self, words: np.ndarray) -> None:
        self._coder = constriction.stream.stack.AnsCoder(words)
        self._models: dict[str, list[Any]] = {}

    def parameters(self, count: int, low: int, high: int) -> list[int]:
        values = list(islice(self._parameters, count))
        if len(values) < count or min(values, default=low) < low or max(values, default=high) > high:
            raise ValueError("a parameter is missing or out of range")
        return values

    def model(self, features: int) -> Model:
        bias = self.parameters(1, -LARGEST_BIAS, LARGEST_BIAS)
        return bias + self.parameters(features, -LARGEST_WEIGHT, LARGEST_WEIGHT)

    def symbols(self, table: str, contexts: Tensor) -> Tensor:
        """[N] int32."""
        if table not in self._models:
            self._models[table] = [*map(_model, self._table_roots())]
        order, runs = _runs(contexts)
        tokens = np.zeros(len(contexts), np.int32)
        for context, run in runs:
            if context >= len(self._models[table]):
                raise ValueError("a symbol has no frequency table")
            if (model := self._models[table][context]) is not None:
                tokens[run] = self._coder.decode(model, run.stop - run.start)
        if len(escaped := np.flatnonzero(tokens >= DIRECT)):
            bits = _raw_bits(tokens[escaped])
            tokens[escaped] = (4 + (tokens[escaped] & 3)) << bits | self._coder.decode(
                _raw_model(), 1 << bits
            )
        return torch.empty_like(contexts).scatter_(0, order, torch.from_numpy(tokens))

    def close(self) -> None:
        """An ANS decoder ends where its encoder began only if every probability was the same."""
        if not self._is_used_up() or next(self._parameters, None) is not None:
            raise ValueError("its symbols do not end where they should")

    def _is_used_up(self) -> bool:
        return self._coder.is_empty()

    def _table_roots(self) -> Iterator[np.ndarray]:
        """Those of each context of the next table."""
        for _ in range(*self.parameters(1, 0, MOST_CONTEXTS)):
            (length,) = self.parameters(1, 0, TOKENS)
            roots = self.parameters(length, 0, _LARGEST_ROOT)
            if length > 1 and not any(roots):
                raise ValueError("a frequency table is empty")
            yield np.array(roots, np.int64)


def _runs(contexts: Tensor) -> tuple[Tensor, list[tuple[int, slice]]]:
    """The order that groups the symbols by context, and where each context that occurs lies in it."""
    narrow = contexts.to(torch.uint8)
    counts = narrow.bincount().tolist()
    ends = np.cumsum(counts).tolist()
    runs = [
        (at, slice(end - count, end))
        for at, (count, end) in enumerate(zip(counts, ends, strict=True))
        if count
    ]
    return order_of_bytes(narrow), runs


def order_of_bytes(values: Tensor) -> Tensor:
    """A stable argsort. NumPy counts bytes at any length, and torch compares them when they are few."""
    return (
        torch.from_numpy(values.numpy().argsort(kind="stable"))
        if values.is_cpu
        else values.argsort(stable=True)
    )


def _tokens(symbols: Tensor) -> Tensor:
    leading = (symbols.float().view(torch.int32) >> 21) - 4 * (
        127 + DIRECT_BITS
    )  # exponent and two more bits
    return torch.where(symbols < DIRECT, symbols, DIRECT + leading)


def _raw_bits(tokens: np.ndarray) -> np.ndarray:
    return np.where(tokens < DIRECT, 0, ((tokens - DIRECT) >> 2) + DIRECT_BITS - 2).astype(np.int32)


def _roots(counts: np.ndarray) -> list[np.ndarray]:
    """The square roots of each context's counts, up to the last that is not zero.

    A count is uncertain by its square root, so more digits than these would cost more than they save.
    """
    roots = np.rint(np.sqrt(counts)).astype(np.int64)
    lengths = ((roots > 0) * np.arange(1, TOKENS + 1)).max(axis=1)
    return [row[:length] for row, length in zip(roots, lengths.tolist(), strict=True)]


def _model(roots: np.ndarray) -> Any:
    """None where only the token 0 occurs, which takes no bits."""
    if len(roots) < 2:
        return None
    # constriction gives each token one unit and shares out the rest by these weights. They sum to exactly
    # that rest, so it has nothing to round.
    spare, counts = (1 << PRECISION) - len(roots), roots * roots
    weights = counts * spare // counts.sum()
    weights[counts.argmax()] += spare - weights.sum()
    return constriction.stream.model.Categorical(weights.astype(np.float64), perfect=False)


def _raw_model() -> Any:
    return constriction.stream.model.Uniform()
