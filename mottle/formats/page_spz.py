"""Reads the pages that release 0.1.0 wrote: an SPZ file, and beside it a table for the rows that move.

Those come first. A row of the table is that of the `motion` column in the SPZ's axes, and then, if the basis
turns, the rotation.
"""

import base64
import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from mottle.errors import InputError
from mottle.formats import spz
from mottle.formats.axes import swap_axes
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Basis, Clip

_SCENE = re.compile(rb'<script id="scene" type="application/octet-stream">([^<]*)</script>')
_SCRIPTS = re.compile(
    rb'<script id="clip" type="application/json">([^<]{0,1000})</script>\s*'
    rb'<script id="motion" type="application/octet-stream">([^<]*)</script>'
)


def read(path: Path, page: bytes) -> SceneFile | None:
    """None if `page` is not one of those."""
    if (embedded := _SCENE.search(page)) is None:
        return None
    scene = spz.decode(path, base64.b64decode(embedded[1]))
    return replace(scene, gaussians=_with_motion(scene.gaussians, page))


def _with_motion(gaussians: Gaussians, page: bytes) -> Gaussians:
    """The Gaussians of a page's SPZ, with the page's motion if it has any."""
    if (scripts := _SCRIPTS.search(page)) is None:
        if b'<script id="clip"' in page:
            raise ValueError("its motion is cut short")
        return gaussians
    fields = json.loads(scripts[1])
    try:
        clip = Clip(int(fields["frames"]), float(fields["seconds"]))
        basis, rows = Basis(fields["kind"], int(fields["terms"]), int(fields["turns"])), int(fields["rows"])
    except InputError as error:
        raise ValueError("its clip or its basis is impossible") from error
    if not 0 <= rows <= len(gaussians):
        raise ValueError(f"it has motion for {rows:,} of {len(gaussians):,} Gaussians")
    width, stream = basis.width + 4 * bool(basis.turns), zlib.decompressobj()
    planes = stream.decompress(base64.b64decode(scripts[2]), 4 * width * rows + 1)
    if len(planes) != 4 * width * rows or not stream.eof:
        raise ValueError("its motion has the wrong length")
    bytes_by_row = np.frombuffer(planes, np.uint8).reshape(4 * width, rows).T.copy()
    table = torch.from_numpy(bytes_by_row.view("<f4").astype(np.float32))

    stored = swap_axes(gaussians, "rub")
    motion, rotations = basis.still(stored.means), stored.rotations.clone()
    motion[:rows] = table[:, : basis.width]
    if basis.turns:
        rotations[:rows] = table[:, basis.width :]
    stored = replace(stored, rotations=rotations, motion=motion, basis=basis, clip=clip)
    # Two half turns negate a quaternion and its turning alike.
    return replace(swap_axes(stored, "rub"), origin=gaussians.origin)
