"""Much of decoding's time goes to touching fresh memory, so large results are made in batches and written once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_BATCH = {"cpu": 2**15, "cuda": 2**21}  # rows


def large_floats(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Uninitialised float32. NumPy asks the system for large pages, and torch does not."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, device=device)


def in_batches(make: Callable[[slice], list[Tensor]], places: Tensor) -> list[Tensor]:
    """The float32 columns that `make` gives for slices of the rows, with each row moved to its place."""
    size = _BATCH[places.device.type]
    results: list[Tensor] = []
    for first in range(0, len(places), size):
        parts = make(rows := slice(first, first + size))
        results = results or [large_floats((len(places), *part.shape[1:]), part.device) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result.index_copy_(0, places[rows], part)
    return results
