"""One fit: observe the surfaces, trace their view of the sky, estimate the light, and refine all by training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.rasterizer.rendering import render
from mottle.relighting.materials import Materials
from mottle.relighting.transport import Transport
from mottle.scene.camera import Camera
from mottle.scene.edits import lower_sh_degree
from mottle.scene.gaussians import Gaussians
from mottle.training.features.materials.feature import MaterialModel
from mottle.training.features.materials.light import estimate_light, white_on_average
from mottle.training.features.materials.observing import observe
from mottle.training.loop import optimize
from mottle.training.optim.camera_optimization import initial_camera_parameters
from mottle.training.optim.schedule import view_order
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.optimizer import declare_parameters
from mottle.training.problem import SCHEDULE_ROW, PhotoSource, Pixels, Problem
from mottle.training.progress import Progress
from mottle.training.step import Step

DEFAULT_STEPS = {"cpu": 400, "cuda": 1_000}
_SCORED_VIEWS = 8
_FLAT = 0.03  # the shortest axis over the middle one, in most Gaussians of a scene trained with --surface

Watcher = Callable[[Iterator[Progress], int], Iterator[Progress]]


class Solution(NamedTuple):
    materials: Materials
    directions: Tensor  # [K, 3] of the light
    powers: Tensor  # [K, 3]
    openness: float  # the share of the sky that a typical part of the surface sees
    errors: tuple[
        float, float
    ]  # mean squared, where the subject shows in some photos: of the materials, and of the scene


def is_flat(gaussians: Gaussians) -> bool:
    shortest, middle, _ = gaussians.scales.sort(dim=1).values.unbind(dim=1)
    return float((shortest / middle).quantile(0.8)) < _FLAT


def solve_materials(
    scene: Gaussians,
    subject: int,
    cameras: Sequence[Camera],
    photos: PhotoSource,
    background: tuple[float, float, float],
    log_exposures: Tensor,
    *,
    steps: int,
    metal: bool,
    watch: Watcher | None = None,
) -> Solution:
    """For the first `subject` rows of a `scene` whose origin is zero."""
    scene, random = replace(scene, attributes={}), np.random.default_rng(0)
    schedule = np.zeros(
        steps, SCHEDULE_ROW
    )  # which leaves the shape, the poses and the exposures as they are
    schedule["view"], schedule["backdrop"] = view_order(steps, len(cameras), random), background
    problem = Problem(cameras, photos, background, schedule)

    observed = observe(
        scene, subject, problem, log_exposures.exp().to(scene.device), flat=is_flat(scene[:subject])
    )
    transport = Transport(scene[:subject], observed.normals, observed.lift)
    light = estimate_light(transport, observed)
    pixels = np.mean([camera.width * camera.height for camera in cameras]) * observed.views
    model = MaterialModel(
        transport, observed, light, float(observed.weights.sum() / pixels), max(steps, 1), metal=metal
    )

    given, scene = (
        scene,
        model.with_first_albedo(scene if subject < len(scene) else lower_sh_degree(scene, 0)),
    )
    schedule["sh_degree"] = scene.sh_degree
    state = TrainingState.starting_from(
        scene, len(scene), initial_camera_parameters(cameras, scene.means, log_exposures.numpy())
    )
    declare_parameters(state, [model.feature], {})
    if steps:
        training = optimize(state, problem, Step(state, problem, [model.feature]), most_skipped=0)
        for _ in watch(training, steps) if watch else training:
            pass
    materials, powers = (
        model.materials(state.gaussians),
        white_on_average(state.groups["log_light"].values.exp(), light.reach),
    )
    open_share = transport.irradiance(torch.full_like(transport.directions, 4 / len(transport.directions)))[
        :, 0
    ]
    openness = float(open_share @ observed.weights / observed.weights.sum().clamp_min(1e-20))

    errors, views = (
        torch.zeros(3, device=scene.device),
        np.arange(0, len(cameras), -(-len(cameras) // _SCORED_VIEWS)),
    )
    for index, view in enumerate(views.tolist()):
        shaded = model.shaded(state.gaussians, powers, cameras[view].position.to(powers))
        photo, exposure = photos.lend(views, index, index + 1)[0], log_exposures[view].exp().to(powers)
        errors += _errors((shaded, given), subject, cameras[view], photo, exposure)
    fitted, own = (errors[:2] / errors[2].clamp_min(1)).tolist()
    materials = materials._replace(albedo=materials.albedo.clamp(max=1))
    return Solution(materials, light.directions, powers, openness, (fitted, own))


@torch.no_grad()
def _errors(
    scenes: Sequence[Gaussians], subject: int, camera: Camera, photo: Pixels, exposure: Tensor
) -> Tensor:
    """Each scene's sum of squared errors over the pixels that the subject fills, and then their number."""
    counted = render(scenes[0][:subject], camera, sh_degree=0).alpha > 0.9
    for mask in (photo.alpha, photo.keep):
        counted = counted if mask is None else counted & (mask > 250)
    pictures = ((render(each, camera).color * exposure).clamp(0, 1) for each in scenes)
    sums = [(each - photo.color / 255).square().mean(dim=2)[counted].sum() for each in pictures]
    return torch.stack([*sums, counted.sum()])
