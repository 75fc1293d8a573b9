"""Trains a block's coarse levels to look as its level 0 does from where the photos were taken.

The targets are renders of the block alone, with alpha, and not the photos. So no other block has to be on the
device, no photo is decoded, and a level changes as little as it can when a viewer swaps it for the next.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mottle.compression.importance import ViewSet, blend_weights
from mottle.compression.viewpoints import cameras_around
from mottle.rasterizer.rendering import render
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.training.loop import optimize
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.moments import PER_GAUSSIAN
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.problem import SCHEDULE_ROW, DivergedError, PhotoList, Pixels, Problem
from mottle.training.step import Step

DEFAULT_STEPS = 200  # for each level of each block
PICTURE_SIZE = {"cpu": 400, "cuda": 800}  # pixels, at most
MOST_VIEWS = {"cpu": 64, "cuda": 96}
RATES = {
    "means": 0.08,  # in median scales
    "scales": 3e-2,
    "rotations": 1e-2,
    "opacities": 8e-2,
    "base_color": 2e-2,
    "harmonics": 1e-3,
}
FINAL_SHARE = 0.1
SSIM_WEIGHT = 0.2

_BLACK = (0.0, 0.0, 0.0)
_WARM_UP = 5  # steps; Adam's first moves are all of full size, whatever the gradient
_SAMPLE_SIZE = 1000
_SIGHTINGS = 12  # of an average Gaussian. Lenses are widened if the views give fewer
_MOST_WIDENING = 2.0


class Teacher:
    """Level 0 of a block, whose origin is zero, as `cameras` see it; or as it is seen from all around."""

    def __init__(self, gaussians: Gaussians, cameras: Sequence[Camera]) -> None:
        kind, sample = gaussians.device.type, gaussians.means[:: len(gaussians) // _SAMPLE_SIZE + 1].cpu()
        self.cameras = _views_of(sample, cameras, MOST_VIEWS[kind], PICTURE_SIZE[kind]) or cameras_around(
            gaussians, MOST_VIEWS[kind], PICTURE_SIZE[kind], seed=0
        )
        self._seen_share = max(float(_seen(sample, self.cameras).float().mean()), 0.02)
        self._camera_parameters = initial_camera_parameters(self.cameras, sample)
        self._pictures = PhotoList(_picture(gaussians, camera) for camera in self.cameras)

    def painted(self, gaussians: Gaussians) -> Tensor:
        """[N] each one's blend weights, summed over the views."""
        sums = torch.zeros_like(gaussians.opacity_logits)
        for _, weights in blend_weights(gaussians, ViewSet(self.cameras, _BLACK, gaussians.antialiased)):
            sums += weights
        return sums

    def train(self, gaussians: Gaussians, steps: int) -> tuple[Gaussians, Tensor | None]:
        """The same rows, and their summed blend weights. If training diverges, they come back as they were."""
        state = TrainingState.starting_from(gaussians, len(gaussians), self._camera_parameters.clone())
        problem = Problem(self.cameras, self._pictures, _BLACK, self._schedule(gaussians, steps), SSIM_WEIGHT)
        step = Step(state, problem)
        try:
            for _ in optimize(state, problem, step, most_skipped=0):  # skipping a step would drop rows
                pass
        except DivergedError:
            return gaussians, None
        finally:
            step.release()
        trained = gaussians.with_columns(
            {name: each.clone() for name, each in state.gaussians.columns().items()}
        )
        saw_all = steps >= len(self.cameras)
        return trained, state.statistic("weight").clone() if saw_all else self.painted(trained)

    def _schedule(self, gaussians: Gaussians, steps: int) -> np.ndarray:
        random, taken = np.random.default_rng(len(gaussians)), np.arange(1, steps + 1)
        schedule = np.zeros(steps, SCHEDULE_ROW)
        schedule["view"] = view_order(steps, len(self.cameras), random)
        schedule["sh_degree"], schedule["backdrop"] = gaussians.sh_degree, random.random((steps, 3))
        met = np.maximum(taken * self._seen_share, 1)  # a Gaussian's moments build up only when it is drawn
        pace = PER_GAUSSIAN.bias_correction(met) * np.minimum(met / _WARM_UP, 1)
        for name, rate in RATES.items():
            schedule[f"{name}_lr"] = rate * pace * FINAL_SHARE ** ((taken / steps) ** 2)
        scales = gaussians.log_scales[:: len(gaussians) // 10_000 + 1].median(dim=1).values
        schedule["means_lr"] *= float(scales.median().exp())
        return schedule


def _picture(gaussians: Gaussians, camera: Camera) -> Pixels:
    drawn = render(gaussians, camera, background=_BLACK)
    color, alpha = ((255 * image.clamp(0, 1)).round().byte() for image in (drawn.color, drawn.alpha))
    return Pixels(color, alpha)


def _views_of(points: Tensor, cameras: Sequence[Camera], most: int, size: int) -> list[Camera]:
    """At most so many of the cameras that see `points`, such that all are seen. They get one size of picture."""
    if not cameras or not (seen := _seen(points, cameras)).any():
        return []
    useful = seen.any(dim=1).nonzero()[:, 0]
    shown, sightings, chosen = seen[useful].float(), torch.zeros(len(points)), []
    for _ in range(min(most, len(useful))):
        best = int((shown @ (1 + sightings) ** -2).argmax())
        sightings += shown[best]
        shown[best] = -1
        chosen.append(cameras[int(useful[best])])
    widening = min(max(math.sqrt(_SIGHTINGS / float(sightings[seen.any(dim=0)].mean())), 1), _MOST_WIDENING)
    first = chosen[0].resized(round(widening * chosen[0].width), round(widening * chosen[0].height))
    width, height = first.limited_to(size).width, first.limited_to(size).height
    views = []
    for camera in chosen:
        # With square pixels, and no less in view than before.
        scale = min(width / camera.width, height / camera.height) / widening
        lens = {"fx": camera.fx * scale, "fy": camera.fy * scale, "cx": width / 2, "cy": height / 2}
        views.append(replace(camera, **lens, width=width, height=height, time=None))  # type: ignore[arg-type]
    return views


def _seen(points: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """[V, N] whether each point is in each camera's picture."""
    poses = torch.stack([camera.camera_from_world.detach().cpu().float() for camera in cameras])
    lenses = torch.tensor([[each.fx, each.fy, each.cx, each.cy, each.width, each.height] for each in cameras])
    seen = poses[:, :3, :3] @ points.T + poses[:, :3, 3:]
    pixels = seen[:, :2] / seen[:, 2:] * lenses[:, :2, None] + lenses[:, 2:4, None]
    return (seen[:, 2] > 0) & ((pixels >= 0) & (pixels < lenses[:, 4:, None])).all(dim=1)
