"""The specification: every pixel against every Gaussian, in float64, differentiated by autograd."""

import torch
from torch import Tensor

from mottle.rasterizer.conventions import MIN_ALPHA


def render_2d(means: Tensor, covariances: Tensor, colors: Tensor, width: int, height: int) -> Tensor:
    """[H, W, C] for `means` [N, 2] and positive definite `covariances` [N, 2, 2] in pixels, and `colors` [N, C]."""
    columns, rows = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
    offsets = torch.stack([columns, rows], dim=-1)[:, :, None] + 0.5 - means.double()
    precisions = ((covariances.double() + covariances.double().mT) / 2).inverse()
    bells = torch.exp(-torch.einsum("hwni,nij,hwnj->hwn", offsets, precisions, offsets) / 2)
    return (bells * (bells >= MIN_ALPHA)) @ colors.double()
