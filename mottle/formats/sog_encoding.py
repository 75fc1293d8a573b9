"""Turns Gaussians into the images of a SOG file, such that they compress well.

Four freedoms that the format leaves are spent on that: the order of the Gaussians, the naming of each
one's axes, the values in the codebooks, and the palette of view-dependent colours.
"""

import math
from itertools import permutations, product
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from mottle.formats.kmeans import kmeans
from mottle.formats.ordering import spatial_order
from mottle.formats.plas import sort_grid
from mottle.formats.quantization import QUATERNION_LIMIT, shares_between, split_largest, to_steps
from mottle.scene.gaussians import Gaussians
from mottle.scene.rotations import multiply_quaternions, quaternion_from_matrix
from mottle.scene.visibility import log_solid_angles

MAX_PALETTE = 65_536
PALETTE_COLUMNS = 64
OMITTED_BASE = 252  # a rotation's alpha is this plus the index of the component that is left out
CODEBOOK_SIZE = 256

FAINT = 15  # of 255. Faint Gaussians are often large, so up to here opacity keeps every step.
THINNEST = 6.0  # log of a Gaussian's longest axis over its shortest; any thinner looks the same
# Coverage ignores occlusion and so overrates some Gaussians. A root of it gives a better palette.
WEIGHT_POWER = 0.25
# What a step in colour or scale counts for in the sort, beside one in a position's high byte.
LOOK_WEIGHT = 0.05
_FRAME_SAMPLE = 4096  # Gaussians that say roughly where the subject is
LARGEST_VALUE = 1e4  # of a colour coefficient or a log scale, so that squares stay finite


class Steps(NamedTuple):
    gaussians_per_entry: int  # of the palette
    log_scale: float
    color: float  # of the coefficient; 0.014 is one level of 8-bit colour
    sh: float
    rotation: int  # of 255
    opacity: int  # of 255


Quality = Literal["normal", "high"]

# Most of the error comes from the palette. The other steps are as coarse as they can be while adding
# little to it, and the bytes that they save buy more entries.
STEPS: dict[Quality, Steps] = {
    "normal": Steps(8, log_scale=1 / 16, color=0.04, sh=1 / 48, rotation=2, opacity=3),
    "high": Steps(1, log_scale=1 / 32, color=0.02, sh=1 / 64, rotation=1, opacity=1),
}


class Encoded(NamedTuple):
    fields: dict[str, Any]  # of meta.json
    images: dict[str, Tensor]  # [H, W, 3 or 4] uint8 by file name
    notes: list[str]  # what was lost


def encode(gaussians: Gaussians, steps: Steps, *, keep_order: bool = False) -> Encoded:
    warped = gaussians.means.double().sign() * gaussians.means.double().abs().log1p()
    low, high = warped.aminmax(dim=0)
    positions = to_steps(shares_between(warped, low, high), 16)
    rotations, log_scales = _least_rotated(gaussians)
    thinnest = log_scales.amax(dim=1, keepdim=True) - THINNEST
    scale_book, scales = _codebook(log_scales.maximum(thinnest), steps.log_scale)
    color_book, colors = _codebook(gaussians.sh[:, 0], steps.color)
    columns = {
        "means_l.webp": positions & 255,
        "means_u.webp": positions >> 8,
        "scales.webp": scales,
        "quats.webp": _rotation_bytes(rotations, steps.rotation),
        "sh0.webp": torch.cat([colors, _opacity_bytes(gaussians.opacities, steps.opacity)[:, None]], dim=1),
    }
    fields: dict[str, Any] = {
        "count": len(gaussians),
        "means": {"mins": low.tolist(), "maxs": high.tolist(), "files": ["means_l.webp", "means_u.webp"]},
        "scales": {"codebook": scale_book, "files": ["scales.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"codebook": color_book, "files": ["sh0.webp"]},
    }
    images = {}
    if gaussians.sh_degree > 0:
        fields["shN"], images["shN_centroids.webp"], labels = _palette(gaussians, steps)
        columns["shN_labels.webp"] = torch.stack([labels & 255, labels >> 8, torch.zeros_like(labels)], dim=1)
    grid = _arrange(
        torch.cat([positions / 256, LOOK_WEIGHT * colors, LOOK_WEIGHT * scales], dim=1), keep_order
    )
    images |= {name: column.to(torch.uint8)[grid] for name, column in columns.items()}

    notes = ["Rounded positions to 16 bits and the rest to 8 or fewer."]
    if "shN" in fields:
        notes.append(f"Reduced the view-dependent colours to a palette of {fields['shN']['count']:,}.")
    return Encoded(fields, images, notes)


def _rotation_bytes(rotations: Tensor, step: int) -> Tensor:
    largest, others = split_largest(rotations)
    levels = _multiples((others / (2 * QUATERNION_LIMIT) + 0.5) * 255, step)
    return torch.cat([levels, OMITTED_BASE + largest[:, None]], dim=1)


def _opacity_bytes(opacities: Tensor, step: int) -> Tensor:
    levels = 255 * opacities
    return torch.where(levels > FAINT, _multiples(levels, step), _multiples(levels, 1))


def _multiples(levels: Tensor, step: int) -> Tensor:
    return ((levels / step).round().long() * step).clamp(0, 255)


def _least_rotated(gaussians: Gaussians) -> tuple[Tensor, Tensor]:
    """Rotations and log scales of the same shapes, with each one's axes named so that it is turned least.

    There are 24 ways to name them, so this saves up to log2(24) bits.
    """
    signs = torch.tensor(list(product((1.0, -1.0), repeat=3)))
    renamings = (torch.eye(3)[torch.tensor(list(permutations(range(3))))][:, None] * signs[:, None]).flatten(
        0, 1
    )
    renamings = renamings[renamings.det() > 0].to(gaussians.device)
    turns = quaternion_from_matrix(renamings)
    # The w of a product of quaternions, which is largest for the smallest angle.
    closeness = (gaussians.rotations @ (turns * turns.new_tensor([1, -1, -1, -1])).T).abs()
    best = closeness.argmax(dim=1)
    old_axes = renamings.abs().argmax(dim=1)[best]
    return multiply_quaternions(gaussians.rotations, turns[best]), gaussians.log_scales.gather(1, old_axes)


def _codebook(values: Tensor, step: float) -> tuple[list[float], Tensor]:
    """256 rising values, and the index of the one that stands for each of `values`.

    Even steps are best once the indices are entropy coded. Where they give too many, the values that
    are missed least are left out, which thins the tails and keeps outliers from coarsening the rest.
    """
    values = values.clamp(-LARGEST_VALUE, LARGEST_VALUE)
    levels, counts = (values / step).round().unique(return_counts=True)
    levels, counts = levels.double().cpu() * step, counts.double().cpu()
    while len(levels) > CODEBOOK_SIZE:
        # Ward's cost of merging each pair of neighbours. Many merge at once while there are many.
        costs = levels.diff().square() * counts[1:] * counts[:-1] / (counts[1:] + counts[:-1])
        merged = costs.argsort()[: (len(levels) - CODEBOOK_SIZE) // 16 + 1]
        groups = torch.ones_like(counts).index_fill_(0, merged + 1, 0).cumsum(dim=0).long() - 1
        sums, counts = groups.bincount(levels * counts), groups.bincount(counts)
        levels = sums / counts
    borders = ((levels[1:] + levels[:-1]) / 2).to(values)
    book = [round(level, 6) for level in levels.tolist()]
    return book + book[-1:] * (CODEBOOK_SIZE - len(book)), torch.bucketize(values.contiguous(), borders)


def _palette(gaussians: Gaussians, steps: Steps) -> tuple[dict[str, Any], Tensor, Tensor]:
    """The fields of meta.json, the palette's image, and each Gaussian's entry."""
    coverage = logsigmoid(gaussians.opacity_logits) + log_solid_angles(gaussians, _FRAME_SAMPLE)
    weights = ((coverage - coverage.median()).nan_to_num().clamp(-10, 10) * WEIGHT_POWER).exp()
    size = min(MAX_PALETTE, len(gaussians) // steps.gaussians_per_entry + PALETTE_COLUMNS)
    centers, labels = kmeans(
        gaussians.sh[:, 1:].flatten(1).clamp(-LARGEST_VALUE, LARGEST_VALUE), weights, size
    )
    order = spatial_order(centers, 1)  # neighbours in space have like colours, which now have like labels
    book, entries = _codebook(centers[order], steps.sh)
    entries = pad(entries, (0, 0, 0, -len(entries) % PALETTE_COLUMNS)).to(torch.uint8)
    fields = {
        "count": len(centers),
        "bands": gaussians.sh_degree,
        "codebook": book,
        "files": ["shN_centroids.webp", "shN_labels.webp"],
    }
    return fields, entries.view(len(entries) // PALETTE_COLUMNS, -1, 3), order.argsort()[labels]


def _arrange(keys: Tensor, keep_order: bool) -> Tensor:
    """[H, W] the row of `keys` [N, C] for each pixel. The pixels after the N-th repeat the last one."""
    count = len(keys)
    width = math.ceil(math.sqrt(count) / 4) * 4
    height = math.ceil(count / width / 4) * 4
    # The unused pixels must come last, so a last row that is not full stays out of the sort.
    order = torch.arange(count, device=keys.device) if keep_order else spatial_order(keys[:, :3], width)
    if not keep_order and (whole_rows := count // width * width):
        order[:whole_rows] = order[sort_grid(keys[order[:whole_rows]].view(-1, width, keys.shape[1]))]
    return torch.cat([order, order[-1:].expand(width * height - count)]).view(height, width)
