"""Gives each field of a settings record its declared type, or says why it cannot have it. Imports no torch."""

import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Real
from typing import Any, get_args

from mottle.errors import InputError


def normalize_fields(record: Any, prefix: str = "") -> None:
    """In place, also on a frozen record. NumPy's numbers, a whole float and a path become plain values."""
    for field in fields(record):
        value, kinds = getattr(record, field.name), get_args(field.type) or (field.type,)
        if value is not None or type(None) not in kinds:
            object.__setattr__(record, field.name, _converted(value, kinds[0], prefix + field.name))


def _converted(value: Any, kind: Any, name: str) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        return _record(value, kind, name)
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    is_number = isinstance(plain, Real) and not isinstance(plain, bool)
    if kind is bool:
        if plain in (False, True):
            return bool(plain)
    elif kind is int:
        if is_number and plain % 1 == 0:
            return int(plain)
    elif kind is float:
        if is_number:
            return plain if isinstance(plain, int) else float(plain)
    elif isinstance(plain, str | os.PathLike) or (name == "device" and hasattr(plain, "type")):
        return str(plain)
    wanted = {bool: "True or False", int: "a whole number", float: "a number"}.get(kind, "text")
    raise InputError(f"The setting {name} is {value!r}; give {wanted}.")


def _record(value: Any, kind: type, name: str) -> Any:
    known = [field.name for field in fields(kind)]
    if isinstance(value, Mapping):
        if unknown := [key for key in value if key not in known]:
            raise InputError(f"The setting {name} has no {unknown[0]!r}; it has {', '.join(known)}.")
        value = kind(**value)
    if not isinstance(value, kind):
        raise InputError(f"The setting {name} is {value!r}; give a dict or a {kind.__name__}.")
    normalize_fields(value, f"{name}.")
    return value
