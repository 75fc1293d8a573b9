"""A stand-in for the lpips package, which needs torchvision."""

from importlib.machinery import ModuleSpec
from types import ModuleType

import torch


def lpips_package(model, folder):
    """Its own layers are a bias of 10, stored as the real ones are: in the format before PyTorch 1.6."""
    package = ModuleType("lpips")
    package.LPIPS, package.__spec__ = model, ModuleSpec("lpips", None)
    package.__file__ = str(folder / "__init__.py")
    (folder / "weights/v0.1").mkdir(parents=True)
    for network in ("vgg", "alex"):
        path = folder / f"weights/v0.1/{network}.pth"
        torch.save({"lin0.bias": torch.tensor([10.0])}, path, _use_new_zipfile_serialization=False)
    return package
