"""The 3D smoothing filter of Mip-Splatting (Yu et al. 2024): no Gaussian is thinner than the photos can resolve.

A thinner one is drawn a pixel wide in training, and turns into a needle when a viewer comes closer. The paper adds the
filter's variance to every Gaussian. A floor under the scales allows the same shapes, so the scene needs no baking.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.few_views import spread_views
from mottle.scene.camera import Camera
from mottle.training.data.frame import positions_of
from mottle.training.feature import Callback, Feature
from mottle.training.optim.state import TrainingState
from mottle.training.problem import Problem

_PIXELS = 0.1**0.5  # the filter's standard deviation, in the photo that sees a Gaussian largest
_MOST_VIEWS, _ROWS_AT_ONCE = 64, 2**18
_START, _STOP, _TIMES = 0.3, 0.98, 24  # Adam moves a scale only a little between two of them


def pixel_sizes(points: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """[N] the width of a pixel at each point, from the camera that would see it largest if it faced that way."""
    positions = positions_of(cameras).to(points)
    focal_lengths = points.new_tensor([camera.fx for camera in cameras])
    parts = points.split(_ROWS_AT_ONCE)
    return torch.cat(
        [((part[:, None] - positions).norm(dim=2) / focal_lengths).amin(dim=1) for part in parts]
    )


def _callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
    cameras = [problem.cameras[view] for view in spread_views(len(problem.cameras), _MOST_VIEWS)]

    def widen() -> None:
        gaussians = state.gaussians
        gaussians.log_scales.clamp_(min=(_PIXELS * pixel_sizes(gaussians.means, cameras)).log()[:, None])

    steps = np.unique((len(problem.schedule) * np.linspace(_START, _STOP, _TIMES)).astype(int))
    return [Callback(steps.tolist(), widen)]


SMOOTHING_FILTER = Feature("3D smoothing filter", callbacks=_callbacks)
