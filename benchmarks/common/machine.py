"""What a figure is measured on. As a program, it prints the card and the version of torch."""

import json
from pathlib import Path

import torch

from mottle.gpu.devices import choose_device, device_name


def host_bytes(key: str) -> int:
    """This process's memory: `VmRSS` now, and `VmHWM` at its peak. Linux only."""
    return 1024 * int(
        Path("/proc/self/status").read_text(encoding="utf-8").partition(f"{key}:")[2].split()[0]
    )


if __name__ == "__main__":
    print(json.dumps({"card": device_name(choose_device("auto")), "torch": torch.__version__}))
