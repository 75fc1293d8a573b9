"""Turns Gaussians into the images of a SOG file, such that they compress well."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mottle.compression.kmeans import kmeans
from mottle.compression.ordering import spatial_order
from mottle.compression.plas import sort_grid
from mottle.compression.pruning import log_coverage
from mottle.compression.quantization import QUATERNION_LIMIT, shares_between, split_largest, to_steps
from mottle.scene.gaussians import Gaussians

MAX_PALETTE = 65_536
PALETTE_COLUMNS = 64
OMITTED_BASE = 252  # a rotation's alpha is this plus the index of the component that is left out


class Encoded(NamedTuple):
    fields: dict[str, Any]  # of meta.json
    images: dict[str, Tensor]  # [H, W, 3 or 4] uint8 by file name
    notes: list[str]  # what was lost


def encode(gaussians: Gaussians) -> Encoded:
    count = len(gaussians)
    width = math.ceil(math.sqrt(count) / 4) * 4
    height = math.ceil(count / width / 4) * 4
    warped = gaussians.means.double().sign() * gaussians.means.double().abs().log1p()
    low, high = warped.aminmax(dim=0)
    positions = to_steps(shares_between(warped, low, high), 16)
    largest, others = split_largest(gaussians.rotations)
    scale_book, scales = _codebook(gaussians.log_scales.clamp_min(-20))
    color_book, colors = _codebook(gaussians.sh[:, 0])
    columns = {
        "means_l.webp": positions & 255,
        "means_u.webp": positions >> 8,
        "scales.webp": scales,
        "quats.webp": torch.cat(
            [to_steps(others / (2 * QUATERNION_LIMIT) + 0.5), OMITTED_BASE + largest[:, None]], 1
        ),
        "sh0.webp": torch.cat([colors, to_steps(gaussians.opacities)[:, None]], 1),
    }
    fields: dict[str, Any] = {
        "count": count,
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_book, "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": color_book, "files": ["sh0.webp"]},
    }
    images = {}
    if gaussians.sh_degree > 0:
        weights = log_coverage(gaussians)
        centers, labels = kmeans(
            gaussians.sh[:, 1:].flatten(1),
            (weights - weights.max()).exp() + 1e-9,
            min(MAX_PALETTE, count // 8 + 256),
        )
        book, entries = _codebook(centers)
        entries = pad(entries, (0, 0, 0, -len(entries) % PALETTE_COLUMNS))
        images["shN_centroids.webp"] = entries.view(len(entries) // PALETTE_COLUMNS, -1, 3).to(torch.uint8)
        columns["shN_labels.webp"] = torch.stack([labels & 255, labels >> 8, labels * 0], 1)
        fields["shN"] = {
            "count": len(centers),
            "bands": gaussians.sh_degree,
            "codebook": book,
            "files": ["shN_centroids.webp", "shN_labels.webp"],
        }
    order = spatial_order(warped.float(), 1)
    full = count // width * width
    order[:full] = (
        order[sort_grid(warped.float()[order[:full]].view(-1, width, 3), radius=4)] if full else order[:0]
    )
    order = torch.cat([order, order[-1:].expand(width * height - count)])
    images |= {
        name: column[order].to(torch.uint8).view(height, width, -1) for name, column in columns.items()
    }
    return Encoded(fields, images, ["Rounded positions to 16 bits and the rest to 8."])


def _codebook(values: Tensor) -> tuple[list[float], Tensor]:
    low, high = values.aminmax()
    return torch.linspace(float(low), float(high), 256).tolist(), to_steps(
        shares_between(values, low, high)
    ).long()
