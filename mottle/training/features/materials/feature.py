"""The feature that shades each Gaussian from its material and the light, ahead of projection."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.relighting.materials import Materials
from mottle.relighting.microfacets import (
    LEAST_ROUGHNESS,
    blurred_light,
    blurring,
    dot,
    glossy_albedo,
    lobe_integrals,
    reflected,
)
from mottle.relighting.relighter import unblocked_share
from mottle.relighting.tones import srgb_from_linear
from mottle.relighting.transport import Transport
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import C0
from mottle.training.feature import Feature, Parameter, Schedule
from mottle.training.features.materials.light import DARK, FoundLight, hues, unevenness, white_on_average
from mottle.training.features.materials.observing import Observed
from mottle.training.pipeline.context import StepContext

_MAP_HEIGHT = 20
_PARTNERS = 4  # of a Gaussian among its neighbours; the steps take them in turn
_HUE_TOLERANCE = 0.15
_SHORT_STEPS = 400  # that the learning rates are for
# The weights of the priors, against a photometric loss for a subject that fills the picture.
_EVEN_ALBEDO, _EVEN_GLOSS, _EVEN_BEND, _SMALL_BEND = 0.004, 0.02, 0.1, 0.1


class MaterialModel:
    """For a scene whose first rows are the subject. The others are its surroundings, and keep their colours."""

    def __init__(
        self,
        transport: Transport,
        observed: Observed,
        light: FoundLight,
        coverage: float,
        steps: int,
        *,
        metal: bool,
    ) -> None:
        """`coverage` is the share of a photo that the subject fills."""
        self._observed, self._light, self._count = observed, light, len(observed.weights)
        self._blurring = blurring(light.directions, _MAP_HEIGHT)
        lobe_integrals(
            light.powers.device, light.powers.dtype
        )  # a recorded step cannot copy it to the device
        self._importance = coverage * (roots := observed.weights.sqrt()) / roots.sum().clamp_min(1e-20)
        neighbours = transport.neighbours.rows
        self._partners = neighbours[
            :, torch.linspace(0, neighbours.shape[1] - 1, _PARTNERS + 1)[1:].long()
        ].T.long()
        hue, normals = hues(observed.colors), observed.normals
        self._alike = (-(hue[self._partners] - hue).square().sum(dim=2) / _HUE_TOLERANCE**2).exp()
        self._aligned = dot(normals[self._partners], normals).relu() ** 8

        def rate(peak: float) -> Schedule:
            return lambda done: (
                peak
                * min(_SHORT_STEPS / steps, 1) ** 0.5
                * np.interp(done, [0, 0.03, 0.5, 1], [0, 1, 1, 0.1])
            )

        parameters = {
            "log_albedo": Parameter(torch.zeros(3), rate(0.02), "gaussian", (math.log(1e-3), math.log(1.5))),
            "bend": Parameter(torch.zeros(3), rate(0.005), "gaussian"),
            "roughness": Parameter(0.5, rate(0.015), "gaussian", (LEAST_ROUGHNESS, 1)),
            "specular": Parameter(0.5, rate(0.025), "gaussian", (0, 1)),
            "metallic": Parameter(0.0, rate(0.015) if metal else 0.0, "gaussian", (0, 1)),
            "log_light": Parameter(light.powers.log(), rate(0.01)),
        }
        schedules: dict[str, Schedule] = {"partner": lambda done: np.arange(len(done)) % _PARTNERS}
        self.feature = Feature(
            "materials", parameters, schedules, before=self._shade, regularizer=self._priors
        )

    def with_first_albedo(self, scene: Gaussians) -> Gaussians:
        """And without the subject's harmonics, whose place the shading takes."""
        irradiance = self._irradiance(self._observed.normals, self._light.powers) + self._light.bounced
        log_albedo, sh = torch.zeros_like(scene.means), scene.sh.clone()
        log_albedo[: self._count] = (
            ((self._observed.colors + DARK / 4) / (irradiance / math.pi + DARK)).clamp(1e-3, 1).log()
        )
        sh[: self._count] = 0
        return replace(scene, sh=sh, attributes={"log_albedo": log_albedo})

    def materials(self, scene: Gaussians) -> Materials:
        """Of the subject."""
        given = {name: column[: self._count] for name, column in scene.attributes.items()}
        normals = normalize(self._observed.normals + given["bend"], dim=1)
        gloss = given["roughness"], given["specular"], given["metallic"]
        return Materials(given["log_albedo"].exp(), normals, *gloss, self._observed.lift)

    def _irradiance(self, normals: Tensor, powers: Tensor) -> Tensor:
        """[N, 3]. The light that reaches a Gaussian is summed as a vector, so that its normal can still turn."""
        vectors = self._light.transfer @ (self._light.directions[:, :, None] * powers[:, None]).flatten(1)
        return (vectors.view(-1, 3, 3) * normals[:, :, None]).sum(dim=1).relu()

    def _shade(self, step: StepContext) -> None:
        powers = white_on_average(step.parameters["log_light"].exp(), self._light.reach)
        step.gaussians = self.shaded(step.gaussians, powers, step.camera.position)

    def shaded(self, scene: Gaussians, powers: Tensor, viewer: Tensor) -> Gaussians:
        """In the colours that a camera at `viewer` [3] sees."""
        materials, bounced = self.materials(scene), self._light.bounced
        to_viewer = normalize(viewer - scene.means.detach()[: self._count], dim=1)
        direct, maps = self._irradiance(materials.normals, powers), self._blurring @ powers
        with torch.no_grad():
            in_the_open = math.pi * blurred_light(
                maps, materials.normals, torch.ones_like(materials.roughness)
            )
            unblocked = unblocked_share(direct, in_the_open)
        mirrored = unblocked * blurred_light(
            maps, reflected(materials.normals, to_viewer), materials.roughness
        )
        radiance = materials.diffuse * (direct + bounced) / math.pi
        radiance = radiance + glossy_albedo(materials, to_viewer) * (mirrored + bounced / math.pi)
        sh = scene.sh.detach().clone()
        sh[: self._count, 0] = (srgb_from_linear(radiance) - 0.5) / C0
        return replace(scene, sh=sh)

    def _priors(self, step: StepContext) -> dict[str, Tensor]:
        materials, turn = self.materials(step.gaussians), step.value("partner").long().view(1)
        partners, alike, aligned = (
            each.index_select(0, turn)[0] for each in (self._partners, self._alike, self._aligned)
        )
        log_albedo, bend = (step.gaussians.attributes[name][: self._count] for name in ("log_albedo", "bend"))
        values = torch.column_stack([log_albedo, bend, *materials[2:5]])
        albedo, bends, gloss = (values - values.index_select(0, partners)).split(3, dim=1)
        costs = {
            "albedo": _EVEN_ALBEDO * alike * unevenness(albedo),
            "gloss": _EVEN_GLOSS * gloss.abs().sum(dim=1),
            "normals": _EVEN_BEND * aligned * bends.square().sum(dim=1)
            + _SMALL_BEND * bend.square().sum(dim=1),
        }
        return {name: cost @ self._importance for name, cost in costs.items()}
