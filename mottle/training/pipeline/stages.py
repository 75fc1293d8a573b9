"""The stages of a training step, which cpu/stages.py and cuda/stages.py provide.

Buffers have a fixed capacity, and counts, cameras and learning rates lie in the device's memory. So no stage waits for
the host, and a GPU can record a step once and replay it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mottle.gpu.launcher import Launcher
from mottle.rasterizer.cuda.extent import Extent
from mottle.rasterizer.stages import Columns, Options
from mottle.scene.gaussians import COLUMNS
from mottle.training.problem import Pixels

DRAWN_COLUMNS = (*COLUMNS, "motion")  # the names of the fields of `Columns`
_EMPTY = torch.empty(0, 0)


class Outputs(NamedTuple):
    """What the features ask of the blend. The densification statistics come with any of it."""

    layers: bool = False  # colour over black and alpha, in place of colour over the background
    channels: bool = False  # further values of each Gaussian may be blended with its colour
    depth: bool = False  # all the planes of SHAPE


class Projected(NamedTuple):
    """The splats of one view. Rows whose radius is zero are undefined."""

    geometry: Tensor  # [N, 8], see GEOMETRY
    colors: Tensor  # [N, channels rounded up to a multiple of 4]
    radii: Tensor  # [N] int32
    planes: Tensor | None  # [N, 16] of planar splats, see PLANAR
    extent: Extent
    options: Options
    channels: int = 3


class Blended(NamedTuple):
    """What the blend draws, or its gradient."""

    color: Tensor  # [H, W, channels]
    shape: Tensor | None  # [1 or 7, H, W] the first planes of SHAPE, of which alpha is the first


class SplatGradients(NamedTuple):
    geometry: Tensor  # [N, 8 or 16] in the device's own layout, with the densification statistics
    colors: Tensor  # like `Projected.colors`


class Sink(NamedTuple):
    """Where the Gaussians' gradient goes, by column. Adam takes that of a column without `sums` at once."""

    sums: Mapping[str, Tensor]  # that it is added to
    extra: Mapping[str, Tensor]  # further gradient, which joins it in the rows that were drawn
    views: Tensor | None  # [capacity] int32, which counts the views that drew each row


class Outcome(NamedTuple):
    """Of the steps since `Stages.start`."""

    step: int  # completed in all
    loss_sum: float
    diverged: bool  # the next step's loss was not finite, and it changed nothing


class Stages(Protocol):
    """A result is valid until the same stage is called again."""

    launcher: Launcher | None
    most_steps: int  # between `start` and `wait`
    pair_capacity: int  # for pairs of a splat and a tile
    # Of the step under way, on the device.
    view: Tensor  # [VIEW_SIZE] the camera, with its optimised pose and exposure
    view_gradient: Tensor  # [9] by a turn and a shift of the scene, and by the log exposures
    background: Tensor  # [3]
    view_index: Tensor  # [1] int32
    step_index: Tensor  # [1] int32
    loss: Tensor  # [1]
    pairs: Tensor  # [1] int64, that the blend needed
    fault: Tensor  # [1] int32; nonzero, after `end`, if the step must change nothing

    def start(self, schedule: np.ndarray, photos: Sequence[Pixels]) -> None:
        """Take the rows of the schedule and the photos for the steps from `state.step` on."""

    def begin(self, size: tuple[int, int] | None) -> None:
        """Open the next step. Pictures have the given width and height, or else room for any view."""

    def project(self, columns: Columns, surfels: bool) -> Projected: ...

    def blend(self, splats: Projected) -> tuple[Blended, Any]:
        """The pictures, and what `blend_grad` needs."""

    def photometric(self, image: Tensor) -> Tensor:
        """Add the loss against the step's photo to `loss`, and return its gradient by `image` [H, W, 3]."""

    def compare(self, image: Tensor, photo: Pixels) -> tuple[Tensor, Tensor]:
        """The loss [1] and its gradient for some rows of the picture and of the photo. Both are fresh."""

    def zero_gradients(self, splats: Projected) -> SplatGradients: ...

    def blend_grad(self, saved: Any, gradient: Blended) -> SplatGradients: ...

    def project_grad(
        self, columns: Columns, splats: Projected, gradients: SplatGradients, sink: Sink
    ) -> None:
        """Hand the drawn rows' gradient to the sink, add to their statistics, and fill `view_gradient`."""

    def end(self) -> None:
        """Count the step unless it has a fault, and optimise its view's pose and exposure."""

    def apply(self, sums: Mapping[str, Tensor], views: Tensor, batch: int) -> None:
        """Adam on the mean gradient of a batch, in the columns of `sums`. It clears those, and `views`."""

    def wait(self) -> Outcome:
        """For the queued steps. If one outgrew `pair_capacity`, that grows, and none from there on changed anything."""

    def release(self) -> None:
        """Give back the memory that the steps so far have grown into."""


def as_columns(tables: Mapping[str, Tensor]) -> Columns:
    """In the kernels' order. A column that is left out is empty, which they see as a null pointer."""
    return Columns._make(tables.get(name, _EMPTY) for name in DRAWN_COLUMNS)


def image_plane_gradient(splats: Projected, gradient: Tensor) -> Tensor:
    """[N, 8] a planar splat's gradient as that of a plain one: GEOMETRY_GRAD up to the opacity, absgrad and weight."""
    covariance = gradient[:, 2:5]
    if splats.options.surfels:  # its sums are along u and v
        assert splats.planes is not None
        (a, b, c), (uu, uv, vv) = (
            (2 * math.log(2) * splats.planes[:, 2:5]).unbind(dim=1),
            covariance.unbind(dim=1),
        )
        along = a * a * uu, a * (2 * b * uu + c * uv), b * b * uu + b * c * uv + c * c * vv
        covariance = torch.stack(along, dim=1)
    return torch.cat([gradient[:, :2], covariance, gradient[:, 5:6], gradient[:, 10:12]], dim=1)
