"""CUDA source with its compile-time settings."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

_INCLUDE = re.compile(r'#include "([^"]+)"')
_PACKAGE = Path(__file__).resolve().parents[1]

Setting = bool | int | float | tuple[float, ...]


@dataclass(frozen=True)
class Source:
    """One variant of a `.cu` file. Each setting becomes a `constexpr` ahead of the file's text."""

    path: str  # relative to the package, as in `#include` lines
    settings: tuple[tuple[str, Setting], ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:  # every launch looks its kernel up
        return hash((self.path, self.settings))

    @staticmethod
    def of(path: str, **settings: Setting) -> "Source":
        return Source(path, tuple(settings.items()))

    @property
    def name(self) -> str:
        return Path(self.path).stem

    def text(self) -> str:
        """The whole translation unit, so that its hash changes when any header does."""
        return "\n".join([*(_declare(*setting) for setting in self.settings), *_expand(self.path, set()), ""])


def _declare(name: str, value: Setting) -> str:
    if isinstance(value, tuple):  # a table, as a function: device code cannot index a host array
        entries = ", ".join(f"{float(entry)!r}f" for entry in value)
        return f"__device__ constexpr float {name}(int i) {{ constexpr float t[] = {{{entries}}}; return t[i]; }}"
    if isinstance(value, bool):
        return f"constexpr bool {name} = {str(value).lower()};"
    if isinstance(value, int):
        return f"constexpr int {name} = {value};"
    return f"constexpr float {name} = {float(value)!r}f;"


def _expand(path: str, seen: set[str]) -> list[str]:
    """The file's lines with each header put in place at its first mention."""
    if path in seen:
        return []
    seen.add(path)
    lines = [f'#line 1 "{path}"']
    for number, line in enumerate(_read(path).splitlines(), start=1):
        if include := _INCLUDE.match(line):
            lines += [*_expand(include[1], seen), f'#line {number + 1} "{path}"']
        else:
            lines.append(line)
    return lines


@cache
def _read(path: str) -> str:
    return (_PACKAGE / path).read_text(encoding="utf-8")
