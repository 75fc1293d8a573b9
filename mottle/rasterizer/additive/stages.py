"""What a back end provides for the additive blend. Splats have the GEOMETRY of `rasterizer.stages`.

Images are planes [C, H, W] of at most FEATURES channels, and `features` is [N, FEATURES], padded with zeros.
"""

import math
from typing import Protocol

import torch
from torch import Tensor

from mottle.rasterizer.conventions import MIN_ALPHA
from mottle.rasterizer.stages import GEOMETRY

FEATURES = 4
REACH = -math.log2(MIN_ALPHA)

# Columns of what `add_grad` returns; the features' follow. `cov_xy` is as in GEOMETRY_GRAD.
SHAPE_GRAD = ("x", "y", "cov_xx", "cov_xy", "cov_yy")
GRAD_SIZE = 12  # padded for vector stores

_PER_DEVIATION = math.sqrt(0.5 / math.log(2))  # 2^-(u^2) is the usual bell if u is this times deviations


class Adder(Protocol):
    def add(self, geometry: Tensor, features: Tensor, planes: Tensor) -> None:
        """Bin the splats, and overwrite `planes` with their sum."""

    def add_grad(self, geometry: Tensor, features: Tensor, planes_grad: Tensor) -> Tensor:
        """[N, GRAD_SIZE], zero in rows not drawn. Each splat gathers its own, so no tiles are needed."""


def geometry_of(x: Tensor, y: Tensor, xy: Tensor, yy: Tensor, determinant: Tensor) -> Tensor:
    """[N, 8] from centres and covariances, each [N]. Every splat is opaque, and at a depth of 1."""
    v_dy = _PER_DEVIATION * yy.rsqrt()
    u_dx = _PER_DEVIATION * (yy / determinant).sqrt()
    one = torch.ones_like(x)
    return torch.stack([x, y, u_dx, -u_dx * xy / yy, v_dy, one, one, REACH * one], dim=1)


def drawn_rows(geometry: Tensor) -> Tensor:
    """[N] int32, 1 or 0. Binning asks no more of a radius."""
    return geometry[:, GEOMETRY.index("depth")].int().contiguous()
