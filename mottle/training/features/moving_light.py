"""Triple splatting: trains lobes, shadows and a residual on a capture whose point light moves from photo to photo."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.datasets.capture import Capture
from mottle.datasets.notes import listed
from mottle.errors import InputError
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.rasterizer.shadows.casting import Ball, ShadowCaster
from mottle.rasterizer.stages import VIEW_SIZE, pack_view
from mottle.relighting import lobes
from mottle.relighting.lobes import LobeSurface
from mottle.relighting.materials import in_own_axes
from mottle.relighting.microfacets import dot
from mottle.relighting.tones import linear_from_srgb, srgb_from_linear
from mottle.relighting.transport import clearance, shadow_size
from mottle.scene.framing import focus_of
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors, sh_from_colors
from mottle.scene.reflectance import LATENT, LOBES, Reflectance
from mottle.training.config.setup import Setup
from mottle.training.data import frame
from mottle.training.feature import Callback, Feature, Initial, Initialize, Parameter, Schedule
from mottle.training.optim.state import TrainingState
from mottle.training.pipeline.context import StepContext
from mottle.training.problem import Problem
from mottle.training.settings import TrainSettings

_NAME = "moving light"
_GLOSS_FROM, _SHADOWS_FROM, _NETWORKS_FROM = 0.1, 0.1, 0.25  # shares of the run
_SHORT_STEPS = 2_000  # that the learning rates are for
_MARGIN = 1.3  # of the shadows' ball, over what fills a photo
_HEADROOM, _CHECKS = (
    3,
    8,
)  # over the pairs of splats and tiles that a light has needed; and how often that is read
_LEARNED = ("log_albedo", "facing", "grain", "lobe_weights", "log_tint", "features")


def has_moving_light(settings: TrainSettings, capture: Capture) -> bool:
    return settings.light == "camera" or (
        settings.light == "auto" and any(view.lamp for view in capture.views)
    )


def _refuse_clashes(setup: Setup) -> None:
    settings, capture = setup.settings, setup.capture
    clashes = {
        "--gpus": setup.ranks.size > 1,
        "--blocks": settings.blocks > 1,
        "more --max-gaussians than the device holds": setup.resident is not None,
        "--model anchors": settings.model == "anchors",
        "--optimizer lm": settings.optimizer == "lm",
        "--appearance": settings.appearance != "harmonics",
        "a moving scene": capture.clip is not None,
    }
    if names := [name for name, is_given in clashes.items() if is_given]:
        raise InputError(
            f"A moving light does not go with {names[0]}: it shades a whole, still scene on one device, with Adam. "
            "Leave that out, or pass --light fixed."
        )
    if settings.light == "auto" and (unlit := [view.name for view in capture.views if view.lamp is None]):
        raise InputError(
            f"Some frames of {capture.path} have a pl_pos, and {listed(unlit)} has none. Add it, or pass --light fixed."
        )


class MovingLight:
    """Photos with the light at the camera show no shadows, so then none are cast and there are no networks."""

    def __init__(self, setup: Setup) -> None:
        _refuse_clashes(setup)
        self._setup, self._at_camera = setup, setup.settings.light == "camera"
        self._ball = ball = _subject_of(setup)
        self._size = shadow_size(setup.limits.max_gaussians)
        self._placing = (
            torch.from_numpy(np.c_[np.eye(3), -ball.center] / ball.radius).float().to(setup.device)
        )
        self._center = torch.from_numpy(ball.center).float().to(setup.device)
        lamps = [view.lamp for view in setup.views if view.lamp and not self._at_camera]
        self._places = (
            np.array([each.position for each in lamps]) - setup.origin
            if lamps
            else frame.positions_of(setup.cameras).numpy()
        )
        self._strengths = (
            np.array([each.intensity for each in lamps]) if lamps else np.ones_like(self._places)
        )
        # So that a typical photo shows the albedo of what faces its light.
        self._intensity = math.pi / float(
            np.median(self._strengths.mean(axis=1) / np.square(self._places - ball.center).sum(axis=1))
        )
        self._most_pairs = torch.zeros((), dtype=torch.int64, device=setup.device)
        self._capacity = 0

        def rate(peak: float, start: float = 0.0) -> Schedule:
            peak *= min(_SHORT_STEPS / max(setup.limits.steps, 1), 1) ** 0.35
            return lambda done: peak * np.interp(done, [start, start + 0.02, 0.6, 1], [0, 1, 1, 0.1])

        random = torch.Generator().manual_seed(setup.settings.seed)
        parameters = {
            "log_albedo": Parameter(
                torch.full((3,), -1.0), rate(0.03), "gaussian", (math.log(1e-3), math.log(8))
            ),
            "facing": Parameter(torch.tensor([0.0, 0.0, 1.0]), rate(0.02), "gaussian", (-1, 1)),
            "grain": Parameter(torch.tensor([0.8, 0.5, 0.3]), rate(0.01, _GLOSS_FROM), "gaussian", (-1, 1)),
            "lobe_weights": Parameter(
                torch.full((LOBES,), 0.1), rate(0.02, _GLOSS_FROM), "gaussian", (0, 30)
            ),
            "log_tint": Parameter(torch.zeros(3), rate(0.005, _GLOSS_FROM), "gaussian", (-3, 3)),
            "features": Parameter(torch.zeros(LATENT), rate(0.02, _NETWORKS_FROM), "gaussian"),
            "lobes": Parameter(lobes.first_lobes(), rate(0.003, _NETWORKS_FROM), bounds=(-5, math.pi)),
        }
        if not self._at_camera:
            parameters["networks"] = Parameter(lobes.first_networks(random), rate(0.004, _NETWORKS_FROM))
        self.feature = Feature(
            _NAME,
            parameters,
            {"shadows": lambda done: done >= _SHADOWS_FROM, "refining": lambda done: done >= _NETWORKS_FROM},
            before=self._shade,
            view_data=None if self._at_camera else self._lamp,
            initialize=self._initialize,
            callbacks=self._callbacks,
            prepare=self._prepare,
            bake=self._bake,
        )

    def _lamp(self, view: int) -> Tensor:
        """The light as a packed camera, and then its intensity."""
        packed = pack_view(self._ball.faced_from(self._places[view], self._size))
        return torch.cat([packed, torch.from_numpy(self._intensity * self._strengths[view]).float()])

    def _initialize(self, scene: Gaussians | None, usual: Initialize) -> Initial:
        initial = usual(scene)
        gaussians = initial.gaussians
        if lobes.has_lobes(gaussians):
            albedo, normals, tangents, tint, weights, latent = LobeSurface.of(gaussians)
            learned = (
                albedo.clamp_min(1e-3).log(),
                normals,
                tangents,
                weights,
                tint.clamp_min(1e-3).log(),
                latent,
            )
            attributes = dict(zip(_LEARNED, learned, strict=True))
            assert gaussians.reflectance
            shared = {"lobes": gaussians.reflectance.lobes, "networks": gaussians.reflectance.networks}
            values = {
                name: each for name, each in shared.items() if len(each) and name in self.feature.parameters
            }
            initial = initial._replace(values={**initial.values, **values})
        else:
            side = normalize(
                frame.positions_of(self._setup.cameras).to(gaussians.means) - self._center, dim=1
            ).mean(dim=0)
            outward = (gaussians.means - self._center) / self._ball.radius
            albedo = 2 * linear_from_srgb(base_colors(gaussians.sh).clamp(0.1, 0.7))
            attributes = {"log_albedo": albedo.log(), "facing": normalize(outward + side, dim=1)}
        gaussians = replace(gaussians, attributes=attributes, reflectance=None)
        # Shading that changes from photo to photo would pass for uneven exposure.
        return initial._replace(
            gaussians=gaussians, log_exposures=initial.log_exposures if self._at_camera else None
        )

    def _shade(self, step: StepContext) -> None:
        scene, surface = step.gaussians, _surface_of(step.gaussians)
        means, viewer = scene.means.detach(), step.camera.position
        place, intensity = (
            (viewer, self._intensity)
            if self._at_camera
            else (step.data[_NAME][12:15], step.data[_NAME][VIEW_SIZE:])
        )
        squares = (place - means).square().sum(dim=1, keepdim=True).clamp_min((1e-3 * self._ball.radius) ** 2)
        to_light = (place - means) * squares.rsqrt()
        cosines = dot(surface.normals, to_light)
        shading, residual = lobes.leaky_cosine(cosines), None
        if not self._at_camera and step.is_on("shadows"):
            shadow = self._shadow(step, surface.normals.detach(), cosines.detach() > 0)
            if step.is_on("refining"):
                given = self._placing, means, to_light, normalize(place - self._center, dim=0), shadow
                shadow, residual = lobes.refined(surface, step.parameters["networks"], *given)
            shading = shading * shadow
        gloss = lobes.gloss_of_lobes(
            surface, step.parameters["lobes"], normalize(viewer - means, dim=1), to_light
        )
        reflected = (surface.albedo / math.pi + gloss) * shading[:, None]
        radiance = intensity / squares * (reflected if residual is None else reflected + residual)
        step.gaussians = replace(scene, sh=sh_from_colors(srgb_from_linear(radiance), scene.sh_degree))

    def _shadow(self, step: StepContext, normals: Tensor, facing: Tensor) -> Tensor:
        """[N], and 1 for what faces away, which the cosine darkens."""
        scene, backend = step.gaussians, CudaBackend(step.launcher) if step.launcher else None
        starts = (scene.means.detach() + clearance(self._ball, self._size) * normals).where(
            facing[:, None], torch.nan
        )
        view = step.data[_NAME][:VIEW_SIZE].clone()
        shadow, pairs = ShadowCaster(scene, backend).cast_packed(
            view, self._size, self._size, starts, self._capacity
        )
        assert pairs is not None
        torch.maximum(self._most_pairs, pairs, out=self._most_pairs)
        return shadow.transmittance

    def _prepare(self, state: TrainingState) -> None:
        """A light that outgrows even this room casts no shadow in its steps, until the next callback enlarges it."""
        tiles = math.ceil(self._size / 16) ** 2
        self._capacity = max(_HEADROOM * int(self._most_pairs), 16 * state.count + 64 * tiles)
        self._most_pairs.zero_()

    def _callbacks(self, state: TrainingState, problem: Problem) -> list[Callback]:
        """They do nothing, but `prepare` follows them."""
        steps = len(problem.schedule)
        return [Callback(sorted({steps * check // _CHECKS for check in range(1, _CHECKS)}), lambda: None)]

    @torch.no_grad()
    def _bake(self, gaussians: Gaussians, state: TrainingState) -> Gaussians:
        """It shows its albedo. Under an environment, one GGX lobe stands for its own."""
        surface, shapes = _surface_of(gaussians), state.groups["lobes"].values.clone()
        total = surface.weights.sum(dim=1)
        width = (surface.weights @ shapes[:, :2].mean(dim=1) / total.clamp_min(1e-6)).exp()
        attributes = {
            name: column for name, column in gaussians.attributes.items() if name not in _LEARNED
        } | {
            "albedo": surface.albedo,
            "normal": in_own_axes(gaussians, surface.normals),
            "roughness": (math.sqrt(2) * width).sqrt().clamp(max=1),
            "specular": (total * surface.tint.mean(dim=1)).clamp(max=1),
            "tangent": in_own_axes(gaussians, surface.tangents),
            "tint": surface.tint,
            "lobes": surface.weights.clone(),
            "latent": surface.latent.clone(),
        }
        networks = shapes.new_empty(0) if self._at_camera else state.groups["networks"].values.clone()
        shared = Reflectance(
            shapes.cpu(),
            networks.cpu(),
            self._placing.cpu(),
            self._intensity / self._ball.radius**2,
            self._size,
        )
        sh = sh_from_colors(srgb_from_linear(surface.albedo.clamp(max=1)))
        return replace(gaussians, sh=sh, attributes=attributes, reflectance=shared)


def _surface_of(gaussians: Gaussians) -> LobeSurface:
    """While it trains, the frames are in the scene's axes, so that a Gaussian can turn without its normal."""
    log_albedo, facing, grain, weights, log_tint, latent = (gaussians.attributes[name] for name in _LEARNED)
    return LobeSurface(log_albedo.exp(), *lobes.frames(facing, grain), log_tint.exp(), weights, latent)


def _subject_of(setup: Setup) -> Ball:
    """From the cameras alone, so that a resumed run finds the same."""
    cameras, positions = setup.cameras, frame.positions_of(setup.cameras)
    if (center := focus_of(cameras)) is None:
        forwards = torch.stack([camera.camera_from_world[2, :3].double() for camera in cameras])
        center = (positions + frame.typical_depth(cameras) * forwards).mean(dim=0)
    slopes = torch.tensor([max(each.width / each.fx, each.height / each.fy) / 2 for each in cameras])
    return Ball(
        center.numpy(),
        _MARGIN * float(((center - positions).norm(dim=1) * slopes.atan().sin()).median()) or 1.0,
    )
