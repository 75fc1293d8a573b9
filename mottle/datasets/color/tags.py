"""Tells from a photo's header which colour space its pixels are in."""

import re
import struct

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mottle.datasets.color.converting import ColorSpace
from mottle.datasets.color.spaces import ADOBE_RGB, BT709, RgbSpace
from mottle.datasets.exif import directory

_HEADER_BYTES = 1 << 16
_UNCALIBRATED, _ADOBE = 0xFFFF, 2  # values of EXIF's ColorSpace; the latter is Sony's own
_USUAL_GAMMA = (2.1, 2.3)  # PNG writers state 2.2 for what is sRGB


def color_space_of(image: Image.Image) -> ColorSpace | None:
    """Of an image that is not loaded yet. None if it does not say, which means sRGB."""
    # Pillow passes on neither PNG's cICP chunk, which wins over a profile, nor AVIF's nclx box.
    if image.format == "PNG" and (codes := _in_header(image, rb"\0\0\0\x04cICP(..)\0")):
        return RgbSpace.coded(*codes)
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        return profile
    if nclx := image.info.get("nclx_profile"):
        return RgbSpace.coded(nclx["color_primaries"], nclx["transfer_characteristics"])
    if image.format == "AVIF" and (codes := _in_header(image, rb"colrnclx(....)")):
        return RgbSpace.coded(*struct.unpack(">HH", codes))
    if image.format == "PNG" and "srgb" not in image.info and (space := _of_png_chunks(image)):
        return space
    return ADOBE_RGB if _is_adobe_rgb(image) else None


def _in_header(image: Image.Image, pattern: bytes) -> bytes | None:
    if not isinstance(image, ImageFile.ImageFile) or image.fp is None:
        return None
    place = image.fp.tell()
    image.fp.seek(0)
    header = re.split(rb"IDAT|mdat", image.fp.read(_HEADER_BYTES), maxsplit=1)[0]
    image.fp.seek(place)
    return match[1] if (match := re.search(pattern, header, re.DOTALL)) else None


def _of_png_chunks(image: Image.Image) -> RgbSpace | None:
    """By gAMA and cHRM, which lists white first."""
    stated, corners = image.info.get("gamma", 0), image.info.get("chromaticity", ())
    gamma = 1 / stated if 0.1 < stated < 10 and not _USUAL_GAMMA[0] < 1 / stated < _USUAL_GAMMA[1] else None
    primaries = (*corners[2:], *corners[:2])
    if (
        len(primaries) != 8
        or not all(0 < y < 1 for y in primaries[1::2])
        or np.allclose(primaries, BT709, atol=2e-3)
    ):
        primaries = BT709
    return (
        RgbSpace("a PNG's own gamma and primaries", primaries, gamma) if gamma or primaries != BT709 else None
    )


def _is_adobe_rgb(image: Image.Image) -> bool:
    """A camera that is set to Adobe RGB embeds no profile, and says so by EXIF's interoperability index."""
    stated = directory(image, ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
    if stated == _UNCALIBRATED:
        return directory(image, ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    return stated == _ADOBE
