"""WebP is decoded outside Pillow's own call."""

import sys

import numpy as np
import pytest
from PIL import Image

from mottle.datasets import webp


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("lossless", [False, True])
def test_the_pixels_are_those_of_pillow(channels, lossless, tmp_path):
    path, noise = tmp_path / "a.webp", np.random.default_rng(0).integers(256, size=(23, 37, channels))
    Image.fromarray(noise.astype(np.uint8)).save(path, lossless=lossless)
    with Image.open(path) as one, Image.open(path) as other:
        result = webp.loaded(one)
        assert result is not one or sys.platform != "linux"
        assert result.mode == other.mode and np.array_equal(result, other)
