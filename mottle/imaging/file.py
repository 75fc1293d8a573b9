"""The .mimg file. All numbers are little-endian. C is the number of channels, and N that of the Gaussians.

    magic                8 bytes        \\x89MOTIMG\\n
    version, length      u32, u64       1, and the length of the whole file
    width, height, N, C  3 x u32, u8    C is 3, or 4 with alpha; N is at most the number of pixels
    base                 C x f32        RGB or premultiplied RGBA, from 0 to 1
    steps                (4 + C) x f32  one for each row below
    lengths              (4 + C) x u8   the bytes of each row's numbers: at most 7 in the first, and 4 in the others
    rows                 raw LZMA2, with a dictionary of 64 KiB; in each row the lowest bytes of all N, then the next
    checksum             u32            CRC-32 of all before it

Later versions keep the magic, the version, the length and the checksum where they are. Every row but the first is
signed, with 0, -1, 1, -2 stored as 0, 1, 2, 3. With q the row's step:

    place       The running sum is j (floor(width / q) + 1) + i, and the centre is (i q, j q) in pixels.
    two scales  Times q, the natural log of a standard deviation in pixels, held within 12 either way.
    angle       Times q, the radians by which the first axis is turned from x towards y.
    C colours   Times q, a colour coefficient times the geometric mean of the two deviations.

The first three coefficients multiply the RGB vectors (1, 1, 1), (1, 0, -1) and (1, -2, 1), each at unit length. The
fourth is alpha.
"""

import lzma
import math
import struct
from pathlib import Path

import numpy as np
import torch

from mottle.datasets.images import MAX_PIXELS
from mottle.envelope import seal, unseal
from mottle.errors import InputError
from mottle.files import check_output, user_path, write_bytes
from mottle.formats.names import SPLAT_IMAGE_MAGIC as MAGIC
from mottle.imaging.picture import POSITION, SHAPE_ROWS, SplatImage, grid_of

SUFFIX = ".mimg"
VERSION = 1

_SIZES = struct.Struct("<IIIB")  # width, height, Gaussians, channels
# Each byte is coded on its own, since neighbours in the table tell little about each other.
_FILTERS = [{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 16, "lc": 0, "lp": 0, "pb": 0}]
_STEP_RANGE = 2**-16, 2**16


def holds_splat_image(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(len(MAGIC)) == MAGIC or path.suffix.lower() == SUFFIX
    except OSError:
        return False


def write_splat_image(image: SplatImage, path: Path | str) -> None:
    """Write a fitted picture as a .mimg file, which loses nothing more."""
    if not isinstance(image, SplatImage):
        raise InputError(f"write_splat_image takes what fit_image returns, and got {type(image).__name__}.")
    path = check_output(path)
    codes = image.codes.numpy().astype(np.int64)
    places = codes[1] * grid_of(image.width, image.height, image.steps[0])[0] + codes[0]
    order = places.argsort(kind="stable")
    signed = codes[POSITION.stop :, order]
    rows = [np.diff(places[order], prepend=0), *(signed << 1 ^ signed >> 63)]
    lengths = [-(-int(row.max(initial=0)).bit_length() // 8) for row in rows]
    planes = (
        (row >> 8 * byte).astype(np.uint8).tobytes()
        for row, length in zip(rows, lengths, strict=True)
        for byte in range(length)
    )
    numbers = *image.base, *image.steps[1:]
    body = _SIZES.pack(image.width, image.height, len(image), image.channels)
    body += struct.pack(f"<{len(numbers)}f", *numbers) + bytes(lengths)
    body += lzma.compress(b"".join(planes), lzma.FORMAT_RAW, filters=_FILTERS)
    write_bytes(path, seal(MAGIC, VERSION, body))


def read_splat_image(path: Path | str) -> SplatImage:
    """The picture in a .mimg file, on the CPU."""
    path = user_path(path)
    try:
        return _unpack(unseal(path, MAGIC, VERSION)[1])
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except (ValueError, struct.error, lzma.LZMAError) as error:
        cause = "it ends too early" if isinstance(error, struct.error) else error
        raise InputError(f"{path} is a damaged {SUFFIX} file: {cause}. Copy it again.") from error


def _unpack(body: memoryview) -> SplatImage:
    width, height, count, channels = _SIZES.unpack_from(body)
    if channels not in (3, 4) or not 0 < width * height <= MAX_PIXELS or count > width * height:
        raise ValueError(f"it claims {count:,} Gaussians of {channels} channels for {width}x{height} pixels")
    stored = SHAPE_ROWS - 1 + channels
    fields = struct.Struct(f"<{channels + stored}f{stored}s")
    *numbers, lengths = fields.unpack_from(body, _SIZES.size)
    base, steps = tuple(numbers[:channels]), (numbers[channels], *numbers[channels:])
    if not all(map(math.isfinite, base)) or not all(
        _STEP_RANGE[0] <= step <= _STEP_RANGE[1] for step in steps
    ):
        raise ValueError("its base colour or its steps are impossible")
    if lengths[0] > 7 or max(lengths[1:]) > 4:
        raise ValueError("its numbers are too long")

    size, decompressor = count * sum(lengths), lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_FILTERS)
    content = decompressor.decompress(body[_SIZES.size + fields.size :], size + 1)
    if len(content) != size or not decompressor.eof or decompressor.unused_data:
        raise ValueError(f"it does not hold the {count:,} Gaussians that it declares")
    planes = iter(np.frombuffer(content, np.uint8).reshape(sum(lengths), count))
    rows = np.zeros((stored, count), np.int64)
    for row, length in zip(rows, lengths, strict=True):
        for byte in range(length):
            row |= next(planes).astype(np.int64) << 8 * byte
    across, down = grid_of(width, height, steps[0])
    y, x = np.divmod(rows[0].cumsum(), across)
    if ((y < 0) | (y >= down)).any():
        raise ValueError("it has Gaussians outside the picture")
    codes = np.vstack([x, y, rows[1:] >> 1 ^ -(rows[1:] & 1)])
    return SplatImage(width, height, base, steps, torch.from_numpy(codes.astype(np.int32)))
