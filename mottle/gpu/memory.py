"""How much memory a device has free, and how it says that it has none."""

import errno
import platform
import re

import torch

from mottle.gpu.host_memory import free_host_bytes

# Only PyTorch's GPU allocator has an exception of its own. All of these come as a RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"DefaultCPUAllocator|std::bad_alloc|bad allocation"  # PyTorch on the host
    r"|CUDA (driver )?error: out of memory"  # the runtime and the driver, through PyTorch
    r"|(CUDA|NVRTC)_ERROR_OUT_OF_MEMORY"  # the driver and the compiler, through Mottle
    r"|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED"  # cuBLAS, cuDNN, cuSOLVER, cuSPARSE and cuFFT
    r"|\bcu[A-Z]\w+ failed: out of memory"  # PyCUDA
    r"|Cuda failure (2 )?'out of memory'"  # NCCL
)
_OUTSIDE_TORCH = 256 * 2**20  # left on a card for kernels, graphs and the desktop's windows
_own_fractions: dict[torch.device, float] = {}


def with_index(device: torch.device) -> torch.device:
    """A plain "cuda" as the card that it stands for now. Some of the functions of torch refuse it."""
    is_vague = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_vague else device


def free_bytes(device: torch.device) -> int:
    """What this process can still use, within any cap that torch, a container or a batch system sets."""
    if device.type != "cuda":
        return free_host_bytes()
    device = with_index(device)
    free, total = torch.cuda.mem_get_info(device)
    cap = int(torch.cuda.get_per_process_memory_fraction(device) * total)
    return max(min(free + torch.cuda.memory_reserved(device), cap) - torch.cuda.memory_allocated(device), 0)


def prevent_spilling(device: torch.device) -> None:
    """Under Windows and WSL, cap PyTorch at what the GPU has free now, unless the program has set a cap.

    There the driver backs an allocation that does not fit with system memory, so work slows to a crawl and
    the error that Mottle would recover from never comes.
    """
    if platform.system() != "Windows" and "microsoft" not in platform.release().lower():
        return
    device = with_index(device)
    if torch.cuda.get_per_process_memory_fraction(device) not in (1.0, _own_fractions.get(device)):
        return
    free, total = torch.cuda.mem_get_info(device)
    usable = max(free - _OUTSIDE_TORCH, free // 2) + torch.cuda.memory_reserved(device)
    torch.cuda.set_per_process_memory_fraction(min(usable / total, 1.0), device)
    _own_fractions[device] = torch.cuda.get_per_process_memory_fraction(device)  # as torch has rounded it


def working_bytes(pixels: int) -> int:
    """What does not grow with the Gaussians: the images of a step, of initialisation and of scoring, and slack."""
    return 200 * pixels + 64 * 2**20


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, on the host or on a GPU, whichever library made it."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
