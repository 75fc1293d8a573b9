"""The .splat format: 32 bytes per Gaussian, with no header and no view-dependent colour."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from mottle.errors import InputError
from mottle.files import write_bytes, write_json
from mottle.formats.limits import MAX_METADATA_BYTES, check_count, read_neighbor
from mottle.formats.ply.vertices import FLAT_LOG_SCALE
from mottle.formats.quantization import clipping_note, logits_from_opacities, to_steps
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import base_colors, sh_from_colors

ROW = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("rotation", "u1", 4)])


def looks_like_rows(start: bytes) -> bool:
    """There is no magic number, but a row's scales are positive and its last bytes are a unit quaternion."""
    rows = np.frombuffer(start, ROW, len(start) // ROW.itemsize)
    lengths = np.linalg.norm(rows["rotation"] / 128 - 1, axis=1)
    plausible = (np.abs(lengths - 1) < 0.03) & ~np.signbit(rows["scale"]).any(axis=1)
    return bool(plausible.sum() > 0.7 * len(rows))


def write(path: Path, scene: SceneFile) -> list[str]:
    # Viewers draw the file while it arrives, so the largest and most opaque come first.
    weights = scene.gaussians.log_scales.sum(dim=1) + scene.gaussians.opacities.log()
    gaussians = scene.gaussians[weights.argsort(descending=True, stable=True)]
    colors = base_colors(gaussians.sh)
    rows = np.empty(len(gaussians), ROW)
    rows["position"] = gaussians.means.cpu().numpy()
    rows["scale"] = gaussians.scales.cpu().numpy()
    rows["rgba"] = to_steps(torch.cat([colors, gaussians.opacities[:, None]], dim=1)).cpu().numpy()
    rows["rotation"] = (normalize(gaussians.rotations, dim=1) * 128 + 128).round().clamp(0, 255).cpu().numpy()
    data = rows.tobytes()
    if record := scene.record():
        check_sidecar(path)
    write_bytes(path, data)

    notes = ["Rounded rotations, colours and opacities to 8 bits.", *clipping_note(colors, 0, 1, "colour")]
    if gaussians.sh_degree > 0:
        notes.append(f"Dropped the view-dependent colour (SH degree {gaussians.sh_degree}): .splat has none.")
    if record:
        write_json(sidecar(path), {"sha256": hashlib.sha256(data).hexdigest(), **record})
        notes.append(f".splat has no header, so the scene's frame is recorded in {sidecar(path).name}.")
    elif _is_record(sidecar(path)):  # of an earlier export, whose location it may hold
        sidecar(path).unlink()
    return notes


def read(path: Path) -> SceneFile:
    size = path.stat().st_size
    if size % ROW.itemsize:
        raise ValueError(f"its {size:,} bytes are not a whole number of 32-byte Gaussians")
    check_count(path, size // ROW.itemsize, size)
    data = path.read_bytes()
    rows = np.frombuffer(data, ROW)
    rgba = torch.tensor(rows["rgba"]) / 255
    gaussians = Gaussians(
        means=torch.tensor(rows["position"]),
        log_scales=torch.tensor(rows["scale"]).abs().log().clamp_min(FLAT_LOG_SCALE),
        rotations=torch.tensor(rows["rotation"]) / 128 - 1,
        opacity_logits=logits_from_opacities(rgba[:, 3]),
        sh=sh_from_colors(rgba[:, :3]),
    )
    scene = SceneFile(gaussians, ".splat")
    if sidecar(path).is_file():
        record = json.loads(read_neighbor(path, sidecar(path).name, MAX_METADATA_BYTES))
        if record.get("sha256") == hashlib.sha256(data).hexdigest():  # else it is of an earlier export
            return scene.with_record(record)
    return scene


def sidecar(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def check_sidecar(path: Path) -> None:
    if sidecar(path).exists() and not _is_record(sidecar(path)):
        raise InputError(
            f"{sidecar(path)} is not Mottle's, and {path.name} needs that name. Choose another name."
        )


def _is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(200)
    return (
        re.match(
            rb'{\s*"sha256": "\w{64}",\s*"(origin|file_from_capture|withheld_location|up|antialiased)"', start
        )
        is not None
    )
