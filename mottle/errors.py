"""Failures that are the user's to fix. The command line prints them without a traceback."""

from numbers import Real
from typing import Any


class MottleError(Exception):
    """A failure whose message names the cause and the remedy."""


class InputError(MottleError, ValueError):
    """A file, an option or an argument is not usable as given."""


class DeviceError(MottleError, RuntimeError):
    """The GPU, its driver or the kernel compiler cannot do what was asked."""


def whole_number(value: Any, name: str, least: int | None = None) -> int:
    """An argument as an int. NumPy's integers and a float such as 64.0 count, and `name` begins the message."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    if not is_whole or (least is not None and value < least):
        raise InputError(
            f"{name} is {value!r}; give a whole number{'' if least is None else f', {least} or more'}."
        )
    return int(value)
