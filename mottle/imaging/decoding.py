"""`mottle.ImageDecoder`: from rounded Gaussians to pixels, at any size."""

import math

import torch
from torch import Tensor

from mottle.datasets.images import MAX_PIXELS
from mottle.errors import InputError
from mottle.imaging.picture import COLOR, OPPONENT_FROM_RGB, POSITION, Ellipses, SplatImage, table_from
from mottle.imaging.replay import Replay
from mottle.rasterizer.additive.stages import FEATURES, geometry_of
from mottle.rasterizer.backends import adder_for
from mottle.rasterizer.stages import Backend

PIXEL_VARIANCE = 0.15  # of the blur that a pixel stands for. A smaller picture gets what its own pixels lack


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    if not 0 < scale <= math.sqrt(MAX_PIXELS / (width * height)):
        raise InputError(
            f"--scale {scale:g} does not suit a picture of {width}x{height}. Give a positive number that keeps "
            f"it within {MAX_PIXELS // 10**6} megapixels."
        )
    return max(1, round(scale * width)), max(1, round(scale * height))


class ImageDecoder:
    """Each `decode` does all the work from the whole numbers on. On a GPU it replays one recorded graph."""

    def __init__(
        self,
        image: SplatImage,
        scale: float = 1.0,
        *,
        device: torch.device | str = "cpu",
        backend: Backend | None = None,
    ) -> None:
        width, height = scaled_size(image.width, image.height, scale)
        self._stretch = width / image.width, height / image.height
        self._codes = image.codes.to(device)
        self._planes = torch.empty(image.channels, height, width, device=device)
        self._pixels = self._planes.new_empty(height, width, image.channels, dtype=torch.uint8)
        self._steps, self._base = self._planes.new_tensor(image.steps), self._planes.new_tensor(image.base)
        self._basis = OPPONENT_FROM_RGB[: image.channels, None, :FEATURES].to(device)
        self._adder = adder_for(self._planes.device, backend)
        self._replay = Replay(self._adder, self._planes.device)

    def decode(self) -> Tensor:
        """uint8 [H, W, 3], or [H, W, 4] with straight alpha, on the device."""
        self._replay(self._draw)
        return self._pixels.clone()

    def _draw(self) -> None:
        table = table_from(self._codes, self._steps[:, None])
        ellipses, (x, y), (across, down) = Ellipses.of(table), table[POSITION], self._stretch
        xy, yy, determinant = ellipses.xy, ellipses.yy, ellipses.first * ellipses.second
        features = (table[COLOR][..., None] * self._basis).sum(dim=0)
        if min(across, down) < 1:
            blur_x, blur_y = (PIXEL_VARIANCE * max(1 / side**2 - 1, 0) for side in self._stretch)
            blurred = determinant + blur_y * ellipses.xx + blur_x * yy + blur_x * blur_y
            features, yy, determinant = (
                features * (determinant / blurred).sqrt()[:, None],
                yy + blur_y,
                blurred,
            )
        both = across * down
        geometry = geometry_of(across * x, down * y, both * xy, down**2 * yy, both**2 * determinant)
        self._adder.add(geometry, features.contiguous(), self._planes)

        planes = self._planes.add_(self._base[:, None, None])
        if len(planes) == 4:
            planes[:3].div_(planes[3].clamp(1 / 255, 1))
        self._pixels.copy_(planes.mul_(255).round_().clamp_(0, 255).permute(1, 2, 0))
