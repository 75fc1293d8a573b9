"""Gloss: the GGX lobe with Smith's shadowing and Schlick's Fresnel term, under one light and under an environment.

An environment is shaded by the split sum of Karis: the light, blurred for the roughness, times the lobe's own integral.
"""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from mottle.relighting.materials import Materials
from mottle.relighting.sphere import map_coordinates, texel_directions

DIELECTRIC = 0.04  # the reflectance head on
LEAST_ROUGHNESS = 0.2  # that an environment is blurred for; a narrower lobe falls between its texels
_LEVELS = 6  # of roughness, up to 1
_LEAST_COSINE = 0.1  # to the viewer; at a silhouette, Gaussians show whose normals face away
_TABLE_SIDE, _TABLE_SAMPLES = 24, 48


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=-1)


def _distribution(cosines: Tensor, width2: Tensor) -> Tensor:
    return width2 / (math.pi * (cosines.square() * (width2 - 1) + 1).square())


def _unmasked(cosines: Tensor, width2: Tensor) -> Tensor:
    """Smith's term for one direction, over twice its cosine."""
    return 1 / (cosines + (width2 + (1 - width2) * cosines.square()).sqrt())


def _reflectances(materials: Materials) -> tuple[Tensor, Tensor]:
    """[N, 3] head on, and [N, 1] at a grazing angle."""
    dielectric, metal = (materials.specular * (1 - materials.metallic))[:, None], materials.metallic[:, None]
    return DIELECTRIC * dielectric + materials.albedo * metal, dielectric + metal


def gloss_of_light(materials: Materials, to_viewer: Tensor, to_light: Tensor) -> Tensor:
    """[N, 3] the radiance for a unit of irradiance head on. Both directions are unit vectors."""
    normals, width2 = materials.normals, materials.roughness.clamp_min(0.05) ** 4
    half = normalize(to_viewer + to_light, dim=-1)
    lit, seen = dot(normals, to_light).relu(), dot(normals, to_viewer).clamp_min(_LEAST_COSINE)
    lobe = (
        _distribution(dot(normals, half).relu(), width2)
        * _unmasked(lit, width2)
        * _unmasked(seen, width2)
        * lit
    )
    head_on, grazing = _reflectances(materials)
    return lobe[:, None] * head_on.lerp(grazing, ((1 - dot(half, to_light)).relu() ** 5)[:, None])


def glossy_albedo(materials: Materials, to_viewer: Tensor) -> Tensor:
    """[N, 3] the share of a uniform light that the lobe reflects."""
    seen = dot(materials.normals, to_viewer).clamp_min(_LEAST_COSINE)
    places = 2 * torch.stack([seen, materials.roughness], dim=1) - 1
    table = lobe_integrals(seen.device, seen.dtype)
    sums = grid_sample(table, places[None, None], padding_mode="border", align_corners=True)[0, :, 0]
    head_on, grazing = _reflectances(materials)
    return head_on * sums[0, :, None] + grazing * sums[1, :, None]


@cache
def lobe_integrals(device: torch.device, dtype: torch.dtype) -> Tensor:
    """[1, 2, roughness, cosine to the viewer] the weights of the reflectance head on and of that at a grazing angle."""
    steps = torch.linspace(0, 1, _TABLE_SIDE, dtype=torch.float64).clamp_min(0.02)
    samples = (torch.arange(_TABLE_SAMPLES, dtype=torch.float64) + 0.5) / _TABLE_SAMPLES
    width2, seen = steps[:, None, None, None] ** 4, steps[:, None, None]
    # Half vectors, spread as the distribution is.
    up = ((1 - samples) / (1 + (width2 - 1) * samples)).sqrt()
    along = (1 - up.square()).sqrt() * (math.pi * samples[:, None]).cos() * (
        1 - seen.square()
    ).sqrt() + up * seen
    lit = (2 * along * up - seen).relu()
    weights = 4 * lit * _unmasked(lit, width2) * _unmasked(seen, width2) * along.relu() / up
    fresnel = (1 - along).clamp(0, 1) ** 5
    return torch.stack([weights * (1 - fresnel), weights * fresnel]).mean(dim=(3, 4))[None].to(device, dtype)


def blurring(directions: Tensor, height: int) -> Tensor:
    """[levels, height, 2 height, K] takes the powers from K `directions` to radiance, blurred for each roughness."""
    texels = texel_directions(height)[0].to(directions)

    def lobes(cosines: Tensor) -> Tensor:
        widths2 = torch.linspace(LEAST_ROUGHNESS, 1, _LEVELS).to(cosines).view(-1, *(1,) * cosines.ndim) ** 4
        return _distribution(((1 + cosines) / 2).relu().sqrt(), widths2) * cosines.relu()

    angles = (torch.arange(512).to(directions) + 0.5) * math.pi / 1024
    totals = (lobes(angles.cos()) * angles.sin()).sum(dim=1) * 2 * math.pi * math.pi / 1024
    return lobes(texels @ directions.T) / totals[:, None, None, None]


def blurred_light(maps: Tensor, directions: Tensor, roughness: Tensor) -> Tensor:
    """[N, 3] from `maps` [levels, H, W, 3], in unit `directions` [N, 3] of the maps' axes, which get no gradient."""
    width = maps.shape[2]
    wrapped = torch.cat([maps[:, :, -1:], maps, maps[:, :, :1]], dim=2).permute(3, 0, 1, 2)
    across, down = map_coordinates(directions.detach())
    level = (2 * (roughness - LEAST_ROUGHNESS) / (1 - LEAST_ROUGHNESS) - 1) * (1 - 1 / _LEVELS)
    places = torch.stack([across * (width / (width + 2)), down, level], dim=1)
    return grid_sample(wrapped[None], places[None, None, None], padding_mode="border", align_corners=False)[
        0, :, 0, 0
    ].T


def reflected(normals: Tensor, to_viewer: Tensor) -> Tensor:
    return 2 * dot(normals, to_viewer)[:, None] * normals - to_viewer
