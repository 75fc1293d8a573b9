"""The frame of Mottle's own files: magic bytes, a version and the length before the body, and a checksum after it.

Every version keeps this frame, so a reader can tell a newer file from a damaged one.
"""

import io
import struct
import zlib
from pathlib import Path

from mottle.errors import InputError

_HEADER = struct.Struct("<8sIQ")
_CHECKSUM = struct.Struct("<I")


def seal(magic: bytes, version: int, body: bytes) -> bytes:
    data = _HEADER.pack(magic, version, _HEADER.size + len(body) + _CHECKSUM.size) + body
    return data + _CHECKSUM.pack(zlib.crc32(data))


def unseal(path: Path, magic: bytes, newest: int, content: bytes | None = None) -> tuple[int, memoryview]:
    """The version and the body. Damage raises ValueError or struct.error, for the caller to name the format.

    With `content`, `path` only names it in messages.
    """
    with path.open("rb") if content is None else io.BytesIO(content) as stream:
        start, version, length = _HEADER.unpack(stream.read(_HEADER.size))
        if start != magic:
            raise ValueError("its first bytes are wrong")
        if (size := stream.seek(0, io.SEEK_END)) != length:
            raise ValueError(f"it has {size:,} bytes, and declares {length:,}")
        stream.seek(0)
        data = memoryview(stream.read())
    data, (checksum,) = data[: -_CHECKSUM.size], _CHECKSUM.unpack(data[-_CHECKSUM.size :])
    if zlib.crc32(data) != checksum:
        raise ValueError("its checksum does not match")
    if not 1 <= version <= newest:
        raise InputError(
            f"{path} has format version {version}, from a newer Mottle. Upgrade Mottle to open it."
        )
    return version, data[_HEADER.size :]
