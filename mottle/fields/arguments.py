"""Checks of what the fields are given, and the choice between their three implementations."""

from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError, whole_number
from mottle.gpu.launcher import Launcher
from mottle.rasterizer import backends


def rows_of(values: Tensor, width: int, name: str, like: Tensor | None = None) -> Tensor:
    """`values` [..., width] as [N, width]. They must have the type and the device of `like`."""
    if not isinstance(values, Tensor) or values.ndim == 0 or values.shape[-1] != width:
        given = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(f"{name} must be a tensor of shape [..., {width}], not {given}.")
    check_floats(values, name, like)
    return values.reshape(-1, width)


def check_floats(values: Tensor, name: str, like: Tensor | None = None) -> None:
    if values.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{name} must be float32, or float64 for the reference, and not {values.dtype}.")
    if like is not None and (values.dtype, values.device) != (like.dtype, like.device):
        raise InputError(
            f"{name} must be {like.dtype} on {like.device}, like what they are used with, and not "
            f"{values.dtype} on {values.device}. Move one of the two with `.to`."
        )


def check_shape(values: Tensor, shape: tuple[int, ...], name: str, like: Tensor) -> None:
    if not isinstance(values, Tensor) or values.shape != shape:
        given = list(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise InputError(f"{name} must be a tensor of shape {list(shape)}, not {given}.")
    check_floats(values, name, like)


def number_among(value: Any, name: str, allowed: range | tuple[int, ...]) -> int:
    number = whole_number(value, name)
    if number not in allowed:
        if isinstance(allowed, tuple):
            wanted = f"one of {', '.join(map(str, allowed))}"
        else:
            kind = "a number" if allowed.step == 1 else f"a multiple of {allowed.step}"
            wanted = f"{kind} from {allowed[0]:,} to {allowed[-1]:,}"
        raise InputError(f"{name} is {number}; give {wanted}.")
    return number


def power_of_two(value: Any, name: str, least: int) -> int:
    number = number_among(value, name, range(least, 2**26 + 1))
    if number & (number - 1):
        raise InputError(f"{name} is {number}; give a power of two.")
    return number


def launcher_for(values: Tensor) -> Launcher | None:
    """None on a CPU, and for float64, which takes the reference on any device."""
    return backends.launcher_on(values.device) if values.dtype == torch.float32 else None


def takes_numba(values: Tensor) -> bool:
    return values.dtype == torch.float32 and values.device.type == "cpu"
