"""Times GPU work."""

import statistics
import time
from collections.abc import Callable

import torch


def milliseconds_each(one_pass: Callable[[], object], items: int, passes: int = 3) -> float:
    """Wall time per item, host included: the median of `passes` after one to warm up."""
    times = []
    for _ in range(passes + 1):
        torch.cuda.synchronize()
        began = time.perf_counter()
        one_pass()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - began) / items)
    return statistics.median(times[1:])
