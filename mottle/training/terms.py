"""How torch losses and torch modules take part in a step of general.py."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from mottle.rasterizer.stages import Options
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.step import Pixels


@dataclass(eq=False)
class Shot:
    """One step's view. Its fields are filled in this order, and all that can be is differentiable."""

    step: int
    done: float  # share of the plan
    planned: np.void  # of PLAN_ROW
    camera: Camera  # without its correction
    view: Tensor  # packed, corrected and without gain; it has no gradient
    photo: Pixels
    gaussians: Gaussians  # the state's rows; what gradient reaches them joins the rasterizer's
    drawn: Tensor  # [N] bool; Adam steps only these rows

    # For `Term.prepare` to change. Colours and features have MAX_CHANNELS in all, at most.
    colors: Tensor  # [N, C] at first RGB, and zero in rows that are not drawn
    features: dict[str, Tensor] = field(default_factory=dict)  # each [N, C]
    dimming: Tensor | None = None  # [N] factors on the opacities, without gradient

    # As in `Rendering`. `Term.develop` may replace `color`, which must end as RGB over black.
    color: Tensor = field(init=False)
    splatted: Tensor = field(init=False)  # what `color` was at first
    blended: dict[str, Tensor] = field(init=False)  # [H, W, C] of each of the features
    alpha: Tensor = field(init=False)
    depth: Tensor = field(init=False)
    median_depth: Tensor = field(init=False)
    normal: Tensor = field(init=False)
    distortion: Tensor = field(init=False)

    image: Tensor = field(init=False)  # [H, W, 3] with gain and backdrop, as it is compared with the photo

    @property
    def index(self) -> int:
        """Of the view."""
        return int(self.planned["view"])


class Term:
    """Override what is needed. Each hook runs for all terms, in their order, before the next."""

    def options(self, options: Options, step: int) -> Options:
        """How to project. Adam's rates follow the plan whatever this says."""
        return options

    def prepare(self, shot: Shot) -> None:
        """Before the blend."""

    def develop(self, shot: Shot) -> None:
        """After the blend."""

    def loss(self, shot: Shot) -> Tensor | None:
        """[] to add to the photometric loss."""
        return None

    def learn(self, shot: Shot) -> None:
        """After the backward pass of a finite loss: step any modules, and clear their gradients."""
