"""The rANS decoder, which unlike constriction's runs without the GIL."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.formats.codec.entropy import DIRECT, DIRECT_BITS, MOST_CONTEXTS, PRECISION, TOKENS, Reader
from mottle.jit import inline, kernel

_GUESS_BITS = 10  # the first bits of a quantile, which nearly always tell its token
_U = np.uint64


class _Table(NamedTuple):
    lengths: np.ndarray  # [contexts]
    starts: np.ndarray  # [contexts, TOKENS + 1] uint32, of each token's interval
    guesses: np.ndarray  # [contexts, 2^_GUESS_BITS] uint8, the first token that so many bits allow


class CompiledReader(Reader):
    def _begin(self, words: np.ndarray) -> None:
        if len(words) and words[-1] == 0:
            raise ValueError("its symbols begin with a zero")
        state = sum(int(word) << 32 * place for place, word in enumerate(words[-2:]))
        self._words, self._stack = words, np.array([state, max(len(words) - 2, 0)], np.uint64)
        self._tables: dict[str, _Table] = {}
        self._sorted = np.empty(0, np.int32)

    def _is_used_up(self) -> bool:
        return not self._stack.any()

    def symbols(self, table: str, contexts: Tensor) -> Tensor:
        symbols = np.empty(len(contexts), np.int32)
        self.read_into(symbols, table, contexts.numpy().astype(np.uint8))
        return torch.from_numpy(symbols)

    def read_into(self, symbols: np.ndarray, name: str, contexts: np.ndarray) -> None:
        """`symbols` [N] are int32, and their `contexts` uint8."""
        table = self._tables.get(name) or self._read_table(name)
        if len(self._sorted) < len(contexts):
            self._sorted = np.empty(len(contexts), np.int32)
        cursors = np.zeros(MOST_CONTEXTS, np.uint64)
        if not _decode(self._words, self._stack, *table, contexts, cursors, self._sorted, symbols):
            raise ValueError("a symbol has no frequency table")

    def _read_table(self, name: str) -> _Table:
        rows = [*self._table_roots()]
        table = self._tables[name] = _Table(
            np.array([*map(len, rows)], np.int64),
            np.zeros((len(rows), TOKENS + 1), np.uint32),
            np.zeros((len(rows), 1 << _GUESS_BITS), np.uint8),
        )
        for roots, starts, guesses in zip(rows, table.starts, table.guesses, strict=True):
            if len(roots) > 1:
                _fill(roots, starts, guesses)
        return table


@kernel
def _fill(roots: np.ndarray, starts: np.ndarray, guesses: np.ndarray) -> None:
    spare, total, largest = (1 << PRECISION) - len(roots), 0, 0
    for token in range(len(roots)):
        total += roots[token] * roots[token]
        largest = token if roots[token] > roots[largest] else largest
    for token in range(len(roots)):
        starts[token + 1] = starts[token] + 1 + roots[token] * roots[token] * spare // total
    missing = (1 << PRECISION) - starts[len(roots)]
    for token in range(largest, len(roots)):
        starts[token + 1] += missing
    token = 0
    for first_bits in range(len(guesses)):
        while starts[token + 1] <= first_bits << PRECISION - _GUESS_BITS:
            token += 1
        guesses[first_bits] = token


@inline
def _refilled(words: np.ndarray, state: np.uint64, left: np.uint64) -> tuple[np.uint64, np.uint64]:
    if state >> _U(32) == _U(0) and left:
        return state << _U(32) | words[left - _U(1)], left - _U(1)
    return state, left


@kernel
def _decode(
    words: np.ndarray,
    stack: np.ndarray,
    lengths: np.ndarray,
    all_starts: np.ndarray,
    all_guesses: np.ndarray,
    contexts: np.ndarray,
    cursors: np.ndarray,
    tokens: np.ndarray,
    symbols: np.ndarray,
) -> bool:
    """One batch. `stack` holds the state and the number of words left; `cursors`, all zero, and `tokens` are room."""
    for row in range(len(contexts)):
        cursors[contexts[row]] += _U(1)
    state, left, end, escapes = stack[0], stack[1], _U(0), False
    for context in range(len(cursors)):
        first, end = end, end + cursors[context]
        cursors[context] = first
        if first == end:
            continue
        if context >= len(lengths):
            return False
        if lengths[context] < 2:
            for at in range(first, end):
                tokens[at] = 0
            continue
        starts, guesses = all_starts[context], all_guesses[context]
        escapes |= lengths[context] > DIRECT
        for at in range(first, end):
            quantile = state & _U((1 << PRECISION) - 1)
            token = _U(guesses[quantile >> _U(PRECISION - _GUESS_BITS)])
            while starts[token + _U(1)] <= quantile:
                token += _U(1)
            start = _U(starts[token])
            state = (state >> _U(PRECISION)) * (starts[token + _U(1)] - start) + (quantile - start)
            state, left = _refilled(words, state, left)
            tokens[at] = token
    for at in range(len(contexts) * escapes):
        large = tokens[at]
        if large >= DIRECT:
            bits = (large - DIRECT >> 2) + DIRECT_BITS - 2
            rest, quantile = _U(PRECISION - bits), state & _U((1 << PRECISION) - 1)
            raw = quantile >> rest
            state, left = _refilled(words, (state >> _U(PRECISION) << rest) + quantile - (raw << rest), left)
            tokens[at] = (4 + (large & 3)) << bits | np.int64(raw)
    stack[0], stack[1] = state, left
    for row in range(len(contexts)):
        cursor = cursors[contexts[row]]
        symbols[row], cursors[contexts[row]] = tokens[cursor], cursor + _U(1)
    return True
