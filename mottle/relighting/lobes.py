"""The appearance of triple splatting (GS³, Bi et al. 2024), for a scene that was captured under a moving point light.

    radiance = irradiance * ((albedo / π + tint * Fresnel * Σ weight * lobe) * cosine * shadow + residual)

The lobes are anisotropic bells in the half vector, which all Gaussians share and each weighs in its own frame. The
shadow is that of the shadow pass, refined by a small network. Another gives the residual, which is mostly light that
has bounced. Unlike the paper's, it depends on the light and not on the viewer, so that lights add. The three parts are
combined for each Gaussian and not for each pixel, so one blend draws them, and a baked file shows the same picture.

Beside those of materials.py, its attributes are `tangent` (in the Gaussian's own axes), `tint`, `lobes` and `latent`.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import elu, normalize, softplus

from mottle.rasterizer.shadows.casting import Ball
from mottle.relighting.materials import in_world
from mottle.relighting.microfacets import DIELECTRIC, dot
from mottle.scene.gaussians import Gaussians
from mottle.scene.reflectance import ENCODED, LATENT, LAYERS, LOBES, OCTAVES

LOBE_ATTRIBUTES = {"tangent": (3,), "tint": (3,), "lobes": (LOBES,), "latent": (LATENT,)}
_LEAK = 0.01  # of the cosine, so that a normal that faces away from the light still learns
_MARGIN = 0.02  # keeps the logit of a full shadow finite
_RESIDUAL = 0.05  # of the light head on, at first


def has_lobes(gaussians: Gaussians) -> bool:
    shapes = {name: tuple(column.shape[1:]) for name, column in gaussians.attributes.items()}
    return gaussians.reflectance is not None and LOBE_ATTRIBUTES.items() <= shapes.items()


class LobeSurface(NamedTuple):
    """In the scene's axes."""

    albedo: Tensor  # [N, 3]
    normals: Tensor  # [N, 3] unit
    tangents: Tensor  # [N, 3] unit, across the normals
    tint: Tensor  # [N, 3]
    weights: Tensor  # [N, LOBES]
    latent: Tensor  # [N, LATENT]

    @staticmethod
    def of(gaussians: Gaussians) -> "LobeSurface":
        given = gaussians.attributes
        normals, tangents = frames(*(in_world(gaussians, given[name]) for name in ("normal", "tangent")))
        return LobeSurface(given["albedo"], normals, tangents, given["tint"], given["lobes"], given["latent"])


def frames(normals: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor]:
    """Both [N, 3], made unit and perpendicular."""
    normals = normalize(normals, dim=1)
    return normals, normalize(tangents - dot(tangents, normals)[:, None] * normals, dim=1, eps=1e-4)


def first_lobes() -> Tensor:
    """From polished to rough. Every other one is drawn out."""
    widths = torch.linspace(math.log(0.04), math.log(0.4), LOBES)
    stretch = 0.3 * (torch.arange(LOBES) % 2)
    return torch.stack([widths + stretch, widths - stretch, torch.zeros(LOBES)], dim=1)


def first_networks(generator: torch.Generator) -> Tensor:
    """They leave the shadows as they are."""
    parts = []
    for _, rows, columns in LAYERS:
        layer = torch.randn(rows, columns, generator=generator) * math.sqrt(2 / columns) * (rows > 3)
        layer[:, -1] = 0
        parts.append(layer.flatten())
    return torch.cat(parts)


def leaky_cosine(cosines: Tensor) -> Tensor:
    return elu(cosines, _LEAK) + _LEAK * (1 - 1 / math.e)


def gloss_of_lobes(surface: LobeSurface, lobes: Tensor, to_viewer: Tensor, to_light: Tensor) -> Tensor:
    """[N, 3] the BRDF without its matte part. A weight of 1 reflects as much as a dielectric does."""
    half = normalize(to_viewer + to_light, dim=1)
    x, z = dot(half, surface.tangents), dot(half, surface.normals)
    y = dot(half, torch.linalg.cross(surface.normals, surface.tangents))
    # The squares of the half vector's angle from the normal, taken as a chord, along the frame's axes.
    squares = torch.stack([x * x, x * y, y * y], dim=1) * (2 / (1 + z).clamp_min(1e-3))[:, None]
    first, second, cosine, sine = (
        (-2 * lobes[:, 0]).exp(),
        (-2 * lobes[:, 1]).exp(),
        lobes[:, 2].cos(),
        lobes[:, 2].sin(),
    )
    forms = first * torch.stack([cosine**2, 2 * cosine * sine, sine**2])
    forms = forms + second * torch.stack([sine**2, -2 * cosine * sine, cosine**2])
    bells = (-0.5 * (squares @ forms).clamp_max(60)).exp() * ((first * second).sqrt() / (8 * math.pi))
    fresnel = DIELECTRIC + (1 - DIELECTRIC) * (1 - dot(half, to_light)).relu() ** 5
    return surface.tint * (fresnel * dot(bells, surface.weights))[:, None]


def encoded(values: Tensor) -> Tensor:
    """[..., ENCODED] from [..., 3]."""
    angles = torch.cat([values * (math.pi * 2**octave) for octave in range(OCTAVES)], dim=-1)
    return torch.cat([values, angles.sin(), angles.cos()], dim=-1)


def refined(
    surface: LobeSurface,
    networks: Tensor,
    placing: Tensor,
    means: Tensor,
    to_light: Tensor,
    central: Tensor,
    shadow: Tensor,
) -> tuple[Tensor, Tensor]:
    """The shadow [N] after its network, and the residual [N, 3] as a share of the irradiance head on.

    `central` [3] is the unit direction from the centre of the placing to the light.
    """
    turn, normals = normalize(placing[:, :3], dim=1).T, surface.normals.detach()
    places = encoded(means @ placing[:, :3].T + placing[:, 3])
    own = torch.column_stack(
        [shadow, dot(normals, to_light), to_light @ turn, normals @ turn, surface.latent, places]
    )
    shared, outputs = encoded(central @ turn), dict[str, Tensor]()
    for (name, rows, columns), flat in zip(
        LAYERS, networks.split([rows * columns for _, rows, columns in LAYERS]), strict=True
    ):
        layer = flat.view(rows, columns)
        if name in outputs:
            outputs[name] = torch.addmm(layer[:, -1], outputs[name].relu(), layer[:, :-1].T)
        else:
            outputs[name] = torch.addmm(
                layer[:, -1] + layer[:, -ENCODED - 1 : -1] @ shared, own, layer[:, : -ENCODED - 1].T
            )
    logits = (_MARGIN + (1 - 2 * _MARGIN) * shadow).logit() + outputs["shadow"][:, 0]
    residual = _RESIDUAL * softplus(outputs["residual"]) * surface.albedo
    return logits.sigmoid(), residual / math.pi


def ball_of(placing: Tensor) -> Ball:
    """What the placing takes to the unit ball."""
    matrix = placing.detach().double().cpu().numpy()
    return Ball(-np.linalg.solve(matrix[:, :3], matrix[:, 3]), 1 / float(np.linalg.norm(matrix[0, :3])))
