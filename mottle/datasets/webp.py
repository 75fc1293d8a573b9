"""Decodes a still WebP without the GIL, with the libwebp that Pillow has loaded.

Pillow's own call holds the GIL, so its photos decode one at a time and stall every other thread.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np
from PIL import Image


def loaded(image: Image.Image) -> Image.Image:
    """`image` with its pixels, which are Pillow's own. Any other file, and a damaged one, is left to Pillow."""
    name = getattr(image, "filename", "")
    if image.format == "WEBP" and name and getattr(image, "n_frames", 1) == 1 and (decode := _decoder()):
        data, pixels = np.fromfile(os.fsdecode(name), np.uint8), np.empty((*image.size[::-1], 4), np.uint8)
        if decode(data.ctypes.data, data.size, pixels.ctypes.data, pixels.size, 4 * image.width):
            result = Image.frombytes(image.mode, image.size, pixels.data, "raw", image.mode.ljust(4, "X"))
            result.info = image.info
            return result
    image.load()
    return image


@cache
def _decoder() -> Callable[[int, int, int, int, int], int | None] | None:
    """None where libwebp is linked into Pillow unseen, as on Windows."""
    try:
        function = ctypes.CDLL(import_module("PIL._webp").__file__).WebPDecodeRGBAInto
    except (ImportError, OSError, AttributeError):
        return None
    function.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    function.restype = ctypes.c_void_p
    return function
