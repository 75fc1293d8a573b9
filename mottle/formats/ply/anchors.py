"""Anchors in a PLY file: two further elements beside Gaussians of degree 0, which is all that other programs draw."""

import numpy as np
import torch

from mottle.errors import InputError
from mottle.formats.ply.tables import PlyFile, as_table, numbered
from mottle.scene.anchors import ANCHOR, CODE, CODE_VALUES, FEATURES, Anchors
from mottle.scene.gaussians import Gaussians

COMMENT = "Mottle anchors 1:"  # the number is the version of the two elements, and of the network
_FEATURES = numbered("feature", FEATURES)


def anchor_tables(anchors: Anchors) -> dict[str, np.ndarray]:
    features, weights = (each.detach().float().cpu().numpy() for each in (anchors.features, anchors.weights))
    return {"anchor": as_table(features, _FEATURES), "anchor_decoder": as_table(weights, ["weight"])}


def with_anchors_decoded(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    """`gaussians` have their attributes already."""
    if not ply.versioned_comments(COMMENT):
        return gaussians
    if not (
        {"anchor", "anchor_decoder"} <= ply.tables.keys() and {ANCHOR, CODE} <= gaussians.attributes.keys()
    ):
        notes.append("It had anchors, but has lost them, and with them its view-dependent colour.")
        return gaussians
    features, weights = (
        np.array(ply.columns("anchor", _FEATURES)),
        np.array(ply.columns("anchor_decoder", ["weight"])),
    )
    rows, codes = gaussians.attributes[ANCHOR], gaussians.attributes[CODE]
    try:
        fitting = gaussians.sh_degree == 0 and rows.ndim == 1 and codes.shape[1:] == (CODE_VALUES,)
        finite = np.isfinite(features).all() and np.isfinite(weights).all()
        if not (fitting and finite and ((rows >= 0) & (rows < len(features))).all()):
            raise InputError("They do not fit its Gaussians.")
        return Anchors(torch.from_numpy(features), torch.from_numpy(weights[:, 0])).decoded(gaussians)
    except InputError as error:
        raise InputError(f"{ply.path} has damaged anchors. Copy it again.") from error
