"""Chooses the back end for a device, importing only the one that is used."""

import torch

from mottle.errors import InputError
from mottle.gpu.launcher import Launcher
from mottle.rasterizer.additive.stages import Adder
from mottle.rasterizer.jacobian import Jacobian
from mottle.rasterizer.stages import Backend


def launcher_on(device: torch.device) -> Launcher | None:
    """None where the CPU's kernels serve. Call it through the module, so that a test can put the emulator here."""
    if device.type != "cuda":
        return None
    from mottle.gpu.driver import launcher_for

    return launcher_for(device)


def backend_for(device: torch.device) -> Backend:
    if launcher := launcher_on(device):
        from mottle.rasterizer.cuda.backend import CudaBackend

        return CudaBackend(launcher)
    if device.type == "cpu":
        from mottle.rasterizer.cpu.backend import CpuBackend

        return CpuBackend()
    raise InputError(f"Mottle draws on 'cuda' and 'cpu', but the Gaussians are on {device}; call .to('cpu').")


def jacobian_for(device: torch.device) -> Jacobian:
    if launcher := launcher_on(device):
        from mottle.rasterizer.cuda.jacobian import CudaJacobian

        return CudaJacobian(launcher)
    from mottle.rasterizer.cpu.jacobian import CpuJacobian

    return CpuJacobian()


def adder_for(device: torch.device, backend: Backend | None = None) -> Adder:
    from mottle.rasterizer.additive.cpu import CpuAdder
    from mottle.rasterizer.additive.cuda import CudaAdder
    from mottle.rasterizer.cuda.backend import CudaBackend

    backend = backend or backend_for(device)
    return CudaAdder(backend.launcher) if isinstance(backend, CudaBackend) else CpuAdder()
