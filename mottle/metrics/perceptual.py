"""LPIPS (Zhang et al. 2018), from its authors' package. The network under it is torchvision's, and a download."""

import sys
import warnings
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mottle.errors import InputError

_INSTALL = 'pip install "mottle[lpips]"'
_FILES = {"vgg": ("vgg16-397923af.pth", 528), "alex": ("alexnet-owt-7be5be79.pth", 233)}  # and their MiB
_VGG_ON_HUB = "timm/vgg16.tv_in1k", "model.safetensors"  # torchvision's weights, on Hugging Face
_SMALLEST_SIDE = 32  # pixels; the networks pool anything smaller away


def weights_path(network: str) -> Path:
    """Where torchvision keeps its own file."""
    return Path(torch.hub.get_dir(), "checkpoints", _FILES[network][0])


def missing(network: str, side: int) -> str | None:
    """Why LPIPS cannot be had without a download, for photos whose shortest side is `side`; None if it can."""
    if find_spec("lpips") is None:
        return f"LPIPS is not installed. Run {_INSTALL}, then pass --lpips {network}."
    if not (weights_path(network).is_file() or (network == "vgg" and _cached_vgg())):
        return f"LPIPS lacks its weights. Pass --lpips {network} to download them, {_FILES[network][1]} MiB."
    if side < _SMALLEST_SIDE:
        return f"LPIPS is left out, as it needs {_SMALLEST_SIDE} pixels a side."
    return None


def _cached_vgg() -> str | None:
    if find_spec("huggingface_hub") is None:
        return None
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(*_VGG_ON_HUB)
    return found if isinstance(found, str) else None


def _vgg_from_hub() -> dict[str, Tensor] | None:
    """The convolutions, as "5.bias". None, with a word on why, if the hub or its client fails."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        with safe_open(_cached_vgg() or hf_hub_download(*_VGG_ON_HUB), "pt") as file:
            names = [name for name in list(file.keys()) if name.startswith("features.")]
            return {name.removeprefix("features."): file.get_tensor(name) for name in names}
    except Exception as error:  # a broken file or connection can raise nearly anything
        print(
            f"{_VGG_ON_HUB[0]} cannot be had from Hugging Face ({error!s:.200}). Trying torchvision's download.",
            file=sys.stderr,
        )
        return None


def _model(lpips: Any, network: str) -> torch.nn.Module:
    layers = _vgg_from_hub() if network == "vgg" and not weights_path(network).is_file() else None
    model = lpips.LPIPS(net=network, pnet_rand=layers is not None, pretrained=False, verbose=False)
    if layers is not None:
        # The package cuts them into slices, where they keep their numbers: "slice2.5.bias".
        model.net.load_state_dict({name: layers[name.split(".", 1)[1]] for name in model.net.state_dict()})
    # The package's own layers. It cannot load them on PyTorch 2.16, which reads their old format only by
    # unpickling. That is safe here, as the file is installed with its code.
    own = Path(lpips.__file__).parent / "weights" / "v0.1" / f"{network}.pth"
    model.load_state_dict(torch.load(own, map_location="cpu", weights_only=False), strict=False)
    return model


class Lpips:
    """Takes torchvision's file if it is there. Otherwise it downloads, and for VGG asks Hugging Face first."""

    def __init__(self, network: str, device: torch.device, scaling: str = "standard") -> None:
        """The `scaling` "3dgs" leaves images from 0 to 1, as that paper's code does, which gives lower scores."""
        self._black = 0 if scaling == "3dgs" else -1
        try:
            import lpips
        except (ImportError, RuntimeError) as error:  # the latter from a torchvision built for another torch
            raise InputError(
                f"LPIPS cannot be imported ({error}). Run {_INSTALL}, or pass --lpips off."
            ) from error
        try:
            with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
                self._model = _model(lpips, network).to(device)
        except Exception as error:  # a broken file can raise nearly anything
            raise InputError(
                f"The weights of LPIPS could not be loaded ({error!s:.200}). Put a whole copy of torchvision's "
                f"file at {weights_path(network)}, or pass --lpips off."
            ) from error

    @torch.no_grad()
    def __call__(self, image: Tensor, photo: Tensor) -> float:
        """Of [H, W, 3] images from 0 to 1."""
        if min(image.shape[:2]) < _SMALLEST_SIDE:
            raise InputError(
                f"LPIPS needs {_SMALLEST_SIDE} pixels a side, and a photo is {image.shape[1]}x{image.shape[0]}. "
                "Raise --max-size, or pass --lpips off."
            )
        scaled = (self._black + (1 - self._black) * each for each in (image, photo))
        return float(self._model(*(each.permute(2, 0, 1)[None] for each in scaled)))
