"""Times work that a GPU may still be doing when the call returns."""

import statistics
import time
from collections.abc import Callable

import torch


def milliseconds_each(one_pass: Callable[[], object], items: int, passes: int = 3) -> float:
    """Wall time per item, host included: the median of `passes` after one to warm up."""
    times = []
    for _ in range(passes + 1):
        _wait()
        began = time.perf_counter()
        one_pass()
        _wait()
        times.append(1000 * (time.perf_counter() - began) / items)
    return statistics.median(times[1:])


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
