"""A small model after GS-LRM (Zhang et al. 2024): one plain transformer over the patches of all photos."""

import torch
from torch import Tensor, nn

from mottle.predict.cameras import CameraBatch
from mottle.predict.layers import Attention
from mottle.predict.pixels import RAW, MultiViewModel, begin_sharp, distance_at, pixel_gaussians
from mottle.predict.rendering import GaussianBatch

_OUTPUTS = RAW + 2  # with the distance and the opacity


class GsLrm(MultiViewModel):
    """A patch is its pixels' colours and rays, and has no other code of its place. So the photos have no order.

    `near` and `far` bound the distances along the rays. The paper's model has a `width` of 1024 and 24 `layers`.
    """

    def __init__(self, near: float, far: float, *, width: int = 256, layers: int = 6, patch: int = 8) -> None:
        super().__init__()
        self.near, self.far, self.width, self.patch = near, far, width, patch
        self.embed = nn.Sequential(nn.Linear(9 * patch**2, width), nn.LayerNorm(width))
        self.trunk = nn.Sequential(*(Attention(width) for _ in range(layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, _OUTPUTS * patch**2)
        begin_sharp(self.head, _OUTPUTS)

    def encode(self, photos: Tensor, cameras: CameraBatch) -> Tensor:
        pixels = torch.cat([2 * photos - 1, cameras.plucker()], dim=-1)
        patches = pixels.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch)).transpose(3, 4)
        return self.embed(patches.flatten(4).flatten(2, 3))

    def decode(self, tokens: Tensor, photos: Tensor, cameras: CameraBatch) -> tuple[GaussianBatch, Tensor]:
        patches = self.head(self.trunk(tokens.flatten(1, 2)))
        patches = patches.view(
            *cameras.shape, cameras.height // self.patch, -1, self.patch, self.patch, _OUTPUTS
        )
        raw, shares, opacities = (
            patches.transpose(3, 4).flatten(4, 5).flatten(2, 3).split([RAW, 1, 1], dim=-1)
        )
        distances = distance_at(shares.sigmoid(), self.near, self.far)
        return pixel_gaussians(photos, cameras, distances, opacities.sigmoid(), raw), distances[..., 0]
