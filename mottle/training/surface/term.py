"""The term of `--surface`: it flattens the Gaussians, and draws them together into one smooth layer."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mottle.rasterizer.stages import Options
from mottle.scene.rotations import multiply_quaternions
from mottle.training.optim.state import TrainingState
from mottle.training.step import Problem
from mottle.training.surface.losses import color_variance, depth_distortion, normal_consistency
from mottle.training.terms import Shot, Term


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
    least_alpha: float = 0.9
    background_margin: float = 0.03  # a pixel so near the background's colour may well be empty


class SurfaceTerm(Term):
    shaping = Shaping()

    def __init__(self, state: TrainingState, problem: Problem, *, surfels: bool = False) -> None:
        self._state, self._steps, self._surfels = state, len(problem.plan), surfels
        self._background = 255 * state.statistics.new_tensor(problem.background)

    def options(self, options: Options, step: int) -> Options:
        """The Gaussians are reshaped here, just before they are projected."""
        shaping, done = self.shaping, step / self._steps
        surfels = self._surfels and shaping.flat_by <= done < shaping.surfels_until
        if surfels:
            lay_flat(self._state)
        flatten(self._state.gaussians.log_scales, shaping.thickness ** min(done / shaping.flat_by, 1))
        return options._replace(surfels=surfels)

    def prepare(self, shot: Shot) -> None:
        shot.features["squares"] = shot.colors[:, :3].square().sum(dim=1, keepdim=True)

    def loss(self, shot: Shot) -> Tensor:
        shaping, fading = self.shaping, (1 + math.cos(math.pi * shot.done)) / 2
        variance = color_variance(shot.splatted[..., :3], shot.blended["squares"].squeeze(-1), shot.alpha)
        losses = shaping.variance_weight * fading * variance
        if shot.photo.alpha is None:
            filled = (shot.photo.color - self._background).abs().amax(
                dim=-1
            ) > 255 * shaping.background_margin
            losses = losses.add((shaping.least_alpha - shot.alpha).relu() * filled, alpha=shaping.hole_weight)
        if shot.done >= shaping.distortion_from:
            losses = losses.add(
                depth_distortion(shot.distortion, shot.depth), alpha=shaping.distortion_weight
            )
        if shot.done >= shaping.normal_from:
            errors = normal_consistency(shot.normal, shot.depth, shot.alpha, shot.camera)
            losses = losses.add(errors, alpha=shaping.normal_weight)
        return (losses if shot.photo.keep is None else losses * (shot.photo.keep > 0)).mean()


def flatten(log_scales: Tensor, thickness: float) -> None:
    """In place: each row's shortest axis becomes at most `thickness` times its middle one."""
    x, y, z = log_scales.unbind(dim=1)
    middle = z.clamp(x.minimum(y), x.maximum(y))[:, None]
    shortest, axis = log_scales.min(dim=1, keepdim=True)
    log_scales.scatter_(1, axis, shortest.minimum(middle + math.log(thickness)))


def lay_flat(state: TrainingState) -> None:
    """Rename each static Gaussian's axes so that the shortest is the third, which changes no shape."""
    gaussians, moments = state.rows
    shortest = gaussians.log_scales.argmin(dim=1, keepdim=True)
    order = (shortest + torch.arange(1, 4, device=gaussians.device)) % 3
    for column in (gaussians.log_scales, moments.scales):
        column.copy_(column.gather(1, order))
    # A third of a turn about (1, 1, 1), one way or the other.
    turned, sides = shortest != 2, (0.5 - shortest).expand(-1, 3)
    turns = torch.cat([torch.full_like(sides[:, :1], 0.5), sides], dim=1)
    gaussians.rotations.copy_(
        multiply_quaternions(gaussians.rotations, turns).where(turned, gaussians.rotations)
    )
    moments.rotations.masked_fill_(turned, 0)
