"""Chooses the back end for a device, importing only the one that is used."""

import torch

from mottle.errors import InputError
from mottle.rasterizer.stages import Backend


def backend_for(device: torch.device) -> Backend:
    if device.type == "cuda":
        from mottle.gpu.driver import launcher_for
        from mottle.rasterizer.cuda.backend import CudaBackend

        return CudaBackend(launcher_for(device))
    if device.type == "cpu":
        from mottle.rasterizer.cpu.backend import CpuBackend

        return CpuBackend()
    raise InputError(f"Mottle draws on 'cuda' and 'cpu', but the Gaussians are on {device}; call .to('cpu').")
