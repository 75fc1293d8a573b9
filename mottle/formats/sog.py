"""PlayCanvas's SOG: meta.json and lossless WebP images, in a ZIP file or a folder.

Version 2 is written, and 3 is also read.
This is the container and the decoder. `sog_encoding` chooses what the images hold.
"""

import io
import json
import struct
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mottle.errors import InputError
from mottle.files import replacing, write_bytes
from mottle.formats.limits import MAX_METADATA_BYTES, bomb, check_count, read_neighbor
from mottle.formats.quantization import QUATERNION_LIMIT, join_largest, logits_from_opacities
from mottle.formats.recognition import SOG_META_FILE
from mottle.formats.scene_file import SceneFile
from mottle.formats.sog_encoding import (
    MAX_PALETTE,
    OMITTED_BASE,
    PALETTE_COLUMNS,
    STEPS,
    Quality,
    Steps,
    encode,
)
from mottle.scene.ellipsoids import widened
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import MAX_DEGREE, coefficient_count

MAGIC = b"PK\x03\x04"
META_FILE = SOG_META_FILE
VERSION = 2
MAX_PALETTE_V3 = 4 * MAX_PALETTE

Fetch = Callable[[str, int], bytes]  # a file's content by name, refused if it is over so many bytes


def write(path: Path, scene: SceneFile, quality: Quality = "normal") -> list[str]:
    fields, images, notes = encode(scene.gaussians, _steps(quality))
    meta = {"version": VERSION, "asset": {"generator": "Mottle", "mottle": scene.record()}, **fields}
    if scene.antialiased:
        meta["model"] = "antialiased"
    with ThreadPoolExecutor(len(images)) as pool:
        files = dict(zip(images, pool.map(_encode_webp, images.values()), strict=True))
    files[META_FILE] = json.dumps(meta, separators=(",", ":"), allow_nan=False).encode()
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # stored, and with a fixed date
    return notes


def write_chunk(
    path: Path, gaussians: Gaussians, quality: Quality, submit: Callable[[Callable[[], None]], None]
) -> Tensor:
    """As the meta.json `path` and images beside it, with the rows in their order. The images are jobs for `submit`.

    Returns [3] the step between positions near zero. At p it is 1 + |p| times that.
    """
    fields, images, _ = encode(gaussians, _steps(quality), keep_order=True)
    meta = {"version": VERSION, "asset": {"generator": "Mottle"}, **fields}
    if gaussians.antialiased:
        meta["model"] = "antialiased"
    write_bytes(path, json.dumps(meta, separators=(",", ":"), allow_nan=False).encode())
    for name, pixels in images.items():
        submit(partial(_write_webp, path.with_name(name), pixels.cpu()))
    return (torch.tensor(fields["means"]["maxs"]) - torch.tensor(fields["means"]["mins"])) / 65535


def _steps(quality: Quality) -> Steps:
    if quality not in STEPS:
        raise InputError(f"SOG has no quality {quality!r}; choose {' or '.join(STEPS)}.")
    return STEPS[quality]


def _write_webp(path: Path, pixels: Tensor) -> None:
    write_bytes(path, _encode_webp(pixels))


def _encode_webp(pixels: Tensor) -> bytes:
    stream = io.BytesIO()
    # Without `exact`, the encoder changes the colour of transparent pixels.
    # Method 4 takes six times as long, for 0.1% of the bytes.
    Image.fromarray(pixels.cpu().numpy()).save(
        stream, "WEBP", lossless=True, exact=True, quality=75, method=1
    )
    return stream.getvalue()


def read_bundle(path: Path) -> SceneFile:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.rpartition("/")[2] == META_FILE]
        if len(names) != 1:
            raise InputError(
                f"{path} is a ZIP file with {len(names)} {META_FILE} files, and a SOG scene has one. "
                "Unpack it and give a scene inside."
            )

        def fetch(name: str, limit: int) -> bytes:
            entry = archive.getinfo(names[0].removesuffix(META_FILE) + name)
            # Python's readers of the other methods unpack without regard to the size that is asked for.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{name} is neither stored nor deflated")
            if entry.file_size > limit:
                raise bomb(path, f"{name} unpacks to {entry.file_size:,} bytes, more than it can need")
            with archive.open(entry) as stream:
                return stream.read(entry.file_size)

        return _read(path, json.loads(fetch(META_FILE, MAX_METADATA_BYTES)), fetch, path.stat().st_size)


def read_folder(path: Path, meta: dict[str, Any]) -> SceneFile:
    """The scene whose `meta`, read from `path`, names images in the same folder."""
    stored_bytes = sum(file.stat().st_size for file in path.parent.glob("*.webp"))
    return _read(path, meta, partial(read_neighbor, path), stored_bytes)


def _read(path: Path, meta: dict[str, Any], fetch: Fetch, stored_bytes: int) -> SceneFile:
    if (version := meta.get("version", 1)) not in (2, 3):
        raise InputError(
            f"{path} is SOG version {version!s:.20}, and Mottle reads versions 2 and 3. "
            f"Convert it with `splat-transform --sog-version {VERSION}`, or to PLY."
        )
    count = meta["count"]
    check_count(path, count, stored_bytes)

    def pixels(part: str, index: int = 0, needed: int = count) -> Tensor:
        return _read_pixels(path, meta[part]["files"][index], fetch, needed)

    def codebook(part: str) -> Tensor:
        return torch.tensor([np.nan if value is None else float(value) for value in meta[part]["codebook"]])

    low, high = (torch.tensor(meta["means"][end], dtype=torch.float64) for end in ("mins", "maxs"))
    steps = pixels("means", 0)[:, :3].int() + 256 * pixels("means", 1)[:, :3].int()
    warped = low + (high - low) * steps / 65535
    quaternions, base = pixels("quats"), pixels("sh0")
    opacities = base[:, 3] / 255 if version == 2 else (base[:, 3] / 204).square()
    notes = ["Widened the Gaussians whose opacity is above 1, in place of that."] * bool(
        (opacities > 1).any()
    )
    if "shN" in meta:
        label_bytes = pixels("shN", 1).int()
        labels = label_bytes[:, 0] + 256 * label_bytes[:, 1] + (version - 2) * 65536 * label_bytes[:, 2]
        most = MAX_PALETTE if version == 2 else MAX_PALETTE_V3
        palette = _read_palette(path, meta["shN"], fetch, int(labels.max()) + 1 if count else 0, most)
        if palette.shape[1] >= coefficient_count(MAX_DEGREE):
            notes.append(f"Left out the spherical harmonics above degree {MAX_DEGREE}.")
        rest = codebook("shN")[palette[:, : coefficient_count(MAX_DEGREE) - 1].int()]
        sh = torch.nn.functional.pad(rest, (0, 0, 1, 0))[labels]
    else:
        sh = torch.empty(count, 1, 3)
    sh[:, 0] = codebook("sh0")[base[:, :3].int()]
    gaussians = Gaussians(
        means=(warped.sign() * warped.abs().expm1()).float(),
        log_scales=widened(codebook("scales")[pixels("scales")[:, :3].int()], opacities),
        rotations=_rotations(quaternions, version),
        opacity_logits=logits_from_opacities(opacities),
        sh=sh,
    )
    antialiased = meta.get("model") == "antialiased" or meta.get("antialias") is True
    scene = SceneFile(gaussians, f"SOG v{version}", notes, antialiased=antialiased)
    return scene.with_record(meta.get("asset", {}).get("mottle", {}))


def _rotations(pixels: Tensor, version: int) -> Tensor:
    if version == 3:  # an exponential map, in half turns
        turns = (pixels[:, :3].float() - 128) / 127
        halves = turns.norm(dim=1, keepdim=True) / 2
        return torch.cat([(torch.pi * halves).cos(), turns * halves.sinc() * (torch.pi / 2)], dim=1)
    if (pixels[:, 3] < OMITTED_BASE).any():
        raise ValueError("its rotations are in an unknown encoding")
    return join_largest(pixels[:, 3] - OMITTED_BASE, (pixels[:, :3] / 255 - 0.5) * (2 * QUATERNION_LIMIT))


def _read_palette(path: Path, fields: dict[str, Any], fetch: Fetch, entries: int, most: int) -> Tensor:
    """[entries, K, 3] codebook indices."""
    name = fields["files"][0]
    # Early version 2 files state no band count; the image's width gives it.
    width, _ = _webp_size(fetch(name, _webp_limit(most * coefficient_count(4))))
    per_entry = coefficient_count(fields["bands"]) - 1 if "bands" in fields else width // PALETTE_COLUMNS
    if per_entry not in (3, 8, 15, 24) or width != per_entry * PALETTE_COLUMNS:
        raise ValueError(f"{name} is {width} pixels wide, which does not fit its SH degree")
    pixels = _read_pixels(path, name, fetch, entries * per_entry, allowed=most * per_entry)
    return pixels.view(entries, per_entry, 4)[..., :3]


def _read_pixels(path: Path, name: str, fetch: Fetch, needed: int, allowed: int = 0) -> Tensor:
    """[needed, 4] the first pixels of an image, as uint8 RGBA."""
    allowed = max(allowed, 2 * needed + (1 << 20))
    data = fetch(name, _webp_limit(allowed))
    width, height = _webp_size(data)
    if width * height > allowed:
        raise bomb(path, f"{name} has {width} x {height} pixels where {needed:,} are needed")
    if width * height < needed:
        raise ValueError(f"{name} has {width} x {height} pixels where {needed:,} are needed")
    with Image.open(io.BytesIO(data), formats=["WEBP"]) as image:
        return torch.from_numpy(np.array(image.convert("RGBA"))).view(-1, 4)[:needed]


def _webp_limit(pixels: int) -> int:
    return 5 * pixels  # noise takes a little over its own 4 bytes


def _webp_size(data: bytes) -> tuple[int, int]:
    """Width and height, from the header: merely opening the image makes Pillow allocate it twice."""
    kind = data[8:16]
    if kind == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if kind == b"WEBPVP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if kind == b"WEBPVP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return width & 0x3FFF, height & 0x3FFF
    raise ValueError("one of its images is not WebP")
