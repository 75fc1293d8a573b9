"""The .mottle container: a header, named sections with lengths, and a checksum. The codec fills the sections."""

import json
import math
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import torch

from mottle.compression.codec.decoder import decode
from mottle.compression.codec.geometry import Cube
from mottle.compression.limits import MAX_METADATA_BYTES, check_count
from mottle.compression.scene_file import SceneFile
from mottle.errors import InputError
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import MAX_DEGREE, coefficient_count

SUFFIX = ".mottle"
MAGIC = b"\x89MOTTLE\n"
VERSION = 1

_HEADER = struct.Struct("<8sIQ")  # magic, version, the file's length
_SECTION = struct.Struct("<4sQ")  # name, length
_CHECKSUM = struct.Struct("<I")
# A reader must know a section whose name starts with a capital, and skips any other.
_HEAD, _SHAPES, _LOOKS = b"HEAD", b"GEOM", b"LOOK"


class Coded(NamedTuple):
    """What the codec makes of one or more Gaussians."""

    gaussians: int
    cube: Cube
    shapes: bytes
    looks: bytes


def pack(scene: SceneFile, coded: Coded | None) -> bytes:
    """The file. `scene` gives its origin, SH degree and record; None stands for no Gaussians."""
    head = {"gaussians": coded.gaussians if coded else 0, "sh_degree": scene.gaussians.sh_degree}
    head |= (coded.cube._asdict() if coded else {}) | scene.record()
    sections = {_HEAD: json.dumps(head, separators=(",", ":")).encode()}
    if coded:
        sections |= {_SHAPES: coded.shapes, _LOOKS: coded.looks}
    body = b"".join(_SECTION.pack(name, len(content)) + content for name, content in sections.items())
    data = _HEADER.pack(MAGIC, VERSION, _HEADER.size + len(body) + _CHECKSUM.size) + body
    return data + _CHECKSUM.pack(zlib.crc32(data))


def read(path: Path) -> SceneFile:
    sections, notes = _sections(path), []
    for name in sorted(sections.keys() - {_HEAD, _SHAPES, _LOOKS}):
        shown = ascii(name.decode("latin-1"))
        if name[:1].isupper():
            raise InputError(f"{path} has a section {shown}, from a newer Mottle. Upgrade Mottle to open it.")
        notes.append(f"Skipped the section {shown}, which a newer Mottle reads.")
    if len(sections[_HEAD]) > MAX_METADATA_BYTES:
        raise ValueError("its header is too long")
    head = json.loads(sections[_HEAD])
    count, degree = head["gaussians"], head["sh_degree"]
    check_count(path, count, sum(map(len, sections.values())))
    if degree not in range(MAX_DEGREE + 1):
        raise ValueError(f"its SH degree is {degree!r:.40}")
    if count == 0:
        shapes = (3,), (3,), (4,), (), (coefficient_count(degree), 3)
        means, log_scales, rotations, opacity_logits, sh = (torch.zeros(0, *shape) for shape in shapes)
        gaussians = Gaussians(means, log_scales, rotations, opacity_logits, sh)
    else:
        x, y, z, side = map(float, (*head["corner"], head["side"]))
        if not (math.isfinite(x + y + z + side) and side > 0):
            raise ValueError("its bounds are not a cube")
        gaussians = decode(sections[_SHAPES], sections[_LOOKS], Cube((x, y, z), side), count, degree)
    return SceneFile(gaussians, f"Mottle v{VERSION}", notes).with_record(head)


def _sections(path: Path) -> dict[bytes, bytes]:
    """Nothing is believed until the checksum holds. Later versions keep the header and the checksum."""
    with path.open("rb") as stream:
        _, version, length = _HEADER.unpack(stream.read(_HEADER.size))
        if (size := path.stat().st_size) != length:
            raise ValueError(f"it has {size:,} bytes, and declares {length:,}")
        stream.seek(0)
        data = memoryview(stream.read())
    data, (checksum,) = data[: -_CHECKSUM.size], _CHECKSUM.unpack(data[-_CHECKSUM.size :])
    if zlib.crc32(data) != checksum:
        raise ValueError("its checksum does not match")
    if version != VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer Mottle. Upgrade Mottle to open it."
        )
    sections, at = {}, _HEADER.size
    while at < len(data):
        name, length = _SECTION.unpack_from(data, at)
        at += _SECTION.size + length
        if at > len(data) or name in sections:
            raise ValueError("its sections overlap or repeat")
        sections[name] = bytes(data[at - length : at])
    return sections
