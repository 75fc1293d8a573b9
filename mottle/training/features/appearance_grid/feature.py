"""A small bilateral grid for each photo (Wang et al. 2024), and the vignetting of each lens.

Flare, haze and a phone's local tone mapping change a part of one photo. Uncorrected, they are learned as a veil before
that camera. The corrections are dropped at export, so they are kept centred and the Gaussians hold the photos' look.
"""

import numpy as np
import torch
from torch import Tensor

from mottle.training.config.setup import Setup
from mottle.training.data.lenses import lens_numbers
from mottle.training.feature import Callback, Feature, Parameter
from mottle.training.features.appearance_grid.kernels import FusedCorrection
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem

GRID, VIGNETTING = "appearance_grid", "vignetting"
_NODES = 4  # along each side of a photo. Each has two levels: what black turns into, and the log of what white does
_GRID_RATE, _VIGNETTING_RATE, _FINAL_SHARE = 0.01, 0.003, 0.1
_GRID_PENALTY = 0.3  # on its mean square
_CENTRINGS = 40


def corrected(color: Tensor, grid: Tensor, vignetting: Tensor) -> Tensor:
    """`color` [H, W, 3] through a `grid` [2, 3, n, n], and darkened by exp(a r^2 + b r^4) with r = 1 in the corners.

    The darkening is taken relative to its mean over the picture.
    """
    (height, width, _), nodes = color.shape, grid.shape[-1]
    down, across = (torch.linspace(-1, 1, side, device=color.device) for side in (height, width))
    places = torch.linspace(-1, 1, nodes, device=color.device)
    rows, columns = ((1 - (each[:, None] - places).abs() * (nodes - 1) / 2).relu() for each in (down, across))
    black, white = (
        (rows @ (level @ columns.T).permute(1, 2, 0).flatten(1)).view(height, width, 3)
        for level in (grid[0], grid[1].exp())
    )
    squares = ((height * down[:, None]).square() + (width * across).square()) / (height**2 + width**2)
    falloff = squares * (vignetting[0] + vignetting[1] * squares)
    return black.lerp(white, color) * (falloff - falloff.mean()).exp()[..., None]


def appearance_feature(setup: Setup) -> Feature:
    lenses = lens_numbers(setup.cameras).to(setup.device)

    def correct(step: StepContext) -> None:
        grid = step.parameters[GRID]
        vignetting = step.parameters[VIGNETTING].index_select(0, lenses.index_select(0, step.view))[0]
        step.losses[GRID] = _GRID_PENALTY * grid.square().mean()
        given = step.color, grid, vignetting
        step.color = FusedCorrection.apply(*given, step.launcher) if step.launcher else corrected(*given)

    def callbacks(state: TrainingState, problem: Problem) -> list[Callback]:
        def centre() -> None:
            if GRID in state.groups:
                black, white = state.groups[GRID].values.unbind(dim=1)
                black -= black.sort(dim=0).values[len(black) // 2]  # most photos have no flare
                white -= white.mean(dim=(2, 3), keepdim=True)  # that is the photo's exposure
                white -= white.mean(dim=0)

        steps = np.unique(np.linspace(0, len(problem.schedule), _CENTRINGS + 1).astype(int))
        return [Callback(steps.tolist(), centre)]

    parameters = {
        GRID: Parameter(
            torch.zeros(2, 3, _NODES, _NODES), lambda done: _GRID_RATE * _FINAL_SHARE**done, "view"
        ),
        VIGNETTING: Parameter(
            torch.zeros(int(lenses.max()) + 1, 2), lambda done: _VIGNETTING_RATE * _FINAL_SHARE**done
        ),
    }
    return Feature("appearance grid", parameters, after=correct, callbacks=callbacks)
