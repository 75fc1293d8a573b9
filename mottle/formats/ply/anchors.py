"""Anchors in a PLY file. Its vertices are their Gaussians' positions, so other programs see a cloud of points.

The element `anchor` has the features, `anchor_decoder` the network's weights, and `splat` any Gaussians that belong to
no anchor, such as the sky's, with the usual properties of a vertex.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from mottle.errors import InputError
from mottle.formats.ply.tables import POSITION, PlyFile, as_table, numbered
from mottle.scene.anchors import FEATURES, Anchors
from mottle.scene.gaussians import Gaussians

COMMENT = "Mottle anchors 2:"  # the number is the version of the elements, and of the network
PLAIN = "splat"
_FIRST_COMMENT = "Mottle anchors 1:"


def anchor_tables(anchors: Anchors) -> dict[str, np.ndarray]:
    features, weights = (each.detach().float().cpu().numpy() for each in (anchors.features, anchors.weights))
    return {
        "anchor": as_table(features, numbered("feature", FEATURES)),
        "anchor_decoder": as_table(weights, ["weight"]),
    }


def holds_anchors(ply: PlyFile) -> bool:
    """A program that saved the file again may have kept the comment, and only the points."""
    return not _is_first_version(ply) and bool(ply.versioned_comments(COMMENT)) and "anchor" in ply.tables


def read_anchors(ply: PlyFile) -> Anchors:
    features, weights = _read(ply, FEATURES)
    try:
        anchors = Anchors(features, weights)
    except InputError as error:
        raise _damaged(ply) from error
    if anchors.rows != len(ply.tables.get("vertex", ())) or PLAIN not in ply.tables:
        raise _damaged(ply)
    return anchors


def anchored_gaussians(ply: PlyFile) -> Gaussians:
    """Those that the anchors decode to, without attributes."""
    columns, means = read_anchors(ply).decoded(), torch.from_numpy(np.array(ply.columns("vertex", POSITION)))
    shapes = columns["log_scales"], columns["rotations"], columns["opacity_logits"]
    return Gaussians(means, *shapes, columns["sh"], ply.origin)


def with_harmonics_decoded(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    """In version 1 the vertices are Gaussians of degree 0, and the network gives only their higher harmonics.

    It reads an anchor's 20 features, the Gaussian's code of 2 and its base colour. Anchor 0 stands for none.
    """
    if not _is_first_version(ply):
        return gaussians
    attributes = dict(gaussians.attributes)
    rows, codes = attributes.pop("anchor", None), attributes.pop("anchor_code", None)
    if rows is None or codes is None or not {"anchor", "anchor_decoder"} <= ply.tables.keys():
        notes.append("It had anchors, but has lost them, and with them its view-dependent colour.")
        return gaussians
    (features, weights), sizes = _read(ply, 20), [64 * 25, 64, 45 * 64, 45]
    fitting = gaussians.sh_degree == 0 and rows.ndim == 1 and codes.shape[1:] == (2,)
    if not (fitting and len(weights) == sum(sizes) and ((rows >= 0) & (rows < len(features))).all()):
        raise _damaged(ply)
    first, first_biases, last, last_biases = weights.split_with_sizes(sizes)
    inputs = torch.cat([features[rows.long()], codes, gaussians.sh[:, 0].nan_to_num(0, 0, 0)], dim=1)
    higher = linear(linear(inputs, first.view(64, -1), first_biases).relu_(), last.view(45, -1), last_biases)
    higher = higher.mul_(0.1 * (rows[:, None] > 0)).view(-1, 3, 15).mT
    return replace(gaussians, sh=torch.cat([gaussians.sh, higher], dim=1), attributes=attributes)


def _is_first_version(ply: PlyFile) -> bool:
    return any(each.startswith(_FIRST_COMMENT) for each in ply.comments)


def _read(ply: PlyFile, count: int) -> tuple[Tensor, Tensor]:
    """`count` features of each anchor, and the weights."""
    features = np.array(ply.columns("anchor", numbered("feature", count)))
    weights = np.array(ply.columns("anchor_decoder", ["weight"]))[:, 0]
    if not (np.isfinite(features).all() and np.isfinite(weights).all()):
        raise _damaged(ply)
    return torch.from_numpy(features), torch.from_numpy(weights)


def _damaged(ply: PlyFile) -> InputError:
    return InputError(f"{ply.path} has damaged anchors. Copy it again.")
