"""A scene's named attributes in a PLY file: a comment for each, and float properties after the usual ones.

    comment Mottle attribute 1: albedo 3
    property float attr_0_albedo_0

The comment holds the name, percent-encoded, and the shape of a row. The properties start with a prefix
because the original 3DGS code takes every property that starts with `rot` or `scale_` for its own.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote, unquote

import numpy as np
import torch
from torch import Tensor

from mottle.errors import InputError
from mottle.formats.ply.tables import PlyFile, numbered
from mottle.scene.gaussians import Gaussians

PREFIX = "attr_"

_COMMENT = "Mottle attribute 1:"  # the number is the version of what follows, and of the properties


def attribute_comments(attributes: Mapping[str, Tensor]) -> list[str]:
    return [
        " ".join([_COMMENT, _encoded(name), *map(str, column.shape[1:])])
        for name, column in attributes.items()
    ]


def attribute_blocks(attributes: Mapping[str, Tensor]) -> list[tuple[list[str], Tensor]]:
    """For each attribute, the names of its properties and their values [N, len(names)]."""
    return [
        (_properties(index, name, list(column.shape[1:])), column.unsqueeze(-1).flatten(1))
        for index, (name, column) in enumerate(attributes.items())
    ]


def with_attributes(gaussians: Gaussians, ply: PlyFile, notes: list[str]) -> Gaussians:
    attributes, present = {}, set(ply.properties("vertex"))
    for index, comment in enumerate(ply.versioned_comments(_COMMENT)):
        if not (fields := re.fullmatch(r" (\S+)((?: \d{1,9}){0,16})", comment.removeprefix(_COMMENT))):
            raise InputError(f"{ply.path} has the damaged comment {comment!r:.80}. Copy or export it again.")
        name, shape = unquote(fields[1]), [int(size) for size in fields[2].split()]
        if math.prod(shape) > len(present) or not present >= set(names := _properties(index, name, shape)):
            notes.append(f"It had the attribute {name!r:.80}, but has lost its values.")
            continue
        values = np.array(ply.columns("vertex", names), order="C")
        attributes[name] = torch.from_numpy(values).view(len(gaussians), *shape)
    return replace(gaussians, attributes=attributes)


def _encoded(name: str) -> str:
    """Many readers find the end of a header by searching for its last word."""
    return quote(name, safe="").replace("end_header", "end%5Fheader")


def _properties(index: int, name: str, shape: list[int]) -> list[str]:
    stem = f"{PREFIX}{index}_" + re.sub(r"\W", "_", _encoded(name))[:40]
    return numbered(stem, math.prod(shape)) if shape else [stem]
