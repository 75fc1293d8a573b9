"""The stages that a second-order optimizer needs: products with J, the derivative of a picture by the scene.

    push: J p          pull: J^T u          add_diagonal: diag(J^T W J)

They serve static scenes in their stored encoding, with all their harmonics. An image is a tensor in the
back end's own layout, which `pixels` shows as [H, W, 3].

With u and v as in GEOMETRY, any small change of a splat changes log(alpha) by a polynomial

    k0 + k1 u + k2 v + k3 u^2 + k4 u v + k5 v^2

so six numbers and a change of colour are all that projection hands to blending. Unlike a change of the
covariance, they do not cancel for long, thin splats. The diagonal needs the square of such a polynomial,
summed over pixels. That takes 36 sums a splat, with a_c the derivative of channel c by log(alpha), and w
the splat's blend weight:

    15 of sum_c W_c a_c^2 times u^i v^j, for i + j <= 4
    for each channel, 6 of W_c a_c w times the terms above, and 1 of W_c w^2
"""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from mottle.rasterizer.stages import Columns, Options, Splats
from mottle.scene.harmonics import degree_of

TILE = 16  # pixels a side of the squares that `only_tiles` chooses among


class Sight(NamedTuple):
    """One view of a scene. It holds until the scene changes."""

    view: Tensor
    background: Tensor  # [3]
    width: int
    height: int
    splats: Splats  # rows whose radius is set to zero are left out of every product
    tiles: Any
    picture: Tensor  # over the background


class Jacobian(Protocol):
    """Only `draw` waits for the device. Without `shapes`, a product involves the harmonics alone."""

    def project(self, columns: Columns, view: Tensor) -> Splats: ...

    def draw(self, columns: Columns, view: Tensor, background: Tensor, width: int, height: int) -> Sight:
        """Its tensors own no more memory than they show."""

    def blank(self, sight: Sight) -> Tensor:
        """An image of zeros."""

    def pixels(self, sight: Sight, image: Tensor) -> Tensor:
        """[H, W, 3], sharing the image's memory."""

    def only_tiles(self, sight: Sight, kept: Tensor) -> Sight:
        """The sight as if tiles were empty where `kept` [tiles down, tiles across] is False."""

    def push(
        self, columns: Columns, sight: Sight, direction: Columns, weights: Tensor, shapes: bool
    ) -> Tensor:
        """The image `weights` times J `direction`."""

    def pull(self, columns: Columns, sight: Sight, image: Tensor, sums: Columns, shapes: bool) -> None:
        """Add J^T `image` to `sums`."""

    def add_diagonal(
        self, columns: Columns, sight: Sight, weights: Tensor, sums: Columns, shapes: bool
    ) -> Tensor:
        """Add diag(J^T `weights` J) to `sums`. Returns [N] whether each row shows where a weight is positive."""


def options_of(columns: Columns) -> Options:
    return Options(degree_of(columns.sh.shape[1]))
