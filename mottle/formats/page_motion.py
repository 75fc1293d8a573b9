"""The motion in a page, beside its SPZ: a table for the rows that move, which come first.

A row of it is that of the `motion` column in the SPZ's axes, and then, if the basis turns, the rotation.
SPZ and Spark may both negate a quaternion, and what is added to it over time would not follow.
"""

import base64
import json
import re
import zlib
from dataclasses import asdict, replace
from importlib.resources import files
from string import Template

import numpy as np
import torch

from mottle.errors import InputError
from mottle.formats.axes import swap_axes
from mottle.scene.gaussians import Gaussians
from mottle.scene.motion import Basis, Clip

DROPPED_BITS = 12  # of a float32, which leaves the precision of a half and the range; times are kept whole
NOTE = "Rounded the motion to 12 significant bits."

_SCRIPTS = re.compile(
    rb'<script id="clip" type="application/json">([^<]{0,1000})</script>\s*'
    rb'<script id="motion" type="application/octet-stream">([^<]*)</script>'
)


def moving_first(gaussians: Gaussians) -> Gaussians:
    return gaussians[gaussians.still_rows().argsort(stable=True)]


def encode(gaussians: Gaussians) -> str:
    """The page's timeline with the table, for Gaussians whose moving rows come first."""
    moving = swap_axes(gaussians[~gaussians.still_rows()], "rub")
    table = torch.cat([moving.moves.joined(), moving.rotations[:, : 4 * bool(moving.basis.turns)]], dim=1)
    words = table.cpu().numpy().astype("<f4").view("<u4")
    words[:, 1:] = (words[:, 1:] + (1 << DROPPED_BITS - 1)) >> DROPPED_BITS << DROPPED_BITS
    planes = np.ascontiguousarray(words).view(np.uint8).T.tobytes()  # like bytes together compress better
    return Template(files(__package__).joinpath("page_motion.html").read_text(encoding="utf-8")).substitute(
        clip=json.dumps({**asdict(moving.clip), **asdict(moving.basis), "rows": len(moving)}),
        motion=base64.b64encode(zlib.compress(planes)).decode(),
    )


def with_motion(gaussians: Gaussians, page: bytes) -> Gaussians:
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
