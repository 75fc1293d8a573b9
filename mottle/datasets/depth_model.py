"""Depth from one photo at a time, by a pretrained network that `transformers` loads."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mottle.errors import InputError

MODEL_MAPS = "model"  # in place of a folder of depth maps
_WAY_ROUND = "or give depth maps of your own with --depths FOLDER"
_SIDE, _LONGEST, _PATCH = (
    518,
    4 * 518,
    14,
)  # Depth Anything sees the shorter side at the first, in whole patches
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class DepthModel:
    """A model of the Depth Anything family, by its name on Hugging Face or from a folder.

    Only safetensors are read, and none of a model's own code is run. Its image processor is not used, since that
    would need torchvision.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            from transformers import AutoConfig, DepthAnythingForDepthEstimation
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f'Depth from single photos needs a pretrained model. Run pip install "mottle[depth]", {_WAY_ROUND}.'
            ) from error
        folder = Path(name).expanduser()
        self.name, self._device = str(folder) if folder.is_dir() else name, device
        try:
            with warnings.catch_warnings(action="ignore"):
                config = AutoConfig.from_pretrained(self.name, trust_remote_code=False)
                if config.model_type != "depth_anything":
                    raise ValueError(f"it is a {config.model_type} model, and not Depth Anything")
                network, report = DepthAnythingForDepthEstimation.from_pretrained(
                    self.name, config=config, use_safetensors=True, output_loading_info=True
                )
            if missing := sorted(report["missing_keys"]):  # they would be left random
                raise ValueError(f"it lacks the weights {missing[0]}")
        except Exception as error:  # a broken file or connection can raise nearly anything
            raise InputError(
                f"The depth model {name} cannot be loaded ({' '.join(str(error).split()):.200}). "
                f"Give --depth-model a folder with its config.json and model.safetensors, {_WAY_ROUND}."
            ) from error
        self._network = network.to(device, torch.float32).eval()
        self.kind = "scaled" if config.depth_estimation_type == "metric" else "inverse"

    @torch.no_grad()
    def __call__(self, photo: Tensor) -> np.ndarray:
        """[H, W] float32 of its `kind`, for uint8 [H, W, 3]."""
        size = photo.shape[:2]
        scale = min(_SIDE / min(size), _LONGEST / max(size))
        seen = [max(round(scale * side / _PATCH), 1) * _PATCH for side in size]
        planes = photo.to(self._device).permute(2, 0, 1)[None] / 255
        planes = interpolate(planes, seen, mode="bicubic", antialias=True).clamp(0, 1)
        mean, deviation = (planes.new_tensor(each)[:, None, None] for each in (_MEAN, _DEVIATION))
        values = self._network(pixel_values=(planes - mean) / deviation).predicted_depth
        return interpolate(values[None], size, mode="bilinear")[0, 0].cpu().numpy()
