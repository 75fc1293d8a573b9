"""A small picture with an edge, a ramp and stripes."""

import numpy as np


def picture(width=48, height=36, *, alpha=False):
    x, y = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    disc = (0.5 + 25 * (0.3 - np.hypot(x - 0.4, y - 0.5))).clip(0, 1)
    planes = [0.1 + 0.8 * disc, 0.2 + 0.6 * x, 0.5 + 0.3 * np.sin(9 * x + 7 * y)]
    return (255 * np.stack(planes + [(2 - 2.5 * y).clip(0, 1)] * alpha, axis=-1)).round().astype(np.uint8)
