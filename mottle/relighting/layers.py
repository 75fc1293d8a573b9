"""A scene that shows its materials in place of its colours."""

from dataclasses import replace
from typing import Literal

import torch

from mottle.relighting.materials import Materials, rows_with_materials
from mottle.relighting.tones import srgb_from_linear
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors, sh_from_colors

MaterialLayer = Literal["albedo", "roughness", "finish"]


def showing(gaussians: Gaussians, layer: MaterialLayer) -> Gaussians:
    """The albedo is sRGB, and the roughness grey. The finish is as glTF packs it: roughness in green and metal in blue.

    The surroundings count as rough, with their colour for an albedo.
    """
    rows, materials = rows_with_materials(gaussians)[:, None], Materials.of(gaussians)
    if layer == "albedo":
        colors = srgb_from_linear(materials.albedo.clamp(0, 1)).where(rows, base_colors(gaussians.sh))
    else:
        # Where there is no gloss, the fit leaves any roughness. Formats without a weight for the gloss need it rough.
        glossy = (2 * materials.specular + materials.metallic).clamp(max=1)
        roughness = (1 - glossy * (1 - materials.roughness))[:, None].where(rows, 1)
        metallic = materials.metallic[:, None].where(rows, 0)
        colors = (
            roughness.expand(-1, 3)
            if layer == "roughness"
            else torch.cat([0 * roughness + 1, roughness, metallic], 1)
        )
    return replace(gaussians.plain(), sh=sh_from_colors(colors))
