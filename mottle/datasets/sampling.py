"""Samples an 8-bit image between its pixels, with a separable filter."""

import math

import numpy as np

from mottle.jit import kernel

_PHASES = 512  # positions between two pixels for which weights are tabulated


def _weights(radius: int) -> np.ndarray:
    """[_PHASES + 1, 2 radius] Lanczos weights, or a tent's for a radius of 1."""
    offsets = np.arange(1 - radius, radius + 1) - np.linspace(0, 1, _PHASES + 1)[:, None]
    weights = np.sinc(offsets) * np.sinc(offsets / radius) if radius > 1 else 1 - np.abs(offsets)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


LANCZOS, TENT = _weights(3), _weights(1)


def sample(pixels: np.ndarray, grid: np.ndarray, weights: np.ndarray, wraps: bool) -> np.ndarray:
    """`pixels` [h, w, 1 or 3] at `grid` [H, W, 2], in which their edges lie at 0 and 1."""
    result = np.empty((*grid.shape[:2], pixels.shape[2]), np.uint8)
    _sample(pixels, grid, weights, wraps, np.empty(weights.shape[1], np.uint64), result)
    return result


@kernel
def _sample(
    pixels: np.ndarray,
    grid: np.ndarray,
    weights: np.ndarray,
    wraps: bool,
    columns: np.ndarray,
    result: np.ndarray,
) -> None:
    height, width, channels = pixels.shape
    taps, last = weights.shape[1], channels - 1
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            x, y = grid[row, column, 0] * width - 0.5, grid[row, column, 1] * height - 0.5
            left, top = math.floor(x), math.floor(y)
            across, down = int((x - left) * _PHASES + 0.5), int((y - top) * _PHASES + 0.5)
            for i in range(taps):
                at = left + i + 1 - taps // 2
                columns[i] = at % width if wraps else min(max(at, 0), width - 1)
            red = green = blue = np.float32(0.5)  # rounds
            for j in range(taps):
                line = np.uint64(min(max(top + j + 1 - taps // 2, 0), height - 1))
                for i in range(taps):
                    weight = weights[down, j] * weights[across, i]
                    red += weight * np.float32(pixels[line, columns[i], 0])
                    green += weight * np.float32(pixels[line, columns[i], last // 2])
                    blue += weight * np.float32(pixels[line, columns[i], last])
            result[row, column, 0] = min(max(int(red), 0), 255)
            result[row, column, last // 2] = min(max(int(green), 0), 255)
            result[row, column, last] = min(max(int(blue), 0), 255)
