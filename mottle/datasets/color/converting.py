"""Converts 8-bit pictures to sRGB. Colours that sRGB lacks are clipped, and all others are kept exactly."""

import io
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from mottle.datasets.color.spaces import RgbSpace
from mottle.datasets.color.tones import tone_map

ColorSpace = RgbSpace | bytes  # the latter is an ICC profile

_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's, by a profile's kind of pixels
_PROBE = np.stack(np.meshgrid(*3 * [np.arange(0, 256, 17, dtype=np.uint8)]), axis=-1).reshape(-1, 16, 3)


@dataclass(frozen=True)
class _Conversion:
    name: str
    mode: str
    transform: ImageCms.ImageCmsTransform


def to_srgb(image: Image.Image, space: ColorSpace | None) -> Image.Image:
    """An opaque `image` of any 8-bit mode as RGB. With no `space`, it is taken to be sRGB already."""
    if isinstance(space, RgbSpace) and space.hdr:
        signal = np.asarray(image.convert("RGB")) * np.uint16(257)
        return Image.fromarray(tone_map(signal, space.hdr, primaries=space.primaries))
    if conversion := _suited(space, image.mode):
        return conversion.transform.apply(_in_mode(image, conversion.mode))
    return _in_mode(image, "RGB")


def name_unless_srgb(space: ColorSpace | None, mode: str) -> str | None:
    """What `to_srgb` converts from, or None if it leaves the colours as they are."""
    if isinstance(space, RgbSpace) and space.hdr:
        return space.name
    return conversion.name if (conversion := _suited(space, mode)) else None


def is_damaged(space: ColorSpace | None) -> bool:
    """Such a profile is ignored, as a browser would."""
    return space is not None and isinstance(_conversion(space), Exception)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _suited(space: ColorSpace | None, mode: str) -> _Conversion | None:
    """Programs that change a picture's mode often leave its old profile in place."""
    if space is None or not isinstance(conversion := _conversion(space), _Conversion):
        return None
    own = "CMYK" if mode == "CMYK" else "L" if mode[0] in "1LI" and mode != "LAB" else "RGB"
    return conversion if conversion.mode == own or (conversion.mode, own) == ("RGB", "L") else None


@lru_cache(maxsize=16)
def _conversion(space: ColorSpace) -> _Conversion | Exception | None:
    """None for the many spellings of sRGB itself, whose pixels should stay as they are."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(space if isinstance(space, bytes) else space.profile()))
        mode = _MODES[source.profile.xcolor_space.strip()]
        # Without its cache, one transform serves all threads.
        flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
        if mode == "L":  # the quicker way is several levels off in the shadows
            flags |= ImageCms.Flags.NOOPTIMIZE
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", intent, flags
        )
        name = source.profile.profile_description if isinstance(space, bytes) else space.name
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError) as error:
        return error
    probe = Image.fromarray(_PROBE).convert(mode)
    if np.abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))).max() <= 1:
        return None
    return _Conversion((name or "").strip()[:64] or "an unnamed profile", mode, transform)
