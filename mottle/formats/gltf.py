"""glTF 2.0 with KHR_gaussian_splatting. Written as GLB with one primitive, of floats, in a plain node."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.formats import spz
from mottle.formats.axes import swap_axes
from mottle.formats.gltf_asset import (
    Asset,
    check_version,
    linear_from_srgb,
    primitives_with,
    read_buffers,
    read_chunks,
    unsupported,
    write_glb,
)
from mottle.formats.limits import check_count
from mottle.formats.ply.vertices import FLAT_LOG_SCALE
from mottle.formats.quantization import logits_from_opacities, to_steps
from mottle.formats.scene_file import SceneFile
from mottle.scene.edits import transform
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.harmonics import MAX_DEGREE, at_degree, base_colors, sh_from_colors
from mottle.scene.similarity import as_float64

EXTENSION = "KHR_gaussian_splatting"
SPZ_EXTENSION = f"{EXTENSION}_compression_spz_2"

_AXES = "luf"
_POINTS = 0


def sh_names(degree: int) -> list[str]:
    return [
        f"{EXTENSION}:SH_DEGREE_{band}_COEF_{index}"
        for band in range(degree + 1)
        for index in range(2 * band + 1)
    ]


def write(path: Path, scene: SceneFile) -> list[str]:
    gaussians = swap_axes(scene.gaussians, _AXES)
    opacities = gaussians.opacities[:, None]
    attributes = {
        "POSITION": gaussians.means,
        # For viewers without the extension, which draw points.
        "COLOR_0": to_steps(torch.cat([linear_from_srgb(base_colors(gaussians.sh)), opacities], dim=1)),
        f"{EXTENSION}:ROTATION": normalize(gaussians.rotations, dim=1).roll(-1, dims=1),
        f"{EXTENSION}:SCALE": gaussians.scales,
        f"{EXTENSION}:OPACITY": opacities,
        **dict(zip(sh_names(gaussians.sh_degree), gaussians.sh.unbind(dim=1), strict=True)),
    }
    primitive = {
        "mode": _POINTS,
        "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    write_glb(path, attributes, primitive=primitive, record=scene.record(), extensionsUsed=[EXTENSION])
    return []


def read_glb(path: Path) -> SceneFile:
    return read(path, *read_chunks(path))


def read(path: Path, document: dict[str, Any], binary: memoryview | None = None) -> SceneFile:
    """Every Gaussian primitive of the default scene, placed by its nodes."""
    check_version(path, str(document["asset"]["version"]))
    for name in document.get("extensionsRequired", []):
        if "compression" in name and name != SPZ_EXTENSION:
            raise unsupported(path, f"the extension {name}")
    primitives = list(primitives_with(EXTENSION, path, document))
    if not primitives:
        raise InputError(
            f"{path} is a glTF model without Gaussians ({EXTENSION}). Give a splat scene instead."
        )
    asset = Asset(path, document, read_buffers(path, document, binary))
    stored_bytes = sum(map(len, asset.buffers))
    notes: list[str] = []
    parts, count = [], 0
    for primitive, world_from_node in primitives:
        parts.append(transform(_read_primitive(asset, primitive, notes), world_from_node))
        count += len(parts[-1])
        check_count(path, count, stored_bytes)  # a mesh can be placed any number of times
    gaussians = _joined(parts)
    x, y, z = gaussians.origin
    gaussians = replace(swap_axes(gaussians, _AXES), origin=(-x + 0.0, -y + 0.0, z))
    extras = document["asset"].get("extras")
    record = extras.get("mottle", {}) if isinstance(extras, dict) else {}
    name = "glTF" if binary is None else "GLB"
    return SceneFile(gaussians, name, list(dict.fromkeys(notes))).with_record(record)


def _read_primitive(asset: Asset, primitive: dict[str, Any], notes: list[str]) -> Gaussians:
    options = primitive["extensions"][EXTENSION]
    if options.get("kernel", "ellipse") != "ellipse":
        raise unsupported(asset.path, f"the kernel {options['kernel']!r:.40}")
    if packed := options.get("extensions", {}).get(SPZ_EXTENSION):
        # Its axes are already glTF's, so nothing is to be converted.
        gaussians = spz.decode(asset.path, bytes(asset.view(packed["bufferView"])), "rdf").gaussians
    else:
        gaussians = _read_attributes(asset, primitive["attributes"])
    if "indices" in primitive:
        rows = asset.array(primitive["indices"], 1)[:, 0]
        gaussians = gaussians[torch.from_numpy(np.unique(rows).astype(np.int64))]
    if options.get("colorSpace") == "lin_rec709_display":
        notes.append(
            "Converted linear colours to sRGB; where Gaussians overlap, the picture differs a little."
        )
        gaussians = replace(gaussians, sh=_srgb_harmonics(gaussians.sh))
    return gaussians


def _read_attributes(asset: Asset, attributes: dict[str, int]) -> Gaussians:
    def attribute(name: str, width: int) -> Tensor:
        # Early drafts of the extension began its names with an underscore.
        index = attributes[f"_{name}" if f"_{name}" in attributes else f"{EXTENSION}:{name}"]
        return asset.values(index, width)

    degrees = [degree for degree in range(MAX_DEGREE + 1) if set(sh_names(degree)) <= set(attributes)]
    if degrees:
        sh = torch.stack([asset.values(attributes[name], 3) for name in sh_names(degrees[-1])], dim=1)
        opacities = attribute("OPACITY", 1)
    else:  # and had only a colour
        colors, opacities = asset.values(attributes["COLOR_0"], 4).split(3, dim=1)
        sh = sh_from_colors(colors)
    means = asset.values(attributes["POSITION"], 3)
    scales = attribute("SCALE", 3)
    xyzw = attribute("ROTATION", 4)
    if len({len(column) for column in (means, scales, xyzw, opacities, sh)}) > 1:
        raise ValueError("its attributes differ in length")
    log_scales = scales.abs().log().clamp_min(FLAT_LOG_SCALE)
    return Gaussians(means, log_scales, xyzw.roll(1, dims=1), logits_from_opacities(opacities[:, 0]), sh)


def _joined(parts: list[Gaussians]) -> Gaussians:
    """One scene, at the first part's origin and the highest SH degree."""
    if len(parts) == 1:
        return parts[0]
    origin, degree = parts[0].origin, max(part.sh_degree for part in parts)
    parts = [
        replace(
            part,
            means=part.means + (as_float64(part.origin) - as_float64(origin)).float(),
            sh=at_degree(part.sh, degree),
        )
        for part in parts
    ]
    return concatenate(parts)


def _srgb_harmonics(sh: Tensor) -> Tensor:
    """Exact for the base colour, and to first order for its change with direction."""
    linear = base_colors(sh)
    knee = linear.clamp_min(0.0031308)
    colors = torch.where(linear < knee, 12.92 * linear, 1.055 * knee ** (1 / 2.4) - 0.055)
    slopes = 1.055 / 2.4 * knee ** (1 / 2.4 - 1)
    return torch.cat([sh_from_colors(colors), sh[:, 1:] * slopes[:, None]], dim=1)
