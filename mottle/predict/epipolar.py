"""A small model after pixelSplat (Charatan et al. 2024): match along epipolar lines, then sample each pixel's depth.

The paper attends along those lines. This compares features at each bin's depth, as MVSplat does, which learns sooner.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from mottle.errors import InputError
from mottle.predict.cameras import CameraBatch, taken
from mottle.predict.layers import Residual, beside, convolution, planes_of
from mottle.predict.pixels import (
    RAW,
    MultiViewModel,
    begin_sharp,
    distance_at,
    pixel_gaussians,
    sample_distances,
)
from mottle.predict.rendering import GaussianBatch

_PARTNERS = 2
_FEATURES = 13  # that are matched, beside the colour
_SHARPNESS = 30.0  # logits for a unit of mean difference


class PixelSplat(MultiViewModel):
    """Needs two photos or more. `near` and `far` bound the distances along the rays, in the cameras' units."""

    patch = 4

    def __init__(self, near: float, far: float, *, width: int = 64, bins: int = 32, samples: int = 3) -> None:
        super().__init__()
        self.near, self.far, self.width, self.bins, self.samples = near, far, width, bins, samples
        self.tokens = nn.Sequential(
            nn.Conv2d(9, width, self.patch, self.patch), Residual(width), Residual(width)
        )
        self.features = nn.Sequential(convolution(3, 32, 2), Residual(32), convolution(32, _FEATURES))
        self.half_size = nn.Sequential(
            convolution(2 * _PARTNERS * bins + width, width), nn.ReLU(), Residual(width)
        )
        self.quarter_size = nn.Sequential(convolution(width, width, 2), Residual(width), Residual(width))
        self.eighth_size = nn.Sequential(convolution(width, width, 2), Residual(width), Residual(width))
        self.rise = nn.Sequential(convolution(2 * width, width), Residual(width))
        self.rise_again = nn.Sequential(convolution(2 * width, width), Residual(width))
        self.full_size = nn.Sequential(convolution(3 + width, width), nn.ReLU())
        self.head = nn.Linear(width, RAW + 2 * bins)
        begin_sharp(self.head, RAW + 2 * bins)

    def encode(self, photos: Tensor, cameras: CameraBatch) -> Tensor:
        planes = self.tokens(planes_of(torch.cat([2 * photos - 1, cameras.plucker()], dim=-1)))
        return planes.flatten(2).mT.unflatten(0, cameras.shape)

    def decode(self, tokens: Tensor, photos: Tensor, cameras: CameraBatch) -> tuple[GaussianBatch, Tensor]:
        if cameras.shape[1] < 2:
            raise InputError("PixelSplat matches photos with each other; give it two or more of each scene.")
        colors, size = planes_of(2 * photos - 1), (cameras.height, cameras.width)
        shares = (torch.arange(self.bins, device=photos.device) + 0.5) / self.bins
        features = torch.cat([avg_pool2d(colors, 2), self.features(colors)], dim=1).unflatten(
            0, cameras.shape
        )
        costs, seen = epipolar_costs(
            features, cameras.resized(size[1] // 2, size[0] // 2), distance_at(shares, self.near, self.far)
        )
        costs = _SHARPNESS * costs
        evidence = torch.cat([costs.clamp_max(6) / 3, seen.to(costs)], dim=1).flatten(1, 2)
        context = tokens.flatten(0, 1).mT.unflatten(2, (size[0] // self.patch, -1))
        half = self.half_size(beside(evidence, context))
        quarter = self.quarter_size(half)
        half = self.rise_again(beside(half, self.rise(beside(quarter, self.eighth_size(quarter)))))
        outputs = self.head(self.full_size(beside(colors, half)).permute(0, 2, 3, 1)).unflatten(
            0, cameras.shape
        )
        raw, logits, offsets = outputs.split([RAW, self.bins, self.bins], dim=-1)
        matched = (
            interpolate(costs.mean(dim=1), size, mode="bilinear")
            .permute(0, 2, 3, 1)
            .unflatten(0, cameras.shape)
        )
        logits = 4 * logits - matched

        distances, opacities = sample_distances(
            logits, offsets, self.near, self.far, self.samples, random=self.training
        )
        expected = (logits.softmax(dim=-1) * (shares + (offsets.sigmoid() - 0.5) / self.bins)).sum(dim=-1)
        return pixel_gaussians(photos, cameras, distances, opacities, raw), distance_at(
            expected, self.near, self.far
        )


def epipolar_costs(features: Tensor, cameras: CameraBatch, distances: Tensor) -> tuple[Tensor, Tensor]:
    """Both [B * V, 2, D, H, W]: how much `features` [B, V, C, H, W] differ from those of the two nearest views, at each
    of the `distances` [D] along the rays, and whether that view sees the point. One other view serves twice.
    """
    views, size = cameras.shape[1], (cameras.height, cameras.width)
    separations = cameras.separations() - torch.eye(views, device=features.device)  # each view comes first
    nearest = separations.argsort(dim=-1, stable=True)
    points = (
        cameras.positions[:, :, None, None]
        + distances[:, None, None] * cameras.directions().flatten(2, 3)[:, :, None]
    )
    costs, seen = [], []
    for rank in range(1, _PARTNERS + 1):
        partners = nearest[..., min(rank, views - 1)]
        pixels, depths = cameras.take(partners).project(points.flatten(2, 3))
        grid = torch.stack(
            [2 * pixels[..., 0] / size[1] - 1, 2 * pixels[..., 1] / size[0] - 1], dim=-1
        ).clamp(-2, 2)
        theirs = grid_sample(
            taken(features, partners).flatten(0, 1),
            grid.flatten(0, 1)[:, None],
            padding_mode="border",
            align_corners=False,
        )
        differences = theirs[:, :, 0].unflatten(2, (-1, *size)) - features.flatten(0, 1)[:, :, None]
        costs.append(differences.abs().mean(dim=1))
        seen.append(((depths > 0) & (grid.abs().amax(dim=-1) < 1)).view_as(costs[-1]))
    return torch.stack(costs, dim=1), torch.stack(seen, dim=1)
