"""PlayCanvas's compressed PLY: four 32-bit words per Gaussian, relative to the bounds of its chunk of 256."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mottle.formats.ordering import spatial_order
from mottle.formats.ply.comments import comments_for, with_comments
from mottle.formats.ply.tables import PlyFile, as_table, numbered, origin_comments, write_tables
from mottle.formats.ply.vertices import rest_names, sh_from_channels
from mottle.formats.quantization import (
    QUATERNION_LIMIT,
    clipping_note,
    join_largest,
    logits_from_opacities,
    pack_bits,
    shares_between,
    split_largest,
    to_steps,
    unpack_bits,
)
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import C0, base_colors

CHUNK = 256
LOG_SCALE_LIMIT = 20
SH_LIMIT = 4

_VECTOR_BITS = (11, 10, 11)
_ROTATION_BITS = (2, 10, 10, 10)
_COLOR_BITS = (8, 8, 8, 8)
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_POSITION_BOUNDS, _SCALE_BOUNDS, _COLOR_BOUNDS = (
    [f"{end}_{name}" for end in ("min", "max") for name in names]
    for names in ("xyz", ("scale_x", "scale_y", "scale_z"), "rgb")
)


def holds_compressed(ply: PlyFile) -> bool:
    return "packed_position" in ply.properties("vertex")


def write(path: Path, scene: SceneFile) -> list[str]:
    gaussians = scene.gaussians[spatial_order(scene.gaussians.means, CHUNK)]
    position_bounds, positions = _within_chunks(gaussians.means)
    scale_bounds, scales = _within_chunks(gaussians.log_scales.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT))
    color_bounds, colors = _within_chunks(base_colors(gaussians.sh))
    largest, others = split_largest(gaussians.rotations)
    words = [
        _pack(positions, _VECTOR_BITS),
        largest << 30 | _pack(others / (2 * QUATERNION_LIMIT) + 0.5, _ROTATION_BITS[1:]),
        _pack(scales, _VECTOR_BITS),
        _pack(torch.cat([colors, gaussians.opacities[:, None]], dim=1), _COLOR_BITS),
    ]
    bounds = torch.cat([position_bounds, scale_bounds, color_bounds], dim=1)
    tables = {
        "chunk": as_table(bounds.cpu().numpy(), _POSITION_BOUNDS + _SCALE_BOUNDS + _COLOR_BOUNDS),
        "vertex": as_table(torch.stack(words, dim=1).cpu().numpy().astype(np.uint32), _WORDS),
    }
    rest = gaussians.sh[:, 1:].mT.flatten(1)
    if gaussians.sh_degree > 0:
        steps = ((rest / (2 * SH_LIMIT) + 0.5) * 256).clamp(0, 255).to(torch.uint8)
        tables["sh"] = as_table(steps.cpu().numpy(), numbered("f_rest", rest.shape[1]))
    write_tables(path, tables, [*origin_comments(gaussians.origin), *comments_for(scene)])
    return [
        "Rounded positions, scales and rotations to 10 or 11 bits, colours and opacities to 8.",
        *clipping_note(rest, -SH_LIMIT, SH_LIMIT, "view-dependent colour"),
    ]


def _within_chunks(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each chunk's lows and highs [C, 6], and where in its chunk's range each of `values` [N, 3] lies."""
    chunks = torch.cat([values, values[-1:].expand(-len(values) % CHUNK, 3)]).view(-1, CHUNK, 3)
    low, high = chunks.aminmax(dim=1, keepdim=True)
    return torch.cat([low, high], dim=2)[:, 0], shares_between(chunks, low, high).view(-1, 3)[: len(values)]


def _pack(shares: Tensor, widths: tuple[int, ...]) -> Tensor:
    return pack_bits([(to_steps(column, bits), bits) for column, bits in zip(shares.T, widths, strict=True)])


def read(ply: PlyFile) -> SceneFile:
    words = torch.from_numpy(ply.columns("vertex", _WORDS, np.int64))
    count = len(words)
    if len(ply.tables.get("chunk", ())) * CHUNK < count or len(ply.tables.get("sh", words)) != count:
        raise ValueError(f"its chunk or sh element does not cover its {count:,} Gaussians")

    def from_chunks(shares: Tensor, names: list[str]) -> Tensor:
        bounds = torch.tensor(ply.columns("chunk", names))[torch.arange(count) // CHUNK]
        return torch.lerp(bounds[:, :3], bounds[:, 3:], shares)

    position, rotation, scale, color = words.T
    colors, opacities = _unpack(color, _COLOR_BITS).split(3, dim=1)
    if _COLOR_BOUNDS[0] in ply.properties("chunk"):  # early files have none
        colors = from_chunks(colors, _COLOR_BOUNDS)
    others = (_unpack(rotation, _ROTATION_BITS[1:]) - 0.5) * (2 * QUATERNION_LIMIT)
    notes: list[str] = []
    gaussians = Gaussians(
        means=from_chunks(_unpack(position, _VECTOR_BITS), _POSITION_BOUNDS),
        log_scales=from_chunks(_unpack(scale, _VECTOR_BITS), _SCALE_BOUNDS),
        rotations=join_largest(rotation >> 30 & 3, others),
        opacity_logits=logits_from_opacities(opacities[:, 0]),
        sh=sh_from_channels(((colors - 0.5) / C0).numpy(), _read_rest(ply, count), notes),
        origin=ply.origin,
    )
    return with_comments(SceneFile(gaussians, "compressed PLY", notes), ply)


def _unpack(words: Tensor, widths: tuple[int, ...]) -> Tensor:
    return unpack_bits(words, widths) / (2 ** torch.tensor(widths) - 1)


def _read_rest(ply: PlyFile, count: int) -> np.ndarray:
    if "sh" not in ply.tables:
        return np.empty((count, 0), np.float32)
    values = ((np.arange(256, dtype=np.float32) + 0.5) / 256 - 0.5) * (2 * SH_LIMIT)
    values[[0, -1]] = -SH_LIMIT, SH_LIMIT
    return values[ply.columns("sh", rest_names(ply, "sh"), np.uint8)]
