"""Reads and writes environment maps with FFmpeg's codecs for Radiance HDR and OpenEXR."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from mottle.errors import InputError
from mottle.files import MARK, user_path
from mottle.relighting.lights import Environment
from mottle.scene.camera import Vector

_EXR, _RADIANCE = b"\x76\x2f\x31\x01", b"#?"
_OWN_START = f"#?RADIANCE\n# {MARK}\n".encode()
_BRIGHTEST_HALF = 65504.0  # stands for a sun that overflowed
_MOST_PIXELS = 2**27 + 2**20  # a little over 16,384 x 8,192


def read_environment(path: Path | str, *, up: Vector = (0, 0, 1), ahead: Vector = (0, 1, 0)) -> Environment:
    """A .hdr or .exr map of latitude and longitude, with its top towards `up` and its middle towards `ahead`."""
    return Environment(read_radiance(user_path(path)), up=up, ahead=ahead)


def read_radiance(path: Path) -> np.ndarray:
    """[H, 2 H, 3] float32. Its primaries are taken to be those of sRGB."""
    import av

    try:
        with path.open("rb") as stream:
            start = stream.read(4)
            data = start + stream.read() if start.startswith((_EXR, _RADIANCE)) else b""
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Give a .hdr or .exr file."
        ) from error
    if not data:
        raise InputError(
            f"{path} is not a Radiance HDR or OpenEXR picture. An ordinary one has lost the brightness of its "
            "lights, so give a .hdr or .exr panorama."
        )
    if is_radiance := data.startswith(
        _RADIANCE
    ):  # FFmpeg knows only one of the names that programs write here
        data = b"#?RADIANCE\n" + data.partition(b"\n")[2]
    codec: Any = av.CodecContext.create("hdr" if is_radiance else "exr", "r")
    codec.options = {"max_pixels": str(_MOST_PIXELS), "err_detect": "explode"}
    try:
        texels = _planes((codec.decode(av.Packet(data)) or codec.decode(None))[0])
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, over 16K, or of a kind that FFmpeg does not read. Save it again as .hdr."
        ) from error
    height, width, _ = texels.shape
    if abs(width - 2 * height) > 0.02 * width + 1:
        raise InputError(
            f"{path} is {width}x{height}, and a map of latitude and longitude is twice as wide as high. Convert a "
            "cube map or a photo of a ball to that."
        )
    texels = np.nan_to_num(texels, copy=False, nan=0, posinf=_BRIGHTEST_HALF, neginf=0).clip(0)
    if not texels.any():
        raise InputError(f"{path} is black all over, and so gives no light. Give another environment.")
    return texels


def _planes(frame: Any) -> np.ndarray:
    """[H, W, 3] float32 from planes of half or single precision, grey or in the order green, blue, red."""
    name = frame.format.name
    if not name.endswith(("f16le", "f32le")):
        raise ValueError(name)
    kind = np.dtype("<f2" if name.endswith("f16le") else "<f4")
    planes = [np.frombuffer(each, kind).reshape(frame.height, -1) for each in frame.planes]
    if name.startswith("gbr"):
        return np.stack([planes[index][:, : frame.width] for index in (2, 0, 1)], axis=2, dtype=np.float32)
    step = len(frame.format.components)  # grey may be interleaved with alpha
    return np.stack([planes[0][:, : step * frame.width : step]] * 3, axis=2, dtype=np.float32)


def radiance_bytes(texels: np.ndarray) -> bytes:
    """A Radiance HDR file of `texels` [H, W, 3]."""
    import av

    codec: Any = av.CodecContext.create("hdr", "w")
    codec.height, codec.width = texels.shape[:2]
    codec.pix_fmt, codec.time_base = "gbrpf32le", Fraction(1)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(texels, np.float32), format="gbrpf32le")
    data = b"".join(bytes(packet) for packet in [*codec.encode(frame), *codec.encode(None)])
    return _OWN_START + data.partition(b"\n")[2]


def is_own_map(path: Path) -> bool:
    """Whether `radiance_bytes` made it."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(len(_OWN_START)) == _OWN_START
    return False
