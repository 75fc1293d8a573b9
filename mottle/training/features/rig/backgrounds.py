"""What a fixed camera shows when nothing passes, and so what has changed in each of its frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from mottle.gpu.devices import sent
from mottle.scene.camera import Camera
from mottle.training.data.photo_store import PhotoStore
from mottle.training.init.stereo import shrunk
from mottle.training.problem import Pixels

SIDE = 320  # pixels at which a rig's photos are compared
FEWEST_FRAMES = 3  # for a median
_SAMPLES = 15
_CHANGE = 0.08  # in any channel; above noise, compression and most soft shadows
_BUSY_SHARE = 0.1  # of the frames


class MaskedPhoto(NamedTuple):
    """A small photo, and where in it to look for something."""

    camera: Camera
    color: Tensor  # [3, H, W] from 0 to 1
    evidence: Tensor  # [H, W] 1 where something is, 0 where it is not, and between where unknown

    def without_exposure(self, log_exposures: np.ndarray) -> "MaskedPhoto":
        """In the scene's own exposure."""
        return self._replace(
            color=self.color / sent(torch.from_numpy(np.exp(log_exposures)), self.color)[:, None, None]
        )


class BackgroundImage(NamedTuple):
    camera: Camera
    pixels: Pixels  # the median over time
    busy: Tensor  # [H, W] bool: it often differs from the median, which may then show a passer-by

    @staticmethod
    def of(camera: Camera, photos: PhotoStore, views: Sequence[int]) -> "BackgroundImage":
        camera = camera.limited_to(SIDE)
        chosen = sorted({views[index * len(views) // _SAMPLES] for index in range(_SAMPLES)})
        samples = [photos.photo(view) for view in chosen]
        colors, alphas, keeps = (
            torch.stack([shrunk(layer, camera, samples[0].color.device) for layer in layers])
            for layers in zip(*samples, strict=True)
        )
        color, alpha, keep = (layers.median(dim=0).values for layers in (colors, alphas, keeps))
        busy = differs(colors, color).float().mean(dim=0) > _BUSY_SHARE
        color, alpha, keep = ((255 * layer).round().byte() for layer in (color, alpha, keep))
        return BackgroundImage(
            camera, Pixels(color.permute(1, 2, 0).contiguous(), alpha[0], keep[0]), grown(busy, 2)
        )

    def changes(self, camera: Camera, photo: Pixels) -> MaskedPhoto:
        """A busy pixel that has its usual colour may yet show something that moves on the spot."""
        shot = everything(camera, photo)
        changed = closed(differs(shot.color, self.pixels.color.permute(2, 0, 1) / 255))
        return shot._replace(evidence=shot.evidence * changed.float().maximum(0.6 * self.busy))


def everything(camera: Camera, photo: Pixels) -> MaskedPhoto:
    """With evidence wherever the photo is not transparent. What a mask hides is unknown."""
    camera = camera.limited_to(SIDE)
    color, alpha, keep = (shrunk(layer, camera, photo.color.device) for layer in photo)
    return MaskedPhoto(camera, color, (alpha[0] > 0.5).float().where(keep[0] > 0.99, 0.5))


def differs(color: Tensor, other: Tensor) -> Tensor:
    return (color - other).abs().amax(dim=-3) > _CHANGE


def grown(mask: Tensor, pixels: int) -> Tensor:
    across = max_pool2d(mask[None].float(), (1, 2 * pixels + 1), 1, (0, pixels))
    return max_pool2d(across, (2 * pixels + 1, 1), 1, (pixels, 0))[0] > 0


def closed(mask: Tensor) -> Tensor:
    """With its small holes filled."""
    return ~grown(~grown(mask, 2), 2)
