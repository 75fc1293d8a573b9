"""How much memory a device has free, and how it says that it has none."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

_CONTROL_GROUP = Path("/sys/fs/cgroup")


def free_bytes(device: torch.device) -> int:
    """What this process can still use, within any cap that torch or a container sets."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        cap = int(torch.cuda.get_per_process_memory_fraction(device) * total)
        return min(free + torch.cuda.memory_reserved(device), cap) - torch.cuda.memory_allocated(device)
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(
            free, int((_CONTROL_GROUP / "memory.max").read_bytes()) - psutil.Process().memory_info().rss
        )
    return max(free, 0)


def working_bytes(pixels: int) -> int:
    """What does not grow with the Gaussians: the images of a step, of seeding and of scoring, and slack."""
    return 200 * pixels + 64 * 2**20


def is_out_of_memory(error: BaseException) -> bool:
    """Torch reports a failed allocation on the CPU as a plain RuntimeError, in other words on each system."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)
