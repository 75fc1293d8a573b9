"""Parses camera files in JSON, forgiving what a person who types one would not notice."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mottle.datasets.text_files import MAX_DOCUMENT_BYTES, read_text, shown
from mottle.errors import InputError

Document = dict[str, Any]  # keys in lower case, and no nulls

MAX_BYTES_WITH_POINTS = 2 << 30  # of a file that lists the sparse points too, at some 300 bytes each


@dataclass(frozen=True)
class Entry:
    """What a file says about one photo or camera."""

    name: str  # empty if the whole file is meant
    fields: Mapping[str, Any]  # its own, over those at the top of its file
    source: Path
    noun: str = field(default="frame", kw_only=True)  # the format's own word for it

    @property
    def where(self) -> str:
        return f"In {self.source}, the {self.noun} {self.name}" if self.name else str(self.source)

    def error(self, cause: str, remedy: str = "Correct it or export the cameras again.") -> InputError:
        return InputError(f"{self.where} {cause}. {remedy}")

    def number(self, key: str, default: float = 0.0) -> float:
        value = self.fields.get(key, default)
        try:
            if math.isfinite(number := float(value)) and not isinstance(value, bool):
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.error(f"has {key} = {shown(value)}, which is not a finite number")

    def part(self, key: str) -> "Entry":
        """The object under `key`."""
        if not isinstance(fields := self.fields.get(key), dict):
            raise self.error(f"has no {shown(key)} with named fields")
        return replace(self, fields=fields)

    def flag(self, key: str) -> bool:
        value = self.fields.get(key)
        return (
            value.strip().lower() not in ("", "0", "false", "no") if isinstance(value, str) else bool(value)
        )

    def array(self, key: str, *shapes: tuple[int, ...]) -> np.ndarray:
        """Finite float64 numbers in one of `shapes`, of which a message names the first two."""
        try:
            array = np.array(self.fields.get(key), dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            array = np.empty(0)
        if array.shape not in shapes or not np.isfinite(array).all():
            sizes = " or ".join("x".join(map(str, shape)) for shape in shapes[:2])
            raise self.error(f"has no {key} of {sizes} finite numbers")
        return array

    def transform(self, key: str) -> np.ndarray:
        """[3, 4] of an affine matrix."""
        matrix = self.array(key, (4, 4), (3, 4), (16,), (12,)).reshape(-1, 4)
        if len(matrix) == 4 and np.abs(matrix[3, :3]).max() > 1e-6:
            raise self.error(f"has a {key} whose last row is not 0 0 0 1", "It may be transposed.")
        return matrix[:3]


def read_json(
    path: Path,
    *,
    compact: Callable[[Document], Any] | None = None,
    keep_names: bool = False,
    limit: int = MAX_DOCUMENT_BYTES,
) -> Any:
    """Its objects are Documents, or what `compact` makes of those that there are many of.

    With `keep_names`, an object of objects is a table by name, and keeps the spelling of its keys.
    """

    def tidied(pairs: list[tuple[str, Any]]) -> Any:
        fields = _tidied(pairs)
        if keep_names and all(isinstance(value, dict) for _, value in pairs):
            return dict(pairs)
        return (compact and compact(fields)) or fields

    text = read_text(path, limit)
    try:
        return json.loads(text, object_pairs_hook=tidied)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path} is not valid JSON at {place}: {_diagnosis(error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Copy or export it again.") from error


def read_object(path: Path) -> Document:
    if not isinstance(document := read_json(path), dict):
        raise InputError(f"{path} holds no JSON object with named fields. Copy or export it again.")
    return document


def _tidied(pairs: list[tuple[str, Any]]) -> Document:
    """A key that is spelt in lower case wins over its other spellings."""
    ordered = sorted(pairs, key=lambda pair: pair[0].islower())
    return {key.strip().lower(): value for key, value in ordered if value is not None}


def _diagnosis(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after or error.msg.startswith("Unterminated"):
        return "it ends too soon. Copy or export it again."
    if (before.endswith(",") and after[0] in "]}") or "trailing comma" in error.msg:
        return "a comma comes before a closing bracket. Remove the comma."
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove it."
    if after[0] in "'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}":
        return f'it has the quotation mark {after[0]}. Use a plain ".'
    if "escape" in error.msg:
        return "a backslash starts an escape. Write paths with / instead."
    return f"{error.msg.removesuffix(' at')}, before {shown(after[:20])}. Correct it or export it again."
