"""Mottle: Gaussian splatting in Python and CUDA. The names listed here are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mottle.errors import DeviceError, InputError, MottleError
    from mottle.rasterizer.rendering import Rendering, render
    from mottle.scene.camera import Camera
    from mottle.scene.gaussians import Gaussians

# Imported on first use, so that `mottle --help` does not wait for torch.
_HOMES = {
    "Camera": "scene.camera",
    "DeviceError": "errors",
    "Gaussians": "scene.gaussians",
    "InputError": "errors",
    "MottleError": "errors",
    "Rendering": "rasterizer.rendering",
    "render": "rasterizer.rendering",
}

__all__ = ["Camera", "DeviceError", "Gaussians", "InputError", "MottleError", "Rendering", "render"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mottle' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"mottle.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
