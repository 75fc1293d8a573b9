"""`photometric_loss` and its gradient by the image, in two passes over padded planes.

A job is a band of rows of one channel, and a lane is one pixel of a row. Each row is blurred down
the columns into a short buffer, and then along itself.
"""

from collections.abc import Sequence

import numpy as np

from mottle.jit import inline, kernel
from mottle.metrics.images import SSIM_C1, SSIM_C2, SSIM_WEIGHT, WINDOW, WINDOW_RADIUS
from mottle.rasterizer.cpu.binning import TILE
from mottle.rasterizer.cpu.lanes import WIDTH, Lanes, lane_numbers, lanes, where
from mottle.rasterizer.cpu.memory import load, load_byte_rows, load_repeated, store
from mottle.rasterizer.cpu.threads import Queue, claimed, run
from mottle.rasterizer.cpu.workspace import Workspace
from mottle.training.problem import Pixels

_CHANNELS = 3
_WINDOW = np.array(WINDOW, np.float32)
_TAPS = len(WINDOW)
_NO_LAYER = np.empty(0, np.uint8)


def loss_and_grad(
    planes: np.ndarray,
    photo: Pixels,
    space: Workspace,
    background_change: Sequence[float] = (0.0, 0.0, 0.0),
    ssim_weight: float = SSIM_WEIGHT,
) -> tuple[float, np.ndarray]:
    """Compare `blend`'s planes with `photo`. The gradient has the shape of `planes`.

    `background_change` is the planes' background minus the one that the photo's colour is over.
    """
    height, width, _ = photo.color.shape
    _, padded_height, padded_width = planes.shape
    target = space.empty("target", (_CHANNELS, padded_height, padded_width))
    image, counted = space.empty("comparable", target.shape), space.empty("counted", target.shape)
    color, alpha, keep = (_NO_LAYER if layer is None else layer.numpy().ravel() for layer in photo)
    change = np.array(background_change, np.float32) / 255
    run(
        _prepare,
        padded_height // TILE,
        planes,
        color,
        alpha,
        keep,
        change,
        width,
        height,
        image,
        target,
        counted,
    )

    jobs = _CHANNELS * padded_height // TILE
    lines = space.zeros("lines", (jobs, 4, padded_width + 2 * WIDTH))  # with a margin of zeros at each end
    slopes = space.empty("slopes", (3, *target.shape))
    losses = space.empty("losses", (jobs, WIDTH))
    planes_grad = space.zeros("planes grad", planes.shape)
    run(_compare, jobs, image, target, width, height, float(ssim_weight), lines, slopes, losses)
    run(_spread, jobs, image, target, width, height, float(ssim_weight), lines, slopes, counted, planes_grad)
    return float(losses.sum(dtype=np.float64)) / color.size, planes_grad


@kernel
def _prepare(
    queue: Queue,
    planes: np.ndarray,
    color: np.ndarray,
    alpha: np.ndarray,  # empty if the photo has none, and so is `keep`
    keep: np.ndarray,
    change: np.ndarray,
    width: int,
    height: int,
    image: np.ndarray,
    target: np.ndarray,
    counted: np.ndarray,  # 1 where the image has a gradient, and elsewhere 0
) -> None:
    """As `comparable` of metrics/images.py. A job is a band of rows."""
    _, padded_height, stride = target.shape
    for job in claimed(queue):
        for y in range(job * TILE, min((job + 1) * TILE, height)):
            for x in range(0, stride, WIDTH):
                first, count = y * width + x, width - x
                reds, greens, blues = load_byte_rows(color, first, count, 3)
                clear = 255.0 - load_byte_rows(alpha, first, count, 1)[0] if len(alpha) else lanes(0.0)
                kept = lane_numbers() < count
                if len(keep):
                    kept &= load_byte_rows(keep, first, count, 1)[0] > 0.0
                for channel, values in enumerate((reds, greens, blues)):
                    at = (channel * padded_height + y) * stride + x
                    wanted, drawn = values / 255.0 + clear * change[channel], load(planes, at)
                    settled = (wanted >= 1.0) & (drawn > 1.0)
                    store(target, at, where(kept, wanted, 0.0))
                    store(image, at, where(kept, where(settled, 1.0, drawn), 0.0))
                    store(counted, at, where(kept, where(settled, 0.0, 1.0), 0.0))


@inline
def _blur_along(line: np.ndarray, x: int) -> Lanes:
    total = lanes(0.0)
    for tap in range(_TAPS):
        total += load_repeated(_WINDOW, tap) * load(line, WIDTH + x + tap - WINDOW_RADIUS)
    return total


@kernel
def _compare(
    queue: Queue,
    image: np.ndarray,
    target: np.ndarray,
    width: int,
    height: int,
    ssim_weight: float,
    lines: np.ndarray,
    slopes: np.ndarray,  # of each pixel's SSIM, by the window's mean of a, a^2 and a b (a: image, b: target)
    losses: np.ndarray,
) -> None:
    _, padded_height, stride = target.shape
    for job in claimed(queue):
        channel, top = job * TILE // padded_height, job * TILE % padded_height
        of_a, of_b, of_squares, of_product = lines[job, 0], lines[job, 1], lines[job, 2], lines[job, 3]
        loss = lanes(0.0)
        for y in range(top, min(top + TILE, height)):
            start = (channel * padded_height + y) * stride
            for x in range(0, stride, WIDTH):
                sum_a = sum_b = sum_squares = sum_product = lanes(0.0)
                for dy in range(-min(y, WINDOW_RADIUS), min(height - y, WINDOW_RADIUS + 1)):
                    weight = load_repeated(_WINDOW, WINDOW_RADIUS + dy)
                    a, b = load(image, start + dy * stride + x), load(target, start + dy * stride + x)
                    sum_a, sum_b = sum_a + weight * a, sum_b + weight * b
                    sum_squares += weight * (a * a + b * b)
                    sum_product += weight * (a * b)
                store(of_a, WIDTH + x, sum_a)
                store(of_b, WIDTH + x, sum_b)
                store(of_squares, WIDTH + x, sum_squares)
                store(of_product, WIDTH + x, sum_product)

            for x in range(0, stride, WIDTH):
                mean_a, mean_b = _blur_along(of_a, x), _blur_along(of_b, x)
                squares, product = mean_a * mean_a + mean_b * mean_b, mean_a * mean_b
                per_luminance = 1.0 / (squares + SSIM_C1)
                per_structure = 1.0 / (_blur_along(of_squares, x) - squares + SSIM_C2)
                luminance = (2.0 * product + SSIM_C1) * per_luminance
                structure = (2.0 * (_blur_along(of_product, x) - product) + SSIM_C2) * per_structure
                similarity = luminance * structure

                by_squares, by_product = -similarity * per_structure, 2.0 * luminance * per_structure
                by_mean = 2.0 * structure * per_luminance * (mean_b - luminance * mean_a)
                by_mean -= 2.0 * mean_a * by_squares + mean_b * by_product
                inside = lane_numbers() < width - x
                store(slopes, start + x, where(inside, by_mean, 0.0))
                store(slopes, target.size + start + x, where(inside, by_squares, 0.0))
                store(slopes, 2 * target.size + start + x, where(inside, by_product, 0.0))
                distance = abs(load(image, start + x) - load(target, start + x))
                loss += where(inside, (1 - ssim_weight) * distance + ssim_weight * (1.0 - similarity), 0.0)
        store(losses, job * WIDTH, loss)


@kernel
def _spread(
    queue: Queue,
    image: np.ndarray,
    target: np.ndarray,
    width: int,
    height: int,
    ssim_weight: float,
    lines: np.ndarray,
    slopes: np.ndarray,
    counted: np.ndarray,
    image_grad: np.ndarray,
) -> None:
    """The window is symmetric, so the gradient of a blur is the same blur."""
    _, padded_height, stride = target.shape
    l1_share = lanes((1 - ssim_weight) / (_CHANNELS * width * height))
    ssim_share = lanes(ssim_weight / (_CHANNELS * width * height))
    for job in claimed(queue):
        channel, top = job * TILE // padded_height, job * TILE % padded_height
        of_mean, of_squares, of_product = lines[job, 0], lines[job, 1], lines[job, 2]
        for y in range(top, min(top + TILE, height)):
            start = (channel * padded_height + y) * stride
            for x in range(0, stride, WIDTH):
                by_mean = by_squares = by_product = lanes(0.0)
                for dy in range(-min(y, WINDOW_RADIUS), min(height - y, WINDOW_RADIUS + 1)):
                    weight, at = load_repeated(_WINDOW, WINDOW_RADIUS + dy), start + dy * stride + x
                    by_mean += weight * load(slopes, at)
                    by_squares += weight * load(slopes, target.size + at)
                    by_product += weight * load(slopes, 2 * target.size + at)
                store(of_mean, WIDTH + x, by_mean)
                store(of_squares, WIDTH + x, by_squares)
                store(of_product, WIDTH + x, by_product)

            for x in range(0, stride, WIDTH):
                a, b = load(image, start + x), load(target, start + x)
                ssim_grad = (
                    _blur_along(of_mean, x)
                    + 2.0 * a * _blur_along(of_squares, x)
                    + b * _blur_along(of_product, x)
                )
                l1_grad = where(a > b, l1_share, where(a < b, -l1_share, 0.0))
                store(
                    image_grad,
                    start + x,
                    where(load(counted, start + x) > 0.0, l1_grad - ssim_share * ssim_grad, 0.0),
                )
