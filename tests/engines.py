"""The three ways in which tests run the stages: Numba, the CUDA kernels emulated, and on a real GPU."""

import shutil
from dataclasses import dataclass

import pytest
import torch

import mottle
from mottle.rasterizer.cuda.backend import CudaBackend
from tests.emulator.launcher import EmulatedLauncher

# "sm75" is the oldest cards' code path, run on whichever card is present.
CUDA_ENGINES = ("emulated", "gpu", "sm75")
ENGINES = ("cpu", *CUDA_ENGINES)


@dataclass
class Engine:
    device: torch.device
    launcher: object = None  # None stands for the CPU back end

    @property
    def backend(self):
        return self.launcher and CudaBackend(self.launcher)

    def render(self, *arguments, **options):
        return mottle.render(*arguments, backend=self.backend, **options)


def engine_named(name):
    if name == "cpu":
        return Engine(torch.device("cpu"))
    if name == "emulated":
        if not shutil.which("g++"):
            pytest.skip("the emulator needs g++")
        return Engine(torch.device("cpu"), EmulatedLauncher())
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    from mottle.gpu.driver import DriverLauncher, launcher_for

    device = torch.device("cuda", 0)
    return Engine(device, launcher_for(device) if name == "gpu" else DriverLauncher(device, "compute_75"))
