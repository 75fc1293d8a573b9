"""Refines one focal length for each lens. The principal point stays, since a turn of the camera imitates it.

A longer focal length enlarges the picture about the principal point, so its gradient comes from the picture's slopes.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.camera import Camera
from mottle.training.config.setup import Setup
from mottle.training.data.lenses import lens_numbers
from mottle.training.feature import Feature, Parameter
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext

NAME = "log_focal_factors"
_START = 0.05  # share of the run; before it the scene is too vague to align with
_RANGE, _MOST_RATE, _FINAL_SHARE = 1.0, 1e-3, 0.02  # the first is the learning rate times the steps


def by_zoom(color: Tensor, cx: Tensor, cy: Tensor) -> Tensor:
    """[H, W, 3] the derivative of a picture by the log of its focal length."""
    height, width, _ = color.shape
    down, across = torch.gradient(color, dim=(0, 1))
    y, x = (torch.arange(side, device=color.device) + 0.5 for side in (height, width))
    return torch.addcmul((cy - y)[:, None, None] * down, (cx - x)[:, None], across)


def focal_length_feature(setup: Setup) -> Feature:
    lenses = lens_numbers(setup.cameras).to(setup.device)
    rate = min(_RANGE / max(setup.limits.steps, 1), _MOST_RATE)

    def log_factor(step: StepContext) -> Tensor:
        return step.parameters[NAME].index_select(0, lenses.index_select(0, step.view))

    def zoom(step: StepContext) -> None:
        for focal_length in (step.camera.fx, step.camera.fy):
            focal_length.mul_(log_factor(step).detach().exp()[0])

    def pass_gradient(step: StepContext) -> None:
        if min(step.alpha.shape) > 1:
            value, camera = log_factor(step), step.camera
            behind = (1 - step.alpha[..., None]) * step.background
            slopes = by_zoom((step.color + behind).detach(), camera.cx, camera.cy)
            step.color = torch.addcmul(step.color, slopes, value - value.detach())

    def learning_rate(done: np.ndarray) -> np.ndarray:
        return rate * _FINAL_SHARE**done * (done >= _START)

    factors = Parameter(torch.zeros(int(lenses.max()) + 1), learning_rate)
    return Feature("focal length", {NAME: factors}, before=zoom, after=pass_gradient)


def with_refined_lenses(
    state: TrainingState, trained: Mapping[str, Camera], cameras: Mapping[str, Camera]
) -> dict[str, Camera]:
    """By name, those `cameras` that have the lens of one of the `trained` views, with its refined focal length."""
    if NAME not in state.groups:
        return {}
    factors = state.groups[NAME].values.exp().tolist()
    lenses = lens_numbers([*trained.values(), *cameras.values()])[len(trained) :].tolist()
    return {
        name: replace(camera, fx=camera.fx * factors[lens], fy=camera.fy * factors[lens])
        for (name, camera), lens in zip(cameras.items(), lenses, strict=True)
        if lens < len(factors)
    }
