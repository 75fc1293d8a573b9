"""`mottle.Relighter`: a scene with materials, under any lights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.datasets.capture import View
from mottle.errors import InputError
from mottle.rasterizer.rendering import Rendering, render
from mottle.rasterizer.stages import Backend
from mottle.relighting.baking import harmonics_for
from mottle.relighting.lights import Environment, Lamp, Light, Sun
from mottle.relighting.lobes import LobeSurface, gloss_of_lobes, has_lobes, leaky_cosine, refined
from mottle.relighting.materials import Materials, rows_with_materials
from mottle.relighting.microfacets import blurred_light, dot, gloss_of_light, glossy_albedo, reflected
from mottle.relighting.sphere import shares_of
from mottle.relighting.tones import srgb_from_linear
from mottle.relighting.transport import Transport, sent
from mottle.scene.camera import Camera
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import sh_from_colors

_BOUNCES = 3


class _Beam(NamedTuple):
    """A sun or a lamp, as each Gaussian gets it."""

    to_light: Tensor  # [N, 3] unit
    irradiance: Tensor  # [N, 3] head on, without shadows
    transmittance: Tensor  # [N]
    residual: Tensor | None = None  # [N, 3] the radiance by which a network stands in for its bounces


class _Sky(NamedTuple):
    """An environment without its suns."""

    maps: Tensor  # for `blurred_light`
    axes: Tensor
    irradiance: Tensor  # [N, 3] with shadows
    unblocked: Tensor  # [N, 1] the share of it that the shadows leave


class _Lit(NamedTuple):
    """All that does not depend on the viewer."""

    beams: list[_Beam]
    skies: list[_Sky]
    direct: Tensor  # [N, 3] irradiance
    bounced: Tensor  # likewise


class Relighter:
    """Shades the Gaussians that have materials, each on its own, and leaves out the rest.

    The first picture traces each Gaussian's view of the sky. After that, a sun or a lamp that has moved costs one
    shadow pass. Pictures are differentiable in the materials and in the colours of suns and lamps, but shadows are not.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        *,
        shadows: bool = True,
        bounces: bool = True,
        backend: Backend | None = None,
    ) -> None:
        if gaussians.motion is not None:
            raise InputError(
                "A moving scene cannot be relit. Relight a capture of something that stands still."
            )
        rows = rows_with_materials(gaussians)
        if not rows.any():
            raise InputError(
                "None of the scene's Gaussians has a material. Undo the edits that removed its subject."
            )
        self.gaussians = gaussians = gaussians.plain() if rows.all() else gaussians.plain()[rows]
        self.materials = Materials.of(gaussians)
        self._lobes = LobeSurface.of(gaussians) if has_lobes(gaussians) else None
        self._transport = Transport(gaussians, self.materials.normals, self.materials.lift, backend)
        self._shadows, self._bounces, self._backend = shadows, _BOUNCES * (bounces and shadows), backend
        self._last: tuple[tuple[Light, ...], _Lit] | None = None
        self._known_skies: dict[Environment, _Sky] = {}

    def draw(
        self,
        lights: Light | Sequence[Light],
        camera: Camera,
        *,
        exposure: float = 1.0,
        linear: bool = False,
        background: Sequence[float] | None = None,
    ) -> Rendering:
        """As `mottle.render`. Its colour is sRGB, and blended as a baked file is; or with `linear`, radiance."""
        scene = self.seen_from(lights, camera, exposure=exposure, linear=linear)
        return render(scene, camera, background=background, backend=self._backend)

    def seen_from(
        self, lights: Light | Sequence[Light], camera: Camera, *, exposure: float = 1.0, linear: bool = False
    ) -> Gaussians:
        """The scene in the colours that this camera sees. `exposure` multiplies the light."""
        scene = self.gaussians
        position = sent(camera.relative_to(scene.origin).position, scene.means)
        radiance = exposure * self._radiance(self._lit(lights), normalize(position - scene.means, dim=1))
        sh = sh_from_colors(radiance if linear else srgb_from_linear(radiance))
        return replace(scene, sh=sh, attributes={}, reflectance=None)

    @torch.no_grad()
    def bake(
        self, lights: Light | Sequence[Light], *, exposure: float = 1.0, sh_degree: int = 3
    ) -> Gaussians:
        """An ordinary scene that shows these lights in any viewer. Harmonics blur a sharp highlight."""
        lit, normals = self._lit(lights), self.materials.normals
        sh = harmonics_for(
            lambda views: srgb_from_linear(exposure * self._radiance(lit, views)), normals, sh_degree
        )
        return replace(self.gaussians, sh=sh, attributes={}, reflectance=None)

    @torch.no_grad()
    def exposure(self, lights: Light | Sequence[Light]) -> float:
        """The exposure at which the best lit surfaces show their albedo."""
        lit = self._lit(lights)
        brightness = (lit.direct + lit.bounced).mean(dim=1)
        bright = float(brightness[:: len(brightness) // 100_000 + 1].quantile(0.97))
        return math.pi / bright if bright > 1e-20 else 1.0

    def lamp_of(self, view: View) -> Lamp:
        """The light of one photo of a capture with a moving light, for a scene in that capture's frame."""
        if (shared := self.gaussians.reflectance) is None:
            raise InputError("The scene was not captured under a moving light, so its photos have no lamps.")
        position, intensity = view.lamp or (view.camera.position, (1.0, 1.0, 1.0))
        return Lamp(position, intensity).scaled(shared.intensity / shared.scale**2)

    def _lit(self, lights: Light | Sequence[Light]) -> _Lit:
        given = (lights,) if isinstance(lights, Light) else tuple(lights)
        if not all(isinstance(each, Light) for each in given):
            raise InputError("A light must be a mottle.Sun, a mottle.Lamp or a mottle.Environment.")
        if (last := self._last) and last[0] == given:
            return last[1]
        around = [each for each in given if isinstance(each, Environment)]
        small = [each for each in given if not isinstance(each, Environment)]
        self._known_skies = known = {each: self._known_skies.get(each) or self._sky(each) for each in around}
        beams = [self._beam(each) for each in (*small, *(sun for each in around for sun in each.suns()))]
        skies, materials = [known[each] for each in around], self.materials
        direct = sum((sky.irradiance for sky in skies), torch.zeros_like(materials.albedo))
        bouncing = direct
        for beam in beams:
            irradiance = self._irradiance(beam)
            direct, bouncing = (
                direct + irradiance,
                bouncing + irradiance if beam.residual is None else bouncing,
            )
        bounced = torch.zeros_like(direct)
        for _ in range(self._bounces if skies or any(beam.residual is None for beam in beams) else 0):
            bounced = self._transport.bounced(materials.albedo.clamp(max=1) * (bouncing + bounced) / math.pi)
        lit = _Lit(beams, skies, direct, bounced)
        self._last = None if (direct.requires_grad or bounced.requires_grad) else (given, lit)
        return lit

    def _irradiance(self, beam: _Beam) -> Tensor:
        cosines = dot(self.materials.normals, beam.to_light)
        return (
            beam.irradiance
            * ((leaky_cosine(cosines) if self._lobes else cosines.relu()) * beam.transmittance)[:, None]
        )

    def _beam(self, light: Sun | Lamp) -> _Beam:
        beam, scene = self._plain_beam(light), self.gaussians
        if not (self._lobes and scene.reflectance and len(scene.reflectance.networks)):
            return beam
        shadow = beam.transmittance.where(dot(self._lobes.normals, beam.to_light) > 0, 1)
        central = (
            light.direction
            if isinstance(light, Sun)
            else np.subtract(light.position, scene.origin) - self._transport.ball.center
        )
        networks, placing, central = (
            sent(each, scene.means)
            for each in (scene.reflectance.networks, scene.reflectance.placing, central)
        )
        learned, residual = refined(
            self._lobes, networks, placing, scene.means, beam.to_light, normalize(central, dim=0), shadow
        )
        return beam._replace(
            transmittance=learned if self._shadows else shadow, residual=beam.irradiance * residual
        )

    def _plain_beam(self, light: Sun | Lamp) -> _Beam:
        means, transport = self.gaussians.means, self._transport
        if isinstance(light, Sun):
            direction = torch.tensor(light.direction)
            shadow = (
                transport.toward(direction).transmittance if self._shadows else torch.ones_like(means[:, 0])
            )
            return _Beam(sent(direction, means).expand_as(means), sent(light.irradiance, means), shadow)
        position = np.subtract(light.position, self.gaussians.origin)
        offsets = sent(position, means) - transport.points
        squares = offsets.square().sum(dim=1, keepdim=True).clamp_min((1e-3 * transport.ball.radius) ** 2)
        shadow = transport.from_lamp(position) if self._shadows else torch.ones_like(means[:, 0])
        return _Beam(offsets * squares.rsqrt(), sent(light.intensity, means) / squares, shadow)

    @torch.no_grad()
    def _sky(self, environment: Environment) -> _Sky:
        transport = self._transport
        directions, powers, maps, axes = (
            sent(each, transport.normals)
            for each in (*environment.powers(), environment.blurred(), environment.axes)
        )
        irradiance = in_the_open = math.pi * blurred_light(
            maps, transport.normals @ axes.T, torch.ones_like(transport.normals[:, 0])
        )
        if self._shadows:
            irradiance = transport.irradiance(shares_of(directions, transport.directions).T @ powers)
        return _Sky(maps, axes, irradiance, unblocked_share(irradiance, in_the_open))

    def _radiance(self, lit: _Lit, to_viewer: Tensor) -> Tensor:
        """[N, 3] along unit directions [N, 3]."""
        materials, mirrored = self.materials, lit.bounced / math.pi
        radiance = materials.diffuse * (lit.direct + lit.bounced) / math.pi
        for sky in lit.skies:
            directions = reflected(materials.normals, to_viewer) @ sky.axes.T
            mirrored = mirrored + sky.unblocked * blurred_light(sky.maps, directions, materials.roughness)
        for beam in lit.beams:
            if self._lobes and (shared := self.gaussians.reflectance):
                lobes = sent(shared.lobes, to_viewer)
                gloss = gloss_of_lobes(self._lobes, lobes, to_viewer, beam.to_light) * self._irradiance(beam)
            else:
                gloss = (
                    gloss_of_light(materials, to_viewer, beam.to_light)
                    * beam.irradiance
                    * beam.transmittance[:, None]
                )
            radiance = radiance + (gloss if beam.residual is None else gloss + beam.residual)
        return radiance + glossy_albedo(materials, to_viewer) * mirrored


def unblocked_share(irradiance: Tensor, in_the_open: Tensor) -> Tensor:
    """[N, 1] by which reflections of an environment are dimmed, from the irradiance [N, 3] with and without shadows."""
    return (
        irradiance.sum(dim=1, keepdim=True) / in_the_open.sum(dim=1, keepdim=True).clamp_min(1e-30)
    ).clamp(0, 1)
