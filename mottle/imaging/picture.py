"""A picture made of 2D Gaussians, and the table of numbers that describes them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# Rows of a table [5 + channels, N]. The position is in pixels, and the angle turns the first axis from x to y.
POSITION, LOG_SCALES, ANGLE, COLOR = slice(0, 2), slice(2, 4), 4, slice(5, None)
SHAPE_ROWS = 5
MAX_LOG_SCALE = 12.0  # either way; far beyond what fitting reaches

# Colours are held as brightness and two differences, which are small in most pictures, and then alpha.
# The basis is orthonormal, so squared errors are the same in both.
OPPONENT_FROM_RGB = torch.block_diag(
    torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]) / torch.tensor([[3.0], [2], [6]]).sqrt(),
    torch.ones(1, 1),
)


class Ellipses(NamedTuple):
    """The covariances of a table, each field [N], with the terms that their derivative needs too."""

    first: Tensor  # variances along the axes
    second: Tensor
    half_gap: Tensor  # half their difference
    cos: Tensor  # of twice the angle
    sin: Tensor
    xx: Tensor
    xy: Tensor
    yy: Tensor

    @staticmethod
    def of(table: Tensor) -> "Ellipses":
        doubled = 2 * table[LOG_SCALES.start : SHAPE_ROWS]
        (first, second), cos, sin = doubled[:2].exp(), doubled[2].cos(), doubled[2].sin()
        half_gap, share = (first - second) / 2, (1 + cos) / 2
        xx, yy = torch.lerp(second, first, share), torch.lerp(first, second, share)
        return Ellipses(first, second, half_gap, cos, sin, xx, half_gap * sin, yy)

    def table_grad(self, xx: Tensor, xy: Tensor, yy: Tensor) -> Tensor:
        """[3, N] the gradient of the log scales and the angle, from that of the covariances."""
        by_mean, apart = xx + yy, xx - yy
        by_gap = apart * self.cos + xy * self.sin
        by_angle = 2 * self.half_gap * (xy * self.cos - apart * self.sin)
        return torch.stack([self.first * (by_mean + by_gap), self.second * (by_mean - by_gap), by_angle])


def breadths(table: Tensor) -> Tensor:
    """[N] the geometric mean of the scales. A colour times this measures how much it changes the picture."""
    return table[LOG_SCALES].mean(dim=0).exp()


def table_from(codes: Tensor, steps: Tensor) -> Tensor:
    """The table that whole numbers `codes` [R, N] stand for, at `steps` [R, 1]."""
    table = codes * steps
    table[LOG_SCALES].clamp_(-MAX_LOG_SCALE, MAX_LOG_SCALE)
    table[COLOR].div_(breadths(table))
    return table


def grid_of(width: int, height: int, step: float) -> tuple[int, int]:
    """How many codes a position has, along x and along y."""
    return math.floor(width / step) + 1, math.floor(height / step) + 1


@dataclass(frozen=True, eq=False)
class SplatImage:
    """Rounded 2D Gaussians, exactly as a file holds them. `ImageDecoder` draws them."""

    width: int  # of the picture that was fitted
    height: int
    base: tuple[float, ...]  # the colour that they are added to: RGB, or RGBA with premultiplied colour
    steps: tuple[float, ...]  # of each row of the table; both of the position are the same
    codes: Tensor  # [5 + channels, N] int32 on the CPU; see `table_from`

    def __len__(self) -> int:
        return self.codes.shape[1]

    @property
    def channels(self) -> int:
        return len(self.base)

    def gaussians(self) -> tuple[Tensor, Tensor, Tensor]:
        """Means, covariances and colours, as `render_2d` takes them. Add `base` to what it draws."""
        table = table_from(self.codes, torch.tensor(self.steps)[:, None])
        *_, xx, xy, yy = Ellipses.of(table)
        colors = table[COLOR].T @ OPPONENT_FROM_RGB[: self.channels, : self.channels]
        return table[POSITION].T, torch.stack([xx, xy, xy, yy], dim=1).view(-1, 2, 2), colors
