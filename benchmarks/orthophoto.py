"""Compares `mottle ortho` with the true picture and heights of the town that aerial_site.py generates.

    python benchmarks/orthophoto.py RUN --side 48 [--out FOLDER]

RUN is trained on a site of that side. Scores are taken from the saved GeoTIFFs, as tifffile reads them, over the
ground between the outermost cameras.

shift    The displacement that best explains the difference between the two pictures, in each patch of 64 pixels.
heights  The error of every pixel, and of those more than two pixels from a step, where the truth is no single number.
walls    The share of the pixels just outside a building that are both raised and unlike the ground that is there.
"""

import json
import math
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
import tyro
from aerial_site import LAMPS, PLOT, REACH, town
from PIL import Image
from scipy import ndimage

from mottle import Camera
from mottle.cli.ortho import command as ortho
from mottle.datasets.demo.exposing import expose
from mottle.datasets.demo.lighting import Lighting
from mottle.datasets.demo.tracing import Tracer

_FAR = 1e4  # a pinhole from here leans a roof by under a hundredth of a pixel
_TILE, _PATCH = 256, 64
_STEP = 4  # ground samples between neighbouring pixels, from which on there is a wall


def truth(
    side: int, width: int, west: float, north: float, pixel: float, size: int
) -> tuple[np.ndarray, ...]:
    """The colours and heights of a square of `size` pixels."""
    plots = town(np.random.default_rng(0), side)
    radius = PLOT * (side / 2 + REACH) * math.sqrt(2)
    everything = Tracer([shape for shapes in plots.values() for shape in shapes])
    lighting = Lighting(everything, radius, min(round(radius * width / 2), 3000), map, LAMPS)
    whole = -(-size // _TILE) * _TILE
    color, heights = np.zeros((whole, whole, 3), np.uint8), np.zeros((2 * whole, 2 * whole))
    for row, column in product(range(0, size, _TILE), repeat=2):
        x, y = west + (column + _TILE / 2) * pixel, north - (row + _TILE / 2) * pixel
        fov = math.degrees(2 * math.atan(_TILE * pixel / 2 / _FAR))
        camera = Camera.look_at(
            (x, y, _FAR), (x, y, 0), up=(0, 1, 0), width=_TILE, height=_TILE, fov_degrees=fov
        )
        middle, reach = np.array([x, y]) / PLOT + side / 2, _TILE * pixel / 2 / PLOT + 1
        near = [
            shape for place, shapes in plots.items() if abs(place - middle).max() < reach for shape in shapes
        ]
        exposure = expose(Tracer(near), lighting, camera)
        color[row : row + _TILE, column : column + _TILE] = exposure.pixels()[..., :3]
        heights[2 * row : 2 * (row + _TILE), 2 * column : 2 * (column + _TILE)] = _FAR - exposure.depth
    return color[:size, :size], heights.reshape(whole, 2, whole, 2).mean(axis=(1, 3))[:size, :size]


def shifts(ours: np.ndarray, true: np.ndarray) -> np.ndarray:
    """In pixels, for each patch: the peak of the correlation, refined by a step of Lucas and Kanade's method."""
    a, b = (ndimage.gaussian_filter(each.astype(float), (1, 1, 0)) for each in (ours, true))
    found = []
    for row, column in product(range(4, len(a) - _PATCH - 3, _PATCH), repeat=2):

        def patch(
            image: np.ndarray, down: int = 0, across: int = 0, row: int = row, column: int = column
        ) -> np.ndarray:
            part = image[row + down : row + down + _PATCH, column + across : column + across + _PATCH]
            return part - part.mean(axis=(0, 1))

        whole = min(product(range(-4, 5), repeat=2), key=lambda by: np.square(patch(a, *by) - patch(b)).sum())
        slopes = np.stack([each.ravel() for each in np.gradient(patch(b), axis=(0, 1))], axis=1)
        rest = np.linalg.lstsq(slopes, (patch(b) - patch(a, *whole)).ravel(), rcond=None)[0]
        found.append(np.hypot(*(whole + rest)))
    return np.array(found)


def measure(
    run: Path, /, side: int, width: int = 320, gsd: float | None = None, out: Path | None = None
) -> None:
    """
    Args:
        run: Trained on the site.
        side: As the site was generated with.
        width: The same.
        gsd: By default that of the photos.
        out: A folder for the truth, the orthophoto and the height errors, side by side.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "photo.tif"), Path(folder, "heights.tif")
        ortho(run, out=files[0], dsm=files[1], gsd=gsd, up=(0, 0, 1))
        with tifffile.TiffFile(files[0]) as file:
            tags = file.pages[0].tags
            pixel, (west, north) = tags["ModelPixelScaleTag"].value[0], tags["ModelTiepointTag"].value[3:5]
        Image.MAX_IMAGE_PIXELS = None
        photo, heights = (np.array(Image.open(each)) for each in files)
    compare(photo, heights, (west, north, pixel), side, width, out and out / f"{run.name}.png")


def compare(
    photo: np.ndarray,
    heights: np.ndarray,
    grid: tuple[float, float, float],
    side: int,
    width: int,
    out: Path | None,
) -> None:
    west, north, pixel = grid
    left, top = round((-PLOT * side / 2 - west) / pixel), round((north - PLOT * (side / 2 - 1)) / pixel)
    size = round(PLOT * (side - 1) / pixel)
    photo, heights = (each[top : top + size, left : left + size] for each in (photo, heights))
    color, true = truth(side, width, west + left * pixel, north - top * pixel, pixel, size)

    errors, moved = (heights - true) / pixel, shifts(photo[..., :3], color)
    level = ndimage.maximum_filter(true, 5) - ndimage.minimum_filter(true, 5) < 2 * _STEP * pixel
    beside = (ndimage.maximum_filter(true, 9) - true > 3 * _STEP * pixel) & (
        ndimage.maximum_filter(true, 3) - true < _STEP * pixel
    )
    unlike = abs(photo[..., :3].astype(int) - color).max(axis=2) > 32
    scores = {
        "pixels": size**2,
        "gsd": pixel,
        "with data": (photo[..., 3] > 0).mean(),
        "psnr": -10 * math.log10(np.square((photo[..., :3] - color.astype(float)) / 255).mean()),
        "shift, median": np.median(moved),
        "shift, most": moved.max(),
        "height error, median": np.median(abs(errors)),
        "height bias": np.median(errors),
        "heights within 2": (abs(errors) <= 2).mean(),
        "heights within 2, off steps": (abs(errors[level]) <= 2).mean(),
        "walls": (unlike & (errors > _STEP))[beside].mean(),
    }
    print(json.dumps({name: round(float(value), 4) for name, value in scores.items()}))
    if out:
        signed = np.stack(
            [-errors.clip(-8, 0), abs(errors).clip(0, 8), errors.clip(0, 8)], axis=2
        )  # red is too high
        sheet = np.hstack(
            [each[:640, -640:] for each in (color, photo[..., :3], (255 - 31 * signed).astype(np.uint8))]
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(sheet).save(out)


if __name__ == "__main__":
    tyro.cli(measure)
