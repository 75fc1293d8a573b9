"""The .mottle container: named sections with lengths, in the envelope. The codec fills the sections."""

import json
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mottle.envelope import seal, unseal
from mottle.errors import InputError
from mottle.formats.codec import decoder
from mottle.formats.codec.geometry import Cube
from mottle.formats.limits import MAX_METADATA_BYTES, check_count
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians, concatenate
from mottle.scene.harmonics import MAX_DEGREE, coefficient_count
from mottle.scene.motion import Basis, Clip

SUFFIX = ".mottle"
MAGIC = b"\x89MOTTLE\n"
STATIC_VERSION, VERSION = 1, 2  # only a moving scene needs the newest
FEWEST_COMPILED = 500_000  # Gaussians. Fewer are decoded in PyTorch sooner than Numba is loaded

_SECTION = struct.Struct("<4sQ")  # name, length
# A reader must know a section whose name starts with a capital, and skips any other.
_HEAD, _STILL, _MOVING = b"HEAD", (b"GEOM", b"LOOK"), (b"MOVE", b"SHOW")


class Coded(NamedTuple):
    """What the codec makes of one or more Gaussians."""

    gaussians: int
    cube: Cube
    shapes: bytes
    looks: bytes


def pack(scene: SceneFile, coded: Coded | None, moving: Coded | None = None) -> bytes:
    """The file of still and of `moving` Gaussians; None stands for none. `scene` gives all else about them."""
    gaussians = scene.gaussians
    head: dict[str, Any] = {"gaussians": coded.gaussians if coded else 0, "sh_degree": gaussians.sh_degree}
    head |= (coded.cube._asdict() if coded else {}) | scene.record()
    if gaussians.motion is not None:
        head |= {"basis": asdict(gaussians.basis), "clip": asdict(gaussians.clip)}
        head["moving"] = (
            {"gaussians": moving.gaussians, **moving.cube._asdict()} if moving else {"gaussians": 0}
        )
    sections = {_HEAD: json.dumps(head, separators=(",", ":")).encode()}
    for names, part in ((_STILL, coded), (_MOVING, moving)):
        if part:
            sections.update(zip(names, (part.shapes, part.looks), strict=True))
    body = b"".join(_SECTION.pack(name, len(content)) + content for name, content in sections.items())
    return seal(MAGIC, STATIC_VERSION if gaussians.motion is None else VERSION, body)


def read(path: Path) -> SceneFile:
    return decode(path, None)


def decode(path: Path, content: bytes | None) -> SceneFile:
    """The scene in `content`, which `path` names in messages; without any, the one in that file."""
    version, body = unseal(path, MAGIC, VERSION, content)
    sections, notes = _sections(body), []
    moves = version > STATIC_VERSION
    for name in sorted(sections.keys() - {_HEAD, *_STILL, *_MOVING * moves}):
        shown = ascii(name.decode("latin-1"))
        if name[:1].isupper():
            raise InputError(f"{path} has a section {shown}, from a newer Mottle. Upgrade Mottle to open it.")
        notes.append(f"Skipped the section {shown}, which a newer Mottle reads.")
    if len(sections[_HEAD]) > MAX_METADATA_BYTES:
        raise ValueError("its header is too long")
    head = json.loads(sections[_HEAD])
    counts, degree = [head["gaussians"], head["moving"]["gaussians"] if moves else 0], head["sh_degree"]
    for count in counts:
        check_count(path, count, sum(map(len, sections.values())))
    check_count(path, sum(counts), sum(map(len, sections.values())))
    if degree not in range(MAX_DEGREE + 1):
        raise ValueError(f"its SH degree is {degree!r:.40}")

    def part(fields: dict[str, Any], names: tuple[bytes, bytes], basis: Basis | None) -> Gaussians:
        if fields["gaussians"] == 0:
            if sections.keys() & names:
                raise ValueError("it holds more Gaussians than it declares")
            shapes = (3,), (3,), (4,), (), (coefficient_count(degree), 3)
            means, log_scales, rotations, opacity_logits, sh = (torch.zeros(0, *shape) for shape in shapes)
            return Gaussians(means, log_scales, rotations, opacity_logits, sh)
        x, y, z, side = map(float, (*fields["corner"], fields["side"]))
        if not (math.isfinite(x + y + z + side) and side > 0):
            raise ValueError("its bounds are not a cube")
        streams, count = (sections[names[0]], sections[names[1]]), fields["gaussians"]
        return _decoder_for(count, sum(map(len, streams)))(
            *streams, Cube((x, y, z), side), count, degree, basis
        )

    if moves:
        basis, clip = _timing(head)
        gaussians = joined([part(head, _STILL, None), part(head["moving"], _MOVING, basis)], basis, clip)
    else:
        gaussians = part(head, _STILL, None)
    return SceneFile(
        gaussians, f"Mottle v{version}", notes, coded=seal(MAGIC, version, bytes(body))
    ).with_record(head)


def _decoder_for(count: int, size: int) -> Callable[..., Gaussians]:
    """Both give the same bits. A small stream cannot hold many Gaussians, whatever its header says."""
    if min(count, size) < FEWEST_COMPILED:
        return decoder.decode
    from mottle.formats.codec.compiled.decoder import decode as compiled

    return compiled


def joined(parts: Sequence[Gaussians], basis: Basis, clip: Clip) -> Gaussians:
    """One moving scene of decoded parts. Those without motion become its still rows."""
    motions = (basis.still(part.means) if part.motion is None else part.motion for part in parts)
    return concatenate(
        [
            replace(part, motion=motion, basis=basis, clip=clip)
            for part, motion in zip(parts, motions, strict=True)
        ]
    )


def _timing(head: dict[str, Any]) -> tuple[Basis, Clip]:
    basis, clip = head["basis"], head["clip"]
    terms, turns, frames = basis["terms"], basis["turns"], clip["frames"]
    if not all(type(count) is int for count in (terms, turns, frames)):
        raise ValueError("its terms, turns and frames are not all whole numbers")
    try:
        return Basis(basis["kind"], terms, turns), Clip(frames, float(clip["seconds"]))
    except InputError as error:
        raise ValueError("its basis of motion or its clip is impossible") from error


def _sections(data: memoryview) -> dict[bytes, bytes]:
    sections, at = {}, 0
    while at < len(data):
        name, length = _SECTION.unpack_from(data, at)
        at += _SECTION.size + length
        if at > len(data) or name in sections:
            raise ValueError("its sections overlap or repeat")
        sections[name] = bytes(data[at - length : at])
    return sections
