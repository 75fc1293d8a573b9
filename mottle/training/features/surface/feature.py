"""`--surface`: it flattens the Gaussians, and draws them together into one smooth layer."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mottle.scene.rotations import multiply_quaternions
from mottle.training.config.overrides import LossWeights, chosen
from mottle.training.feature import Feature, Schedule
from mottle.training.features.surface.kernels import SurfaceLosses
from mottle.training.features.surface.losses import (
    BACKGROUND_MARGIN,
    LEAST_ALPHA,
    color_variance,
    depth_distortion,
    normal_consistency,
)
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext

LOSSES = (
    "color_variance",
    "holes",
    "distortion",
    "normal",
)  # each has its weight as a schedule of the same name


@dataclass(frozen=True)
class Shaping:
    """Times are shares of the run."""

    thickness: float = 0.02  # the most that the shortest axis may be in the end, over the middle one
    flat_by: float = 0.3
    surfels_until: float = 0.8  # then the scene settles into the way that other viewers draw it

    variance_weight: float = 0.3  # at first; it falls to zero along a cosine, which leaves room for texture
    distortion_weight: float = 1.0
    distortion_from: float = 0.1
    normal_weight: float = 0.05
    normal_from: float = 0.2
    # Against a plain background a hole passes for a dark or a bright patch, and the mesh would have it too.
    hole_weight: float = 0.1


SHAPING = Shaping()


def surface_feature(
    weights: LossWeights, *, surfels: bool = False, flat_until: float | None = None
) -> Feature:
    """With `flat_until`, it fine-tunes a finished surface, whose shapes are fixed from that share of the steps."""
    shaping, start = SHAPING, float(flat_until is not None)

    def at(done: np.ndarray) -> np.ndarray:
        return np.maximum(done, start)

    schedules: dict[str, Schedule] = {
        "thickness": lambda done: (
            shaping.thickness ** np.minimum(at(done) / shaping.flat_by, 1) * (done < (flat_until or 1))
        ),
        "surfels": lambda done: surfels & (shaping.flat_by <= at(done)) & (at(done) < shaping.surfels_until),
        "color_variance": lambda done: (
            chosen(weights.color_variance, shaping.variance_weight) * (1 + np.cos(np.pi * at(done))) / 2
        ),
        "holes": chosen(weights.holes, shaping.hole_weight),
        "distortion": lambda done: (
            chosen(weights.distortion, shaping.distortion_weight) * (at(done) >= shaping.distortion_from)
        ),
        "normal": lambda done: (
            chosen(weights.normal, shaping.normal_weight) * (at(done) >= shaping.normal_from)
        ),
    }
    return Feature(
        "surface",
        schedules=schedules,
        before=_reshape,
        channels=lambda step: step.colors.square().sum(dim=1, keepdim=True),
        loss=_losses,
        depth=True,
        # A surface should be opaque, so its opacities are hardly penalised.
        hyperparameters=lambda given: replace(given, opacity_penalty=0.3 * given.opacity_penalty),
    )


@torch.no_grad()
def _reshape(step: StepContext) -> None:
    step.surfels = step.is_on("surfels")
    if step.surfels:
        lay_flat(step.state)
    if step.is_on("thickness"):
        flatten(step.state.gaussians.log_scales, step.value("thickness"))


def _losses(step: StepContext) -> dict[str, Tensor]:
    if not step.launcher:
        return surface_losses(step)
    means = SurfaceLosses.apply(*step.layers, step) * torch.stack([step.value(name) for name in LOSSES])
    return {name: mean for name, mean in zip(LOSSES, means.unbind(), strict=True) if step.is_on(name)}


def surface_losses(step: StepContext) -> dict[str, Tensor]:
    """The definition, and what a CPU runs."""
    (color, alpha, keep), errors = step.pixels, {}
    if step.is_on("color_variance"):
        errors["color_variance"] = color_variance(
            step.blended_color, step.channels["surface"][..., 0], step.blended_alpha
        )
    if step.is_on("holes") and alpha is None:
        filled = (color - 255 * step.background).abs().amax(dim=-1) > 255 * BACKGROUND_MARGIN
        errors["holes"] = (LEAST_ALPHA - step.blended_alpha).relu() * filled
    if step.is_on("distortion"):
        errors["distortion"] = depth_distortion(step.distortion, step.depth)
    if step.is_on("normal"):
        errors["normal"] = normal_consistency(step.normal, step.depth, step.blended_alpha, step.camera)
    return {
        name: step.value(name) * (each if keep is None else each * (keep > 0)).mean()
        for name, each in errors.items()
    }


def flatten(log_scales: Tensor, thickness: Tensor) -> None:
    """In place: each row's shortest axis becomes at most `thickness` times its middle one."""
    x, y, z = log_scales.unbind(dim=1)
    middle = z.clamp(x.minimum(y), x.maximum(y))[:, None]
    shortest, axis = log_scales.min(dim=1, keepdim=True)
    log_scales.scatter_(1, axis, shortest.minimum(middle + thickness.log()))


def lay_flat(state: TrainingState) -> None:
    """Rename each static Gaussian's axes so that the shortest is the third, which changes no shape."""
    gaussians, moments = state.rows
    shortest = gaussians.log_scales.argmin(dim=1, keepdim=True)
    order = (shortest + torch.arange(1, 4, device=gaussians.device)) % 3
    for column in (gaussians.log_scales, moments["log_scales"]):
        column.copy_(column.gather(1, order))
    # A third of a turn about (1, 1, 1), one way or the other.
    turned, sides = shortest != 2, (0.5 - shortest).expand(-1, 3)
    turns = torch.cat([torch.full_like(sides[:, :1], 0.5), sides], dim=1)
    gaussians.rotations.copy_(
        multiply_quaternions(gaussians.rotations, turns).where(turned, gaussians.rotations)
    )
    moments["rotations"].masked_fill_(turned, 0)
