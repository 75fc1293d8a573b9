"""Gives each card its one launcher, of the kind that the user has chosen."""

from functools import cache

import torch

from mottle.gpu.choice import chosen_launcher
from mottle.gpu.driver_launcher import DriverLauncher
from mottle.gpu.memory import with_index


def launcher_for(device: torch.device) -> DriverLauncher:
    """The device's launcher, of the kind that MOTTLE_LAUNCHER names."""
    return _launcher_of(with_index(device).index, chosen_launcher())


@cache
def _launcher_of(index: int, name: str) -> DriverLauncher:
    if name == "pycuda":
        from mottle.gpu.pycuda_launcher import PyCudaLauncher

        return PyCudaLauncher(torch.device("cuda", index))
    return DriverLauncher(torch.device("cuda", index))
