"""Niantic's SPZ: fixed-point columns in one gzip stream (v2, v3), or in a zstd frame each (v4)."""

import gzip
import io
import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import zstandard
from torch import Tensor
from torch.nn.functional import pad

from mottle.errors import InputError
from mottle.files import write_bytes
from mottle.formats.axes import SIGNS, swap_axes
from mottle.formats.limits import MAX_METADATA_BYTES, bomb, check_count
from mottle.formats.quantization import (
    QUATERNION_LIMIT,
    clipping_note,
    join_largest,
    logits_from_opacities,
    pack_bits,
    split_largest,
    to_steps,
    unpack_bits,
)
from mottle.formats.scene_file import SceneFile
from mottle.scene.gaussians import Gaussians
from mottle.scene.harmonics import MAX_DEGREE, coefficient_count

Axes = Literal["rub", "rdf"]

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"
COLOR_SCALE = 0.15  # takes the place of C0, to leave room for colours outside 0..1
LOG_SCALE_RANGE = (-10, 255 / 16 - 10)
SH_STEPS = (4, 8)  # in 128ths, for degree 1 and above it; coarser steps only make the bytes compress better

_HEADER = struct.Struct("<4sIIBBBB")
_V4_HEADER_BYTES = 32
_ANTIALIASED, _HAS_EXTENSIONS = 1, 2
_AXES_EXTENSION, _RECORD_EXTENSION = 0xADBE0003, 0x4D4F0001  # Adobe's, and ours ("MO")
_AXES_CODES = {"ldb": 1, "rub": 4, "rdf": 6, "luf": 7}
_GZIP_HAS_COMMENT = 16
_GZIP_HEADER_BYTES = 10


class Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    sh_degree: int
    fractional_bits: int
    flags: int
    streams: int

    @property
    def row_bytes(self) -> list[int]:
        """Of positions, opacities, colours, scales, rotations and higher harmonics: the file's order."""
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * (coefficient_count(self.sh_degree) - 1)]


def write(path: Path, scene: SceneFile, version: int = 3, axes: Axes = "rub") -> list[str]:
    data, notes = encode(scene, version, axes)
    write_bytes(path, data)
    return notes


def encode(scene: SceneFile, version: int = 3, axes: Axes = "rub") -> tuple[bytes, list[str]]:
    """The file, and what it lost."""
    if version not in (3, 4) or axes not in ("rub", "rdf"):
        raise InputError(f"Cannot write SPZ v{version} with axes {axes!r}; choose 3 or 4, and rub or rdf.")
    gaussians = swap_axes(scene.gaussians, axes)
    bits, notes = _fractional_bits(gaussians)
    columns = [column.cpu().numpy().tobytes() for column in _quantize(gaussians, bits) if column.numel()]
    record = json.dumps({"mottle": {**scene.record(), "axes": axes}}).encode()

    extensions = b"" if axes == "rub" else _extension(_AXES_EXTENSION, struct.pack("<I", _AXES_CODES[axes]))
    if version == 4 and scene.record():
        extensions += _extension(_RECORD_EXTENSION, record)
    flags = _ANTIALIASED * scene.antialiased | _HAS_EXTENSIONS * bool(extensions)
    streams = len(columns) if version == 4 else 0
    header = _HEADER.pack(MAGIC, version, len(gaussians), gaussians.sh_degree, bits, flags, streams)
    if version == 4:
        frames = [zstandard.compress(column, 9) for column in columns]
        table = [struct.pack("<QQ", len(frame), len(raw)) for frame, raw in zip(frames, columns, strict=True)]
        table_offset = struct.pack("<I12x", _V4_HEADER_BYTES + len(extensions))
        data = b"".join([header, table_offset, extensions, *table, *frames])
    else:
        # The record goes in gzip's comment, where readers that know no extensions do not warn of it.
        data = gzip.compress(b"".join([header, *columns, extensions]), compresslevel=6, mtime=0)
        start = data[:3] + bytes([_GZIP_HAS_COMMENT]) + data[4:_GZIP_HEADER_BYTES]
        data = start + record + b"\0" + data[_GZIP_HEADER_BYTES:]
    return data, [
        f"Rounded positions to steps of {2.0**-bits:.2g}, rotations to 10 bits and the rest to 8 or fewer.",
        *notes,
        *clipping_note(gaussians.log_scales.amax(dim=1, keepdim=True), *LOG_SCALE_RANGE, "size"),
        *clipping_note(gaussians.sh[:, 0], -0.5 / COLOR_SCALE, 0.5 / COLOR_SCALE, "colour"),
        *clipping_note(gaussians.sh[:, 1:], -1, 1, "view-dependent colour"),
    ]


def _fractional_bits(gaussians: Gaussians) -> tuple[int, list[str]]:
    """The bits that the scene's detail needs, or as many as its extent leaves of a signed 24-bit number."""
    extent = float(gaussians.means.abs().max())
    room = math.floor(math.log2((2**23 - 1) / max(extent, 1)))
    if room < 0:
        raise InputError(
            f"The scene reaches {extent:.3g} units from its centre, and SPZ holds {2**23:,} at most. "
            "Crop it, or scale it down."
        )
    # A 32nd of a typical Gaussian's width. Bits beyond that are noise, which does not compress.
    needed = math.ceil(5 - float(gaussians.log_scales.median(dim=1).values.median()) / math.log(2))
    notes = ["Far Gaussians leave too few bits for the positions; crop the scene."] * (room < needed - 3)
    return min(room, max(needed, 12)), notes


def _quantize(gaussians: Gaussians, fractional_bits: int) -> list[Tensor]:
    def low_bytes(words: Tensor, count: int) -> Tensor:
        return torch.stack([(words >> 8 * index & 255).to(torch.uint8) for index in range(count)], dim=-1)

    largest, others = split_largest(gaussians.rotations.roll(-1, dims=1))
    fields = (others < 0) * 512 + to_steps(others.abs() / QUATERNION_LIMIT, 9)
    rest = gaussians.sh[:, 1:]
    steps = rest.new_tensor([SH_STEPS[index >= 3] for index in range(rest.shape[1])])[:, None]
    return [
        low_bytes((gaussians.means * 2.0**fractional_bits).round().int(), 3),
        to_steps(gaussians.opacities),
        to_steps(gaussians.sh[:, 0] * COLOR_SCALE + 0.5),
        to_steps((gaussians.log_scales + 10) * (16 / 255)),
        low_bytes(pack_bits([(largest, 2), *((field, 10) for field in fields.T)]), 4),
        ((rest * 128 / steps).round() * steps + 128).clamp(0, 255).to(torch.uint8),
    ]


def _extension(kind: int, payload: bytes) -> bytes:
    return struct.pack("<II", kind, len(payload)) + payload


def read(path: Path, axes: Axes | None = None) -> SceneFile:
    return decode(path, path.read_bytes(), axes)


def decode(path: Path, data: bytes, axes: Axes | None = None) -> SceneFile:
    """The scene in `data`, which came from `path`. `axes` overrides what the file says or is assumed to."""
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(GZIP_MAGIC) else io.BytesIO(data)
    header = _read_header(path, stream.read(_HEADER.size), len(data))
    columns, extension_bytes = (_read_frames if header.version == 4 else _read_stream)(path, stream, header)
    extensions = dict(_extensions(extension_bytes)) if header.flags & _HAS_EXTENSIONS else {}
    record = _read_record(data, extensions)

    notes = [f"Left out the spherical harmonics above degree {MAX_DEGREE}."] * (header.sh_degree > MAX_DEGREE)
    stored_axes = axes or _declared_axes(path, extensions) or record.get("axes")
    if stored_axes is None:
        notes.append(
            "Assumed SPZ's standard axes (right, up, back). If the scene is upside down, convert it "
            "with `mottle export --input-axes rdf`."
        )
    gaussians = swap_axes(_dequantize(header, columns), stored_axes or "rub")
    antialiased = bool(header.flags & _ANTIALIASED)
    return SceneFile(gaussians, f"SPZ v{header.version}", notes, antialiased=antialiased).with_record(record)


def _read_header(path: Path, start: bytes, stored_bytes: int) -> Header:
    if not start.startswith(MAGIC):
        raise InputError(f"{path} is a gzip file, but not an SPZ scene. Unpack it and give what is inside.")
    if len(start) < _HEADER.size:
        raise EOFError
    header = Header(*_HEADER.unpack(start))
    if header.version not in (2, 3, 4):
        raise InputError(
            f"{path} is SPZ version {header.version}, and Mottle reads versions 2 to 4. "
            "Convert it to one of those, or to PLY."
        )
    if header.sh_degree > 4 or header.fractional_bits > 31:
        raise ValueError(
            f"it claims SH degree {header.sh_degree} and {header.fractional_bits} fractional bits"
        )
    check_count(path, header.gaussians, stored_bytes)
    return header


def _read_stream(path: Path, stream: io.BufferedIOBase, header: Header) -> tuple[list[bytes], bytes]:
    columns = [_read_exactly(stream, header.gaussians * size) for size in header.row_bytes]
    # Extensions may hold attributes of each Gaussian. Reading to the end also checks gzip's checksum.
    allowed = MAX_METADATA_BYTES + sum(map(len, columns))
    extensions = stream.read(allowed + 1)
    if len(extensions) > allowed:
        raise bomb(path, f"it unpacks to far more than its {header.gaussians:,} Gaussians need")
    return columns, extensions


def _read_frames(path: Path, stream: io.BufferedIOBase, header: Header) -> tuple[list[bytes], bytes]:
    if isinstance(stream, gzip.GzipFile):
        raise InputError(f"{path} is an SPZ v4 file that was gzipped once more. Unpack it first.")
    (table_offset,) = struct.unpack("<I12x", _read_exactly(stream, _V4_HEADER_BYTES - _HEADER.size))
    extensions = _read_exactly(stream, table_offset - _V4_HEADER_BYTES)
    table = list(struct.iter_unpack("<QQ", _read_exactly(stream, 16 * header.streams)))
    sizes = [header.gaussians * size for size in header.row_bytes]
    if [raw for _, raw in table if raw] != [size for size in sizes if size]:
        raise bomb(path, f"its streams are not the size that {header.gaussians:,} Gaussians need")
    columns = []
    for stored, raw in table:
        frame = zstandard.ZstdDecompressor().stream_reader(_read_exactly(stream, stored))
        columns.append(_read_exactly(frame, raw))
        if frame.read(1):
            raise bomb(path, "a stream unpacks to more than it declares")
    return (columns + [b""] * len(sizes))[: len(sizes)], extensions


def _read_exactly(stream: Any, size: int) -> bytes:
    data: bytes = stream.read(max(size, 0))
    if len(data) != size:
        raise EOFError
    return data


def _extensions(data: bytes) -> Iterator[tuple[int, bytes]]:
    stream = io.BytesIO(data)
    while start := stream.read(8):
        kind, size = struct.unpack("<II", start)
        if kind == 0:  # reserved, so this is padding
            return
        yield kind, _read_exactly(stream, size)


def _read_record(data: bytes, extensions: dict[int, bytes]) -> dict[str, Any]:
    text = extensions.get(_RECORD_EXTENSION, b"")
    if data.startswith(GZIP_MAGIC) and data[3] == _GZIP_HAS_COMMENT:
        text = data[_GZIP_HEADER_BYTES : data.index(b"\0", _GZIP_HEADER_BYTES)]
    return json.loads(text)["mottle"] if text.startswith(b'{"mottle"') else {}


def _declared_axes(path: Path, extensions: dict[int, bytes]) -> str | None:
    code = int.from_bytes(extensions.get(_AXES_EXTENSION, b"")[:4], "little")
    axes = next((name for name in SIGNS if _AXES_CODES[name] == code), None)
    if code and axes is None:
        raise InputError(
            f"{path} declares coordinate system {code}, and Mottle reads only RUB, RDF, LUF and LDB. "
            "Convert it to one of those with the SPZ library."
        )
    return axes


def _dequantize(header: Header, columns: list[bytes]) -> Gaussians:
    count = header.gaussians
    positions, opacities, colors, scales, rotations, rest = (
        torch.from_numpy(np.frombuffer(column, np.uint8).reshape(count, size).copy())
        for column, size in zip(columns, header.row_bytes, strict=True)
    )
    low, middle, high = positions.view(count, 3, 3).unbind(dim=2)
    fixed = high.to(torch.int8).int() << 16 | middle.int() << 8 | low.int()
    if header.version == 2:
        xyzw = join_largest(torch.full((count,), 3), rotations / 127.5 - 1)
    else:
        fields = unpack_bits(pack_bits([(byte, 8) for byte in rotations.flip(1).T]), (2, 1, 9, 1, 9, 1, 9))
        xyzw = join_largest(
            fields[:, 0], (1 - 2 * fields[:, 1::2]) * fields[:, 2::2] * (QUATERNION_LIMIT / 511)
        )
    rest = rest.view(count, rest.shape[1] // 3, 3)[:, : coefficient_count(MAX_DEGREE) - 1]
    sh = pad(rest, (0, 0, 1, 0)).float().div_(128).sub_(1)
    sh[:, 0] = (colors / 255 - 0.5) / COLOR_SCALE
    return Gaussians(
        means=fixed / 2.0**header.fractional_bits,
        log_scales=scales / 16 - 10,
        rotations=xyzw.roll(1, dims=1),
        opacity_logits=logits_from_opacities(opacities[:, 0] / 255),
        sh=sh,
    )
