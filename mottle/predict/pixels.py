"""Pixel-aligned Gaussians, each on the ray of a pixel, and what the models that predict them have in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mottle.errors import InputError
from mottle.predict.cameras import CameraBatch
from mottle.predict.rendering import GaussianBatch
from mottle.scene.rotations import multiply_quaternions, quaternion_from_matrix

RAW = 12  # numbers for each pixel: a shift (2), scales (3), a rotation (4) and a change of colour (3)
_SHARP_SCALE = -1.9  # as a raw scale, half of a pixel's footprint


class Prediction(NamedTuple):
    """What a `MultiViewModel` gives. K of the photos emit Gaussians."""

    gaussians: GaussianBatch
    distances: Tensor  # [B, K, H, W] along each pixel's ray
    views: Tensor  # [B, K] the numbers of those photos


class MultiViewModel(nn.Module, ABC):
    """Posed photos to Gaussians in two parts, between which `ZPressor` can come."""

    width: int  # of a token
    patch: int  # the photos' sides must be multiples of it

    @abstractmethod
    def encode(self, photos: Tensor, cameras: CameraBatch) -> Tensor:
        """[B, V, T, width] tokens of each photo by itself."""

    @abstractmethod
    def decode(self, tokens: Tensor, photos: Tensor, cameras: CameraBatch) -> tuple[GaussianBatch, Tensor]:
        """The Gaussians, and their distances [B, V, H, W]."""

    def forward(self, photos: Tensor, cameras: CameraBatch) -> Prediction:
        """`photos` [B, V, H, W, 3] are from 0 to 1."""
        self.check(photos, cameras)
        views = torch.arange(cameras.shape[1], device=photos.device).expand(cameras.shape)
        return Prediction(*self.decode(self.encode(photos, cameras), photos, cameras), views)

    def check(self, photos: Tensor, cameras: CameraBatch) -> None:
        wanted = [*cameras.shape, cameras.height, cameras.width, 3]
        if list(photos.shape) != wanted or not photos.is_floating_point():
            raise InputError(
                f"These cameras need photos as floats of shape {wanted}, got {photos.dtype} {list(photos.shape)}."
            )
        if cameras.width % self.patch or cameras.height % self.patch:
            raise InputError(
                f"The photos are {cameras.width}x{cameras.height}; resize or crop them to multiples of {self.patch}."
            )


def distance_at(share: Tensor, near: float, far: float) -> Tensor:
    """From `near` at 0 to `far` at 1, evenly in its inverse. `far` may be infinite."""
    return 1 / ((1 - share) / near + share / far)


def sample_distances(
    logits: Tensor, offsets: Tensor, near: float, far: float, samples: int = 3, *, random: bool = True
) -> tuple[Tensor, Tensor]:
    """pixelSplat's sampling: distances and opacities [..., samples], from `logits` and raw `offsets` [..., bins].

    Drawing a bin has no gradient. So a sample's opacity is its bin's probability over `samples`, and a loss that wants
    that Gaussian more opaque makes its bin likelier. Unless `random`, the samples are evenly spaced quantiles.
    """
    probabilities, bins = logits.softmax(dim=-1), logits.shape[-1]
    shape = *logits.shape[:-1], samples
    if random:
        draws = torch.rand(shape, device=logits.device)
    else:
        draws = ((torch.arange(samples, device=logits.device) + 0.5) / samples).expand(shape).contiguous()
    below = probabilities.detach().cumsum(dim=-1).contiguous()
    chosen = torch.searchsorted(below, draws, right=True).clamp_max(bins - 1)
    shares = (chosen + offsets.gather(-1, chosen).sigmoid()) / bins
    return distance_at(shares, near, far), probabilities.gather(-1, chosen) / samples


def pixel_gaussians(
    photos: Tensor, cameras: CameraBatch, distances: Tensor, opacities: Tensor, raw: Tensor
) -> GaussianBatch:
    """S Gaussians on each pixel's ray, at `distances` and with `opacities` [B, V, H, W, S].

    `raw` [B, V, H, W, 12] is a network's output, in pixelSplat's terms: a shift of up to half a pixel (2), scales from
    0.1 to 3 footprints of the pixel (3), a rotation in the camera's axes (4), and a change to the photo's colour (3).
    """
    shifts, sizes, turns, tints = raw.split([2, 3, 4, 3], dim=-1)
    directions = cameras.directions(shifts.sigmoid() - 0.5)[..., None, :]
    means = cameras.positions[:, :, None, None, None] + distances[..., None] * directions
    footprints = distances * (1 / cameras.intrinsics[:, :, None, None, None, :2]).sum(dim=-1)
    scales = 0.1 * (0.5 + 14.5 * sizes.sigmoid())[..., None, :] * footprints[..., None]
    turns = torch.cat([1 + turns[..., :1], turns[..., 1:]], dim=-1)
    rotations = multiply_quaternions(quaternion_from_matrix(cameras.rotations.mT)[:, :, None, None], turns)
    rotations, colors = (
        each[..., None, :].expand(*distances.shape, -1) for each in (rotations, photos + tints)
    )
    return GaussianBatch(*(each.flatten(1, 4) for each in (means, scales, rotations, opacities, colors)))


@torch.no_grad()
def begin_sharp(layer: nn.Linear, each: int) -> None:
    """Make a last layer start at small, plain Gaussians. Its outputs come in runs of `each`, with `raw` first."""
    layer.weight.mul_(0.02)
    layer.bias.zero_().view(-1, each)[:, 2:5] = _SHARP_SCALE
